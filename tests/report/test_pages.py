"""The pages in a real browser."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.support import keywords
from tests.support.homes import create_object, create_view, write_home
from tests.support.questions import build_train_settings, write_colour_questions, write_rows
from tests.support.runs import run_scripted_evaluation
from wmir.cli import main
from wmir.report.grounding.gallery import Gallery
from wmir.training import train

MARKUP = "</script><img src=x onerror=\"document.title='run'\">'$\\frac{$"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        names = ("chromium", "chromium-browser", "google-chrome", playwright.chromium.executable_path)
        if not (executable_path := next(filter(None, map(shutil.which, names)), None)):
            pytest.skip("no Chromium is installed")
        yield playwright.chromium.launch(executable_path=executable_path)


@pytest.fixture
def open_page(browser):
    """Yield a function that loads a file offline. A console message, page error or other request fails the test."""
    page, errors, visited_urls = browser.new_page(offline=True), [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("request", lambda request: request.url.startswith(("data:", *visited_urls)) or errors.append(request.url))

    def navigate_page(path):
        visited_urls.append(Path(path).absolute().as_uri())
        page.goto(visited_urls[-1])
        page.evaluate("Promise.all([...document.images].map((image) => (image.loading = 'eager', image.decode())))")
        return page

    yield navigate_page
    page.close()
    assert errors == []


def read_column(page, table, column_number):
    return page.locator(f"#{table} td:nth-child({column_number})").all_inner_texts()


def test_table_sorts_by_activated_heading(open_page, runs):
    page = open_page(runs["mixed"].folder / "report.html")
    rates = runs["mixed"].rows.groupby("entity")["match"].mean()
    assert rates.nunique() == 3
    match_button = page.locator("#entities").get_by_role("button", name="Match")
    match_button.click()
    assert read_column(page, "entities", 1) == list(rates.sort_values(ascending=False).index)
    match_button.press("Enter")
    assert read_column(page, "entities", 1) == list(rates.sort_values().index)
    page.locator("#entities").get_by_role("button", name="Entity").click()
    assert read_column(page, "entities", 1) == ["Chair", "Dining Table", "Mug"]


def test_gallery_filters_select_matching_rows(open_page, runs):
    page, rows = open_page(runs["mixed"].folder / "report.html"), runs["mixed"].rows
    steps = [
        ("entity", "Mug", rows["entity"] == "Mug"),
        ("outcome", "miss", (rows["entity"] == "Mug") & ~rows["match"]),
        ("outcome", "no_answer", (rows["entity"] == "Mug") & rows["box"].isna()),
        ("entity", "", rows["box"].isna()),
        ("size", "large", rows["box"].isna()),
    ]
    for name, value, expected_mask in steps:
        page.select_option(f"select[name={name}]", value)
        assert page.locator("figure:visible").count() == expected_mask.sum() > 0
        assert page.inner_text(".status").startswith(f"Showing {expected_mask.sum()} of {expected_mask.sum()} row")


def test_page_displays_gallery_command_for_omitted_rows(open_page, runs, monkeypatch, tmp_path):
    monkeypatch.setattr(Gallery.build_page_context, "__defaults__", (6,))
    main(["report", str(runs["mixed"].folder), "--threshold", "0.8", "--out", "out"])
    page, rows = open_page("out/report.html"), runs["mixed"].rows
    page.select_option("select[name=entity]", "Dining Table")
    page.select_option("select[name=outcome]", "miss")
    miss_count = ((rows["entity"] == "Dining Table") & (rows["iou"] <= 0.8)).sum()
    assert f"of {miss_count} rows. The other" in page.inner_text(".status")
    main([*shlex.split(page.inner_text(".status code"))[1:], "--out", "gallery"])
    assert len(list(tmp_path.glob("gallery/*.jpg"))) == miss_count


def test_comparison_page_filters_and_sorts(open_page, runs):
    main(["compare", *(str(runs[name].folder) for name in ("before", "after")), "--out", "out"])
    page = open_page("out/comparison.html")
    assert page.locator("figure:visible").count() == 48
    page.select_option("select[name=outcome]", "match")
    assert set(page.locator("figure:visible b").all_inner_texts()) == {"Mug"}
    page.locator("#entities").get_by_role("button", name="after").click()
    assert read_column(page, "entities", 1)[-1] == "Dining Table"


def test_markup_is_escaped_on_every_page(open_page, tmp_path):
    write_home(tmp_path / "markup", 1, [create_object(MARKUP, [create_view(1, (1, 1, 5, 5))])])
    run_scripted_evaluation(tmp_path / "markup", "miss", lambda *_: [], text=MARKUP)
    run_scripted_evaluation(tmp_path / "markup", "hit", lambda *query: query[2], text=MARKUP)
    main(["compare", "miss", "hit", "--names", f"{MARKUP},b", "--out", "both"])
    main(["inspect", "markup", "--out", "data"])
    for path in ("data/inspection.html", "both/comparison.html", "miss/report.html"):
        page = open_page(path)
        assert read_column(page, "entities", 1) == [MARKUP]
        assert page.locator("img[src=x]").count() == 0
    assert page.inner_text("samp") == page.inner_text("q") == MARKUP
    page.select_option("select[name=entity]", MARKUP)
    assert page.inner_text(".status") == "Showing 1 of 1 row."


def test_question_report_displays_wrong_answers_as_text_with_attention(open_page, tmp_path):
    table = write_colour_questions(tmp_path / "data")
    checkpoint = train(build_train_settings(table, tmp_path / "checkpoint", steps=1)).directory
    image = json.loads(table.read_text().splitlines()[0])["image"]
    write_rows(table, [{"image": image, "question": f"What colour {MARKUP}", "answer": MARKUP, "type": MARKUP}])
    main(["evaluate", f"--checkpoint={checkpoint}", f"--data.root={table}", "--data.split=all", "--out=run"])
    page = open_page("run/report.html")
    assert page.title() == "run · wmir"
    assert page.locator("figure b").inner_text() == f"What colour {MARKUP}"
    assert page.locator("figure img").evaluate("(image) => image.naturalWidth") == 48
    [answer] = map(json.loads, Path("run/answers.jsonl").read_text().splitlines())
    first_words = page.locator(".attention li span:first-child")
    assert first_words.all_inner_texts() == ["what", "what"]
    assert first_words.first.get_attribute("title") == f"{answer['attention'][0][0]:.1%}"


def test_keyword_report_marks_right_and_wrong_words_and_keeps_text(open_page, tmp_path):
    table = keywords.write_figures(tmp_path / "data")
    checkpoint = train(keywords.build_train_settings(table, tmp_path / "checkpoint", "keyword_baseline")).directory
    write_rows(
        table, [{"image": "0.png", "caption": f"A tiger {MARKUP}", "title": MARKUP[:20], "document": "A tiger."}]
    )
    main(["evaluate", f"--checkpoint={checkpoint}", f"--data.root={table}", "--data.split=all", "--out=run"])
    page = open_page("run/report.html")
    assert page.title() == "run · wmir"
    [words] = (json.loads(line)["text"].split(", ") for line in Path("run/answers.jsonl").read_text().splitlines())
    assert page.locator("figure b, figure s").all_inner_texts() == words
    assert "tiger" in page.locator("figure b").all_inner_texts()
    page.locator("summary").click()
    assert page.locator("details p").first.inner_text() == f"A tiger {MARKUP}"
    assert page.locator("figure img").evaluate("(image) => image.naturalWidth") == 48
