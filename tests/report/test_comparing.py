import json
import shutil
import statistics

import pandas as pd
import pytest
from scipy import stats

from tests.report.conftest import select_mixed_boxes
from tests.support.runs import match_only, run_scripted_evaluation
from wmir.cli import main
from wmir.comparing import compare
from wmir.errors import WmirError
from wmir.report.table import PERCENT, TEXT, Table
from wmir.reporting import gallery
from wmir.settings import CompareSettings, DataSettings, GallerySettings


def compare_runs(*runs, **options):
    return compare(CompareSettings([str(getattr(run, "folder", run)) for run in runs], **options))


def test_paired_difference_equals_scipy_t_test_over_homes(runs, tmp_path, capsys):
    main(["compare", str(runs["mixed"].folder), "--out", "out", str(runs["after"].folder), "--entity", "mug"])
    before, after = (pd.read_csv(runs[name].folder / "results.csv") for name in ("mixed", "after"))
    expected = stats.ttest_rel(*(rows.groupby("environment")["Match"].mean() for rows in (after, before)))
    [pair] = json.loads((tmp_path / "out/comparison.json").read_text())["pairs"]
    assert (pair["before"], pair["after"], pair["rows"]) == ("mixed", "after", 96)
    assert pair["match_rate"]["p_value"] == pytest.approx(expected.pvalue)
    assert pair["match_rate"]["interval"] == pytest.approx(list(expected.confidence_interval()))
    assert f"{100 * (after['Match'].mean() - before['Match'].mean()):+.1f} points" in capsys.readouterr().out

    assert pd.read_csv("out/summary.csv")["Match"].tolist() == pytest.approx([before["Match"].mean(), 0.75])
    entities = pd.read_csv("out/entities.csv", index_col=0)
    assert entities["mixed"].to_dict() == pytest.approx(before.groupby("entity_type")["Match"].mean().to_dict())
    assert pd.read_csv("out/entity.csv")["Match"].tolist() == entities.loc["Mug", ["mixed", "after"]].tolist()
    assert all(
        r"75.0%" in (tmp_path / f"out/summary.{suffix}").read_text().replace("\\", "") for suffix in ("md", "tex")
    )


def test_compare_assigns_verdicts_and_gallery_lists_disagreements(runs):
    [pair] = compare_runs(runs["before"], runs["after"]).comparison.pairs
    verdicts = {entity: group.verdict for entity, group in pair.summary.breakdowns["entity"].items()}
    assert verdicts == {"Mug": "improved", "Dining Table": "worse", "Chair": "inconclusive"}
    gained = gallery(
        GallerySettings(str(runs["after"].folder), against=str(runs["before"].folder), outcome="match", out="x")
    )
    assert pd.read_csv(gained.directory / "pictures.csv")["entity_type"].tolist() == ["Mug"] * 24


def test_compare_restricts_runs_to_common_rows(runs, synthetic_dataset, tmp_path):
    subset_run = run_scripted_evaluation(
        synthetic_dataset,
        tmp_path / "part",
        match_only("Mug on the Dining Table"),
        data=DataSettings(entities="Mug", prompt="parent"),
    )
    result = compare_runs(runs["before"], subset_run, runs["after"])
    assert "24 rows that all share, which leaves out 72 of 96 from before, 72 of 96 from after" in result.summary()
    assert [summary.values["match_rate"] for summary in result.comparison.summaries.values()] == [0, 1, 1]
    assert [pair.summary.row_count for pair in result.comparison.pairs] == [24, 96]
    for name, coverage in (("summary", "all runs"), ("entities", "all runs"), ("differences", "the pair")):
        assert set(pd.read_csv(result.directory / f"{name}.csv")["Rows covered"]) == {f"shared by {coverage}"}


def test_run_with_older_scoring_version_is_labelled(runs, tmp_path):
    older_directory = shutil.copytree(runs["before"].folder, tmp_path / "older")
    record = json.loads((older_directory / "run.json").read_text())
    del record["scoring_version"]
    (older_directory / "run.json").write_text(json.dumps(record))
    result = compare_runs(older_directory, runs["after"])
    assert "Only for older, the rules are those of wmir 0.2" in result.summary()
    assert pd.read_csv(result.directory / "summary.csv")["Protocol"].tolist() == ["instance (0.2)", "instance"]
    assert "0.2" not in "".join(compare_runs(runs["before"], runs["after"]).comparison.notes)


def test_runs_without_common_rows_are_not_paired(synthetic_dataset, tmp_path):
    split_runs = [
        run_scripted_evaluation(synthetic_dataset, tmp_path / split, select_mixed_boxes, data=DataSettings(split=split))
        for split in ("train", "test")
    ]
    result = compare_runs(*split_runs)
    assert result.comparison.pairs == []
    assert "No row is in all" in result.summary()


def test_different_protocols_are_flagged_and_not_paired(runs, synthetic_dataset, tmp_path):
    study = run_scripted_evaluation(synthetic_dataset, tmp_path / "second", select_mixed_boxes, protocol="study")
    result = compare_runs(runs["mixed"], study)
    assert result.comparison.pairs == []
    assert "NOT comparable" in result.summary()
    assert "NOT comparable" in (result.directory / "comparison.html").read_text()
    assert all("study" in (result.directory / name).read_text() for name in ("summary.tex", "entities.md"))


def test_runs_are_rescored_at_first_threshold(runs, synthetic_dataset, tmp_path):
    result = compare_runs(
        runs["mixed"],
        run_scripted_evaluation(synthetic_dataset, tmp_path / "lenient", select_mixed_boxes, threshold=0.1),
    )
    assert result.comparison.pairs[0].summary.differences["match_rate"].difference == 0
    assert "not at 0.1" in result.summary()


def test_seed_table_has_mean_and_standard_deviation(runs, synthetic_dataset, tmp_path):
    seeded_runs = [
        run_scripted_evaluation(
            synthetic_dataset, tmp_path / str(seed), select_mixed_boxes, data=DataSettings(limit=40, seed=seed)
        )
        for seed in (1, 2, 42)
    ]
    rates = [run.metrics["match_rate"] for run in seeded_runs]
    [row] = compare_runs(*seeded_runs, runs["mixed"]).tables["seeds"].rows
    assert row[:4] == ["1, 2, 42", 3, pytest.approx(statistics.mean(rates)), pytest.approx(statistics.stdev(rates))]
    assert "seeds" not in compare_runs(runs["before"], runs["after"]).tables


def test_compare_accepts_study_tables_and_result_files(shared):
    study = shared / "reference/study"
    result = compare_runs(
        study / "tables/cogvlm_entity.csv",
        study / "tables/kosmos2_entity.csv",
        study / "zero_shot.csv",
        entity="Painting",
    )
    assert result.tables["summary"].rows[0][:6] == [
        "cogvlm_entity",
        "study",
        None,
        None,
        10000,
        pytest.approx(0.3993),
    ]
    assert result.tables["entity"].rows[0][:3] == ["cogvlm_entity", 781, pytest.approx(0.641485)]
    assert result.comparison.pairs == []
    shutil.copy(study / "zero_shot.csv", "copy.csv")
    assert compare_runs(study / "zero_shot.csv", "copy.csv").comparison.pairs[0].summary.gained_count == 0


def test_compare_rejects_invalid_run_paths(runs, tmp_path):
    unfinished_directory = shutil.copytree(runs["after"].folder, tmp_path / "cut")
    (unfinished_directory / "metrics.json").unlink()
    paths_by_message = {
        "unfinished": unfinished_directory,
        "not a run directory": tmp_path,
        "run's directory": runs["after"].folder / "results.csv",
    }
    for message, path in (paths_by_message | {"given twice": runs["before"], "does not exist": "nowhere"}).items():
        with pytest.raises(WmirError, match=message):
            compare_runs(runs["before"], path)
    assert not (tmp_path / "runs").exists()


def test_table_escapes_text_in_every_format(tmp_path):
    name = "=a|b_$\\input{x}&<i>\x1b"
    table = Table({name: TEXT, "Match": PERCENT}, [[name, 0.5]])
    table.write_files(tmp_path, "table")
    assert (tmp_path / "table.csv").read_text() == f"'{name},Match\n'{name},0.5\n"
    assert r"=a\textbar{}b\_\$\textbackslash{}input\{x\}\&\textless{}i\textgreater{}" in table.format_latex()
    assert r"=a\|b\_\$\\input{x}\&\<i\>" in table.format_markdown()
    assert "\x1b" not in table.format_text() + table.format_latex() + table.format_markdown()


def test_gallery_rejects_runs_without_common_rows(synthetic_dataset, tmp_path):
    for entity in ("Mug", "Chair"):
        run_scripted_evaluation(
            synthetic_dataset, tmp_path / entity, match_only(entity), data=DataSettings(entities=entity)
        )
    with pytest.raises(WmirError, match="share no row"):
        gallery(GallerySettings("Mug", against="Chair"))
