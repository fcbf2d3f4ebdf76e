from collections import Counter

import pandas as pd
import pytest

from tests.support.keywords import write_figures
from tests.support.questions import write_noise_image, write_rows
from wmir.data.keywords.words import list_keywords
from wmir.errors import WmirError
from wmir.settings import DataSettings
from wmir.tasks.keywords import KeywordsTask

CAPTION = "A zebra grazes near the old mill. Its foal sleeps nearby."
DOCUMENT = "Some animals live on farms in the north."


def load_dataset(root, **options):
    return KeywordsTask().load_dataset(DataSettings(str(root), **options), (), None)


@pytest.fixture
def load_rows(tmp_path):
    def load_written_rows(rows, **options):
        for index in range(len(rows)):
            write_noise_image(tmp_path / f"{index}.png", index)
        rows = [{"image": f"{index}.png", "caption": CAPTION} | row for index, row in enumerate(rows)]
        return load_dataset(write_rows(tmp_path / "table.jsonl", rows), **options)

    return load_written_rows


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The mice were quickly eating larger berries.", ["mouse", "eat", "large", "berry"]),
        ("THE UNITED NATIONS", ["unite", "nation"]),
        ("Americans of the United States", ["american", "united", "state"]),
        ("Stars above Mars", ["star", "mars"]),
        ("It is one of them, and has been.", []),
        ("A café\u2019s 3 b&w photos", ["café", "photo"]),
    ],
)
def test_keywords_are_lemmas_of_nouns_verbs_and_adjectives(text, expected):
    assert list_keywords(text) == expected


def test_csv_with_other_column_names_gives_the_same_rows(tmp_path):
    path = write_figures(tmp_path, 4)
    table = pd.read_json(path, lines=True).rename(columns={"document": "Body Text"})
    table.to_csv(tmp_path / "excel.csv", sep=";", index=False, encoding="utf-8-sig")
    assert (
        load_dataset(tmp_path / "excel.csv", columns="document=body text").fingerprint == load_dataset(path).fingerprint
    )


@pytest.mark.parametrize(
    "row",
    [
        {"document": f"{DOCUMENT} {CAPTION}"},
        {"document": f"{DOCUMENT}\nFigure 2: a ZEBRA grazes,  near the\nold mill"},
        {"document": f"Its foal sleeps nearby! {DOCUMENT}"},
        {"document": DOCUMENT, "title": CAPTION},
        {"document": f"{DOCUMENT}\nZebra foal", "title": "Zebra foal.", "caption": "Zebra Foal"},
    ],
)
def test_caption_never_reaches_the_prompt(load_rows, row):
    [prompt] = load_rows([row]).rows["prompt"]
    assert DOCUMENT in prompt
    assert not {"zebra", "foal", "mill"} & set(list_keywords(prompt))


def test_another_rows_document_loses_the_caption_too(load_rows):
    rows = load_rows(
        [{"split": "test"}, {"split": "train", "caption": "A cow", "document": f"{CAPTION} {DOCUMENT}"}]
    ).rows
    assert rows["prompt"].tolist() == ["", f"\n\n{DOCUMENT}"]


def test_short_caption_stays_inside_a_sentence(load_rows):
    assert "Paris is large" in load_rows([{"caption": "Paris", "document": "Paris is large."}]).rows["prompt"][0]


def test_images_of_one_document_are_one_environment(load_rows):
    rows = [
        {"document": DOCUMENT, "environment": "a"},
        {"document": f"{CAPTION} {DOCUMENT.upper()}", "environment": "b"},
        {"document": "none", "environment": "b"},
        {"document": "none", "environment": "c"},
    ]
    loaded = load_rows(rows).rows
    assert loaded["environment"].tolist() == ["a", "a", "a", "c"]
    assert loaded["split"][:3].nunique() == 1
    with pytest.raises(WmirError, match=r"0\.png and 1\.png have the same document, but are in different splits"):
        load_rows([{"document": DOCUMENT, "split": split} for split in ("train", "test")])


def test_unusable_rows_are_counted_by_cause(load_rows):
    rows = [{}, {"caption": None}, {"caption": "(1900)"}, {"image": "missing.png"}, {"document": "long " * 50_000}]
    assert Counter(load_rows(rows, max_skipped=1).skipped["problem"]) == {
        "caption is empty": 1,
        "caption has no noun, verb or adjective": 1,
        "image is missing": 1,
        "document has more than 200,000 characters": 1,
    }


@pytest.mark.parametrize("environments", ["abcdef", "aaabbc", "aaaaab"])
def test_shuffled_image_is_of_another_environment(load_rows, environments):
    dataset = load_rows([{"environment": environment} for environment in environments])
    shuffled = dataset.shuffle_images(0)
    environment_by_pixels = {
        dataset.load_inputs(row.image).tobytes(): row.environment for row in dataset.rows.itertuples()
    }
    for row in shuffled.rows.itertuples():
        assert environment_by_pixels[shuffled.load_inputs(row.image).tobytes()] != row.environment
    assert shuffled.fingerprint != dataset.fingerprint


def test_csv_may_have_long_documents_with_commas_and_paragraphs(tmp_path):
    path = write_figures(tmp_path, 4)
    table = pd.read_json(path, lines=True)
    table["document"] += "\nIt is tall, old, red, and famous." * 5000
    table.to_csv(tmp_path / "table.csv", index=False)
    assert load_dataset(tmp_path / "table.csv").rows["prompt"].str.count("famous").tolist() == [5000] * 4


def test_stray_quote_that_joins_rows_is_an_error(tmp_path):
    (tmp_path / "table.csv").write_text('caption,image\n"A fox,0.png\nA 12" nail,1.png\n')
    with pytest.raises(WmirError, match="contains entire rows"):
        load_dataset(tmp_path / "table.csv")


@pytest.mark.parametrize(
    ("caption", "copy"),
    [
        ("A red fox hunts mice.", "_A red fox hunts mice._"),
        ("A red fox hunts mice.", '<figcaption class="x">A <em>red fox</em> hunts mice.</figcaption>'),
        ("A red fox hunts mice.", "A red&nbsp;fox hu\N{SOFT HYPHEN}nts mice."),
        ("A red fox hunts mice.", "A [red fox](https://example.org/fox) hunts mice."),
        ("Figure 3.1: A red fox hunts mice (credit: NASA)", "A red fox hunts mice."),
        ("Red fox hunting", "![Red fox hunting](fox.jpg)"),
        ("Red fox hunting", "Figure 1: Red fox hunting"),
    ],
)
def test_caption_is_removed_despite_markup_and_labels(load_rows, caption, copy):
    [prompt] = load_rows([{"caption": caption, "document": f"{DOCUMENT} {copy}"}]).rows["prompt"]
    assert prompt.split() == DOCUMENT.split()
