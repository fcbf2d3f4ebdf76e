import json
import math
import zlib

import pytest

from tests.support.coco import write_coco
from wmir.answers import Answer
from wmir.evaluation import evaluate
from wmir.models.grounder import Grounder
from wmir.models.registry import FAMILIES
from wmir.report.terminal_output import format_run
from wmir.reporting import report
from wmir.settings import DataSettings, EvaluateSettings, ModelSettings, ReportSettings

PROBABILITIES = {"cat": 0.9, "cup": 0.6, "dog": 0.4, "hat": 0.1}


class Constant(Grounder):
    def answer(self, images, phrases):
        return [
            [Answer("", ((0.1, 0.1, 0.4, 0.4),), (math.log(PROBABILITIES[phrase]),)) for phrase in image_phrases]
            for image_phrases in phrases
        ]


def test_absent_queries_give_false_alarms_and_leave_the_match_rate(tmp_path, monkeypatch):
    monkeypatch.setitem(FAMILIES, "constant", Constant)
    names = [list(PROBABILITIES)[zlib.crc32(bytes([index])) % 4] for index in range(12)]
    annotations = [(index, name, [10, 10, 30, 30] if index else [60, 60, 9, 9]) for index, name in enumerate(names)]
    path = write_coco(tmp_path / "data", [f"{index}.jpg" for index in range(12)], annotations)
    run, without = (
        evaluate(EvaluateSettings(ModelSettings("constant"), DataSettings(str(path), absent=n), out=f"{tmp_path}/{n}"))
        for n in (3, None)
    )
    assert run.summary == without.summary
    assert "absent" not in without.metrics
    absent = run.metrics["absent"]
    false_alarm_count = sum(len({"cat", "cup"} - {name}) for name in names)
    assert (absent["queries"], absent["false_alarm_rate"]) == (36, pytest.approx(false_alarm_count / 36))
    assert absent["recall"] == pytest.approx(sum(name in ("cat", "cup") for name in names[1:]) / 12)
    assert f"36 queries, with false alarms on {false_alarm_count / 36:.1%}" in format_run(run)
    assert "Absent objects" in (run.folder / "report.html").read_text()
    assert (run.folder / "plots/recall_by_false_alarms.pdf").is_file()
    assert report(ReportSettings(str(run.folder), out=str(tmp_path / "report"))).run.metrics["absent"] == absent
    assert json.loads((run.folder / "run.json").read_text())["seconds_per_image"] > 0
