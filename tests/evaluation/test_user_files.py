"""A run never hides, deletes or overwrites a file that it did not write, and rejects modified images."""

from dataclasses import replace

import pytest

from tests.support.coco import write_coco, write_table
from tests.support.homes import create_image
from wmir.answers import Answer
from wmir.data.benchmark import load_benchmark
from wmir.errors import WmirError
from wmir.evaluation import evaluate
from wmir.models.grounder import Grounder
from wmir.models.registry import FAMILIES
from wmir.settings import DataSettings, EvaluateSettings, ModelSettings

ROWS = [(f"{index}.png", "mug", 0, 0, 9, 9) for index in range(3)]


@pytest.fixture
def hooks(monkeypatch):
    """Functions to call, one before each batch."""
    pending = []

    class FirstPixel(Grounder):
        def answer(self, pixels, phrases):
            if pending:
                pending.pop(0)()
            return [[Answer(str(image.getpixel((0, 0))))] for image in pixels]

    monkeypatch.setitem(FAMILIES, "first-pixel", FirstPixel)
    return pending


@pytest.fixture
def settings(hooks, tmp_path):
    return EvaluateSettings(
        ModelSettings("first-pixel"), write_table(tmp_path / "data", ROWS), out=str(tmp_path / "run")
    )


def raise_interrupt():
    raise KeyboardInterrupt


def test_dataset_loads_after_run_writes_to_its_directory(settings, tmp_path):
    directory = write_coco(tmp_path / "coco", ["a.png"], [(0, "mug", [0, 0, 9, 9])]).parent
    data = DataSettings(root=str(directory))
    evaluate(replace(settings, data=data, out=str(directory)))
    assert len(load_benchmark(data).rows) == 1


@pytest.mark.parametrize("finished_batches", [0, 1])
def test_user_files_in_unfinished_run_are_preserved(settings, hooks, tmp_path, finished_batches):
    hooks += [*[lambda: None] * finished_batches, raise_interrupt]
    with pytest.raises(KeyboardInterrupt):
        evaluate(settings)
    (tmp_path / "run/journal").mkdir(exist_ok=True)
    for name in ("results.csv", "journal/notes.txt"):
        (tmp_path / "run" / name).write_text("user data")
    with pytest.raises(WmirError, match=r"results\.csv that its unfinished run did not write"):
        evaluate(settings)
    (tmp_path / "run/results.csv").rename(tmp_path / "run/user.csv")
    assert evaluate(settings).metrics["rows"] == 3
    assert {(tmp_path / "run" / name).read_text() for name in ("user.csv", "journal/notes.txt")} == {"user data"}


def test_image_modified_during_run_is_rejected(settings, hooks, tmp_path):
    hooks.append(lambda: create_image("other").save(tmp_path / "data/2.png"))
    with pytest.raises(WmirError, match=r"2\.png has changed"):
        evaluate(settings)
    create_image("2.png").save(tmp_path / "data/2.png")
    assert evaluate(settings).rows["text"].tolist() == [str(create_image(image).getpixel((0, 0))) for image, *_ in ROWS]
