"""Questions from facts, the web pipeline, and the tables of rendered homes."""

import re
from collections import Counter

import pandas as pd
import pytest

from tests.support.questions import write_noise_image, write_rows
from wmir.data.benchmark import load_benchmark
from wmir.data.dataset import SAMPLE_ROOT
from wmir.data.questions.facts import Fact
from wmir.data.questions.templates import TEMPLATES
from wmir.data.questions.web import load_web_data, select_images
from wmir.data.questions.words import get_plural, get_singular
from wmir.data.stream import TrainingStream
from wmir.errors import WmirError
from wmir.render.home_files import list_home_files
from wmir.render.question_tables import build_question_rows, build_tag_rows, read_facts
from wmir.settings import DataSettings, WebSettings
from wmir.tasks.questions.training_sets import WebTrainingSet

NAMES = ("mug", "desk", "chair", "book", "lamp", "bed", "sofa", "vase")


def answer_question(question, facts):
    for template in TEMPLATES:
        arity = 2 if "{1" in template.texts[0] else 1
        for arguments in pd.MultiIndex.from_product([NAMES] * arity):
            if template.format_question(0, arguments) == question:
                return template.compute_answer(facts, arguments)
    raise AssertionError(question)


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Is there a chair?", "yes"),
        ("Is there a sofa?", "no"),
        ("Is there a bed?", None),  # only as a parent
        ("Is there a vase?", None),  # too small
        ("How many mugs are there?", "3"),
        ("How many sofas are there?", "0"),
        ("How many chairs are there?", None),
        ("Are there more mugs than desks?", "yes"),
        ("Are there more books than desks?", "no"),
        ("Are there more mugs than sofas?", None),
        ("Are there as many books as desks?", "yes"),
        ("What is the book on?", "desk"),
        ("What is the mug on?", None),
        ("What is the lamp on?", None),
        ("What is on the desk?", None),
        ("Is there a mug on a desk?", "yes"),
        ("Is there a lamp on a desk?", "no"),
        ("Is there a chair on a desk?", None),
        ("What color is the chair?", "red"),
        ("What color is the desk?", None),
    ],
)
def test_program_answers_or_discards_question(question, expected):
    tags = ["1 desk", "2 mugs on desk", "one mug on the bed", "1 book on a desk", "Red Chairs", "1 lamp on bed"]
    assert answer_question(question, [*map(Fact.parse_tag, tags), Fact("vase", 1, is_clear=False)]) == expected


@pytest.fixture(scope="module")
def home_questions():
    return pd.DataFrame(row for path in list_home_files(SAMPLE_ROOT) for row in build_question_rows(SAMPLE_ROOT, path))


def test_home_answers_equal_those_from_the_grounding_reader(home_questions):
    objects = load_benchmark(DataSettings("sample")).rows
    counts = Counter(zip(objects["image"], objects["entity"].str.lower(), strict=True))
    supports = set(zip(objects["image"], objects["entity"].str.lower(), objects["parent"].str.lower(), strict=True))
    checks = {
        r"How many (.+) are there\?": lambda image, name: str(counts[image, name]),
        r"Are there any (.+)\?": lambda image, name: counts[image, name] > 0,
        r"Are there fewer (.+) than (.+)\?": lambda image, a, b: counts[image, a] < counts[image, b],
        r"Are there as many (.+) as (.+)\?": lambda image, a, b: counts[image, a] == counts[image, b],
        r"Is there an? (.+) on an? (.+)\?": lambda image, a, b: (image, a, b) in supports,
        r"What is on the (.+)\?": lambda image, b: next(key[1] for key in supports if key[::2] == (image, b)),
    }
    for pattern, compute_answer in checks.items():
        rows = home_questions[home_questions["question"].str.fullmatch(pattern)]
        assert len(rows)
        for row in rows.itertuples():
            expected = compute_answer(row.image, *map(get_singular, re.fullmatch(pattern, row.question).groups()))
            assert row.answer == {True: "yes", False: "no"}.get(expected, expected)


def test_no_answer_has_a_majority_for_its_question_in_any_home(home_questions):
    fractions = home_questions.groupby(["environment", "question"])["answer"].value_counts(normalize=True)
    assert fractions.max() == 0.5
    assert not home_questions.duplicated(["image", "question"]).any()
    assert set(home_questions["type"]) == {"exist", "count", "compare", "support"}


@pytest.mark.parametrize("rate", [0, 0.4])
def test_tags_are_wrong_at_the_declared_rate(rate):
    outcomes = []
    for path in list_home_files(SAMPLE_ROOT):
        facts_by_image = read_facts(SAMPLE_ROOT, path)
        for row in build_tag_rows(SAMPLE_ROOT, path, rate):
            true_facts = {fact._replace(parent=fact.parent or None) for fact in facts_by_image[row["image"]]}
            are_wrong = [Fact.parse_tag(tag) not in true_facts for tag in row["tags"]]
            assert sum(are_wrong) == row["wrong_tags"]
            outcomes += are_wrong
    assert sum(outcomes) / len(outcomes) == pytest.approx(rate, rel=0.12)


def test_web_filters_drop_each_kind_of_image():
    rows = [("one tag", "", ["mug", "unknown", "Mugs"]), ("split", "", ["mug"]), ("split", "", ["bed"])]
    rows += [("original", "", NAMES[:6]), ("copy", "", [*reversed(NAMES[:5]), "vase"])]
    rows += [(f"album {index}", "album", ["sofa", name]) for index, name in enumerate(NAMES[:5])]
    rows += [(f"common {index}", "", [f"{index % 20 + 1} lamps", f"{index // 20 + 1} vases"]) for index in range(203)]
    table = pd.DataFrame(rows, columns=["image", "source", "tags"])
    facts_by_image, rejections = select_images(table, dict.fromkeys(NAMES, 1))
    rejected = {"one tag", "copy", "album 4", "common 200", "common 201", "common 202"}
    assert set(table["image"]) - set(facts_by_image) == rejected
    assert sum(rejections.values()) == len(rejected)


def test_curriculum_adds_images_with_rarer_tags_in_thirds(tmp_path):
    rows = []
    for index in range(6):
        write_noise_image(tmp_path / f"{index}.png", index)
        rows.append({"image": f"{index}.png", "tags": f"mug; {NAMES[6 - index]}"})
    settings = WebSettings(str(write_rows(tmp_path / "tags.jsonl", rows)), reverse_weight=0.5)
    texts = [f"Are there {get_plural(name)}?" for rank, name in enumerate(NAMES) for _ in range(10 - rank)]
    web_data = load_web_data(settings, texts, (), seed=0)
    assert web_data.images == [f"{index}.png" for index in reversed(range(6))]
    assert set(web_data.dataset.rows["type"]) == {"exist"}  # plain tags have no number

    stream = TrainingStream(WebTrainingSet(web_data, settings), lambda image: image.tobytes(), 12, seed=0)
    images = [web_data.dataset.load_inputs(image).tobytes() for image in web_data.images]
    for progress, count in ((0, 2), (0.33, 2), (0.34, 4), (0.99, 6)):
        assert set(stream.load_batch(0, progress).pixels) == set(images[:count])
    assert {label.reverse_weight for label in stream.load_batch(0).targets[0].values()} == {0.5}
    with pytest.raises(WmirError, match=r"gives no question.*fewer than 2 tags"):
        load_web_data(settings, ["What is that?"], (), seed=0)


@pytest.mark.parametrize("tag", ["100 mugs", "2x mug", "mugs (2)", "chipped mug", "book on old mug", "sofa mug"])
def test_tag_that_mentions_an_object_does_not_make_it_absent(tag):
    table = pd.DataFrame({"image": ["a"], "source": "", "tags": [["bed", "desk", tag]]})
    facts = select_images(table, dict.fromkeys(NAMES, 1))[0]["a"]
    assert answer_question("Is there a mug?", facts) is None
    assert answer_question("Is there a vase?", facts) == "no"
