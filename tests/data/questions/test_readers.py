import json
import shutil
import tarfile
from collections import Counter

import pandas as pd
import pytest

from tests.support.questions import write_colour_questions, write_nlvr, write_noise_image, write_rows
from wmir.data.leakage import compute_image_hashes
from wmir.errors import WmirError
from wmir.settings import DataSettings
from wmir.tasks.questions.task import QuestionsTask


def load_dataset(root, excluded_hashes=(), **options):
    return QuestionsTask().load_dataset(DataSettings(str(root), **options), excluded_hashes, None)


@pytest.fixture
def load_rows(tmp_path):
    write_noise_image(tmp_path / "a.png", 0)

    def load_written_rows(rows, **options):
        defaults = {"image": "a.png", "question": "Why?", "answer": "yes"}
        return load_dataset(write_rows(tmp_path / "table.jsonl", [defaults | row for row in rows]), **options)

    return load_written_rows


def test_every_table_format_gives_the_same_rows(tmp_path):
    path = write_colour_questions(tmp_path, 3)
    table = pd.read_json(path, lines=True, dtype=False).astype({"answer": str})
    table.rename(columns=str.title).to_csv(tmp_path / "excel.csv", sep=";", index=False, encoding="utf-8-sig")
    table.to_json(tmp_path / "list.json", orient="records")
    table.rename(columns={"question": "query"}).to_parquet(tmp_path / "renamed.parquet")
    table.assign(image=f"{tmp_path}/" + table["image"]).to_csv(tmp_path / "absolute.csv")
    expected = load_dataset(path)
    assert expected.rows["answer"].tolist()[:4] == ["red", "true", "false", "false"]
    for name in ("excel.csv", "list.json", "absolute.csv", ""):
        assert load_dataset(tmp_path / name).fingerprint == expected.fingerprint
    assert load_dataset(tmp_path / "renamed.parquet", columns="question=query").fingerprint == expected.fingerprint


def test_numbers_and_missing_value_words_are_answers(load_rows):
    answers = [0, 2.0, 2.5, False, "None", "NA"]
    rows = load_rows([{"question": f"Q{index}", "answer": answer} for index, answer in enumerate(answers)]).rows
    assert rows["answer"].tolist() == ["0", "2", "2.5", "false", "none", "na"]


def test_unusable_rows_are_counted_by_cause(load_rows):
    rows = [{}, {"question": " ? "}, {"question": None}, {"answer": ""}, {"image": "b.png"}, {"question": "a " * 999}]
    dataset = load_rows(rows, max_skipped=1)
    assert len(dataset.rows) == 1
    assert Counter(dataset.skipped["problem"]) == {
        "question is empty": 2,
        "answer is empty": 1,
        "image is missing": 1,
        "question has more than 1,000 characters": 1,
    }
    with pytest.raises(WmirError, match=r"5 of the 6 rows cannot be scored.*question is empty"):
        load_rows(rows)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "has no row"),
        ([{}, {"answer": ["yes", "no"]}], "line 2: answer must be one text or number"),
        ([{"image": {"bytes": ""}}], "image must be a file's path"),
        ([{}, {"answer": "no"}], "different values of answer"),
        ([{"split": "holdout"}], "split must be"),
    ],
)
def test_invalid_table_is_refused(load_rows, rows, message):
    with pytest.raises(WmirError, match=message):
        load_rows(rows)


@pytest.mark.parametrize(
    ("name", "content"), [("t.csv", "image,question\na,b"), ("t.jsonl", '{"image":1,"question":1}')]
)
def test_missing_column_is_named(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(WmirError, match="no column answer"):
        load_dataset(tmp_path / name)


def test_nlvr_has_a_row_for_each_existing_box_order(tmp_path):
    path = write_nlvr(tmp_path, "dev", 2, order_count=6)
    for root in (tmp_path, path.parent, path):
        rows = load_dataset(root).rows
        assert rows.groupby("environment").size().to_dict() == {"dev-0": 12, "dev-1": 12}
    for image in tmp_path.glob("dev/images/3/dev-1-1-*.png"):
        image.unlink()
    dataset = load_dataset(tmp_path, max_skipped=1)
    assert (len(dataset.rows), dataset.skipped["problem"].tolist()) == (18, ["image is missing"])


def test_last_published_split_is_the_test(tmp_path):
    def list_parts_by_split():
        rows = load_dataset(tmp_path).rows
        return rows["image"].str.partition("/")[0].groupby(rows["split"]).agg(set).to_dict()

    write_nlvr(tmp_path, "train", 30)
    write_nlvr(tmp_path, "dev", 2)
    assert list_parts_by_split() == {"train": {"train"}, "validation": {"train"}, "test": {"dev"}}
    write_nlvr(tmp_path, "test", 2)
    assert list_parts_by_split() == {"train": {"train"}, "validation": {"dev"}, "test": {"test"}}


def test_nlvr_image_is_seen_only_with_the_same_sentence(tmp_path):
    training = load_dataset(write_nlvr(tmp_path, "train", 2))
    hashes = compute_image_hashes(training.rows, training.source.image_directory)
    path = write_nlvr(tmp_path, "dev", 3)
    for index in (0, 1):
        shutil.copy(tmp_path / f"train/images/3/train-{index}-0-0.png", tmp_path / f"dev/images/3/dev-{index}-0-0.png")
    path.write_text(path.read_text().replace("tower 1 of dev", "tower 1 of train"))
    assert load_dataset(path, hashes).excluded_environments == ["dev-1"]


def test_published_nlvr_has_its_documented_counts(shared, tmp_path):
    with tarfile.open(shared / "data/nlvr/dev.tar.xz") as archive:
        archive.extractall(tmp_path)
    rows = load_dataset(tmp_path).rows
    assert rows["answer"].value_counts().to_dict() == {"true": 547, "false": 442}


def test_clevr_questions_are_grouped_by_their_last_function(shared):
    rows = load_dataset(shared / "data/clevr-sample").rows
    assert Counter(rows["type"]) == {"count": 16, "query attribute": 13, "exist": 4, "compare numbers": 5}
    assert rows["image"].nunique() == 8


def test_clevr_test_file_has_no_answers_and_is_left_out(tmp_path):
    (tmp_path / "questions").mkdir()
    for split in ("val", "test"):
        write_noise_image(tmp_path / f"images/{split}/0.png", 0)
        record = {"split": split, "image_filename": "0.png", "question": "Same size?"}
        if split == "val":
            record |= {"answer": "no", "program": [{"function": "scene"}, {"function": "equal_size"}]}
        (tmp_path / f"questions/CLEVR_{split}_questions.json").write_text(json.dumps({"questions": [record]}))
    assert load_dataset(tmp_path).rows[["type", "split"]].to_numpy().tolist() == [["compare attribute", "test"]]
    with pytest.raises(WmirError, match='has no "answer"'):
        load_dataset(tmp_path / "questions/CLEVR_test_questions.json")


def test_equivalent_answers_do_not_conflict(load_rows):
    assert len(load_rows([{"answer": "two"}, {"answer": 2}, {"answer": "2.0"}]).rows) == 3


def test_float32_answer_keeps_its_short_form(tmp_path):
    write_noise_image(tmp_path / "a.png", 0)
    table = pd.DataFrame({"image": ["a.png"], "question": "How long?", "answer": 0.1})
    table.astype({"answer": "float32"}).to_parquet(tmp_path / "table.parquet")
    assert load_dataset(tmp_path / "table.parquet").rows["answer"].tolist() == ["0.1"]


def test_table_without_validation_rows_gives_some_from_training(tmp_path):
    path = write_colour_questions(tmp_path, 4)
    table = pd.read_json(path, lines=True, dtype=False)
    table["split"] = table["environment"].map(lambda name: "test" if name == "home 0" else "train")
    rows = load_dataset(write_rows(path, table.to_dict("records"))).rows
    assert set(rows["split"]) == {"train", "validation", "test"}
    assert set(rows.query("split == 'test'")["environment"]) == {"home 0"}
