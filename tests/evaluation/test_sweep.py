import zlib
from pathlib import Path
from statistics import fmean, stdev

import pandas as pd
import pytest
import yaml

from tests.support.homes import write_synthetic_homes
from wmir.answers import Answer
from wmir.cli import main
from wmir.comparing import compare
from wmir.errors import WmirError
from wmir.evaluation import evaluate
from wmir.models.grounder import Grounder
from wmir.models.registry import FAMILIES
from wmir.settings import CompareSettings, DataSettings, EvaluateSettings, ModelSettings, SweepSettings
from wmir.settings.sweep import read_sweep
from wmir.sweeping import sweep


@pytest.fixture
def events(monkeypatch):
    """Registers three families, which record each load and each image. `failure` is raised by the 20th image on."""
    events = {"loads": [], "images": 0, "failure": None}

    class Guessing(Grounder):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            events["loads"].append(self.settings.family)

        def answer(self, images, phrases):
            events["images"] += 1
            if self.settings.family == "failing":
                raise RuntimeError("no such kernel")
            if events["failure"] and events["images"] >= 20:
                raise events["failure"]
            period = 2 if self.settings.family == "weak" else 9
            hashes = [zlib.crc32(images[0].tobytes() + phrase.encode()) for phrase in phrases[0]]
            return [[Answer("", ((0.15, 0.15, 0.85, 0.85),) * 3 if value % period else ()) for value in hashes]]

    for family in ("weak", "strong", "failing"):
        monkeypatch.setitem(FAMILIES, family, Guessing)
    return events


@pytest.fixture
def write_sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_synthetic_homes(tmp_path / "homes", homes=8, frames=2)

    def write_file(families=("weak", "strong"), **keys):
        models = {family: {"model": {"family": family}} for family in families}
        (tmp_path / "plan.yaml").write_text(
            yaml.safe_dump({"models": models, "datasets": ["homes"]} | keys, sort_keys=False)
        )
        return SweepSettings("plan.yaml")

    return write_file


def test_table_has_the_mean_and_deviation_of_single_runs_and_each_model_loads_once(events, write_sweep):
    result = sweep(write_sweep(prompts=["entity", "parent"], seeds=[0, 1], options={"data": {"limit": 40}}))
    assert events["loads"] == ["weak", "strong"]
    table = pd.read_csv(result.directory / "sweep.csv", index_col="Method")
    assert table.index.tolist() == ["weak, entity", "weak, parent", "strong, entity", "strong, parent"]
    all_data = [DataSettings("homes", limit=40, seed=seed, prompt="parent") for seed in (0, 1)]
    rates = [evaluate(EvaluateSettings(ModelSettings("weak"), data)).metrics["match_rate"] for data in all_data]
    assert table.loc["weak, parent", ["Match rate", "Deviation"]].tolist() == pytest.approx(
        [fmean(rates), stdev(rates)]
    )
    differences = table["Match rate"] - table["Match rate"].iloc[0]
    assert table["Difference"][1:].tolist() == pytest.approx(differences[1:].tolist())
    for name in ("sweep.md", "sweep.tex", "sweep.html"):
        assert "strong, parent" in (result.directory / name).read_text()


def test_p_value_is_that_of_compare_times_the_number_of_tests(events, write_sweep):
    result = sweep(
        write_sweep(baseline="strong", datasets={"first": "homes", "second": {"root": "homes", "limit": 50}})
    )
    runs = [str(next(result.directory.glob(f"runs/{name}-first-*"))) for name in ("strong", "weak")]
    expected = compare(CompareSettings(runs)).comparison.pairs[0].summary.main_difference
    row = pd.read_csv(result.directory / "sweep.csv").iloc[0]
    assert (row["Method"], row["Difference"]) == ("weak", pytest.approx(expected.difference))
    assert row["Corrected p"] == pytest.approx(2 * expected.p_value)


def test_interrupted_sweep_resumes_and_continues_past_a_failed_cell(events, write_sweep, capsys):
    settings = write_sweep(("weak", "failing", "strong"))
    events["failure"] = KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt):
        sweep(settings)
    events["failure"] = None
    with pytest.raises(SystemExit, match="1 cell failed"):
        main(["sweep", settings.file])
    assert events["images"] == 2 * 16 + 2 + 1  # the failing model's two calls, and the interrupted one
    assert "failing on homes failed: no such kernel" in capsys.readouterr().out
    assert pd.read_csv("runs/plan/sweep.csv")["Method"].tolist() == ["weak", "strong"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"datasets": ["homes", "missing"]}, "weak on missing and 1 more: data.root missing does not exist"),
        ({"zooms": ["none", "far"]}, "weak, zoom far on homes: zoom must be"),
        ({"checkpoints": ["absent-{seed}"], "seeds": [3]}, "the checkpoint absent-3 does not exist"),
        ({"options": {"data": {"limt": 1}}}, "data.limt"),
        ({"seeds": [1, 1]}, "distinct integers"),
        ({"baseline": "other"}, "baseline must be one of weak; strong"),
        ({"model": []}, "but not model"),
    ],
)
def test_invalid_cell_stops_the_sweep_before_any_model_loads(events, write_sweep, keys, message):
    with pytest.raises(WmirError, match=message):
        sweep(write_sweep(**keys))
    assert events["loads"] == []


def test_bundled_sweep_has_the_studys_six_experiments():
    cells = read_sweep("study").list_cells(Path())
    assert {cell.settings.protocol for cell in cells} == {"study"}
    assert [(cell.settings.model.family, cell.settings.data.prompt) for cell in cells] == [
        *(("kosmos2", prompt) for prompt in ("entity", "parent", "lexical", "entity")),
        *(("cogvlm", prompt) for prompt in ("entity", "parent")),
    ]


def test_seeds_that_repeat_the_same_rows_narrow_no_interval(events, write_sweep):
    single, repeated = (
        sweep(write_sweep(seeds=seeds, options={"data": {"entities": "Mug"}})).table.build_dataframe()
        for seeds in ([0], [0, 1, 2, 3])
    )
    columns = [column for column in single if "interval" in column or column == "Corrected p"]
    pd.testing.assert_frame_equal(repeated[columns], single[columns])


def test_repeated_key_is_refused(tmp_path):
    (tmp_path / "plan.yaml").write_text("models:\n  a: detr\n  a: smolvlm")
    with pytest.raises(WmirError, match="line 3 repeats the key a"):
        read_sweep(str(tmp_path / "plan.yaml"))
