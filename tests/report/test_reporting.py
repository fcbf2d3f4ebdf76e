import ast
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.support.homes import create_object, create_view, write_home
from tests.support.runs import run_scripted_evaluation
from wmir.cli import main
from wmir.errors import WmirError
from wmir.evaluation import evaluate
from wmir.models.kosmos2.codec import GRID_SIZE, convert_cells_to_box
from wmir.report.grounding.drawing import PREDICTION_STYLE, TARGET_STYLE, Overlay, draw_with_inset
from wmir.report.grounding.gallery import MAX_PAGE_IMAGES, Gallery
from wmir.reporting import gallery, report
from wmir.settings import DataSettings, EvaluateSettings, GallerySettings, ModelSettings, OtherBuckets, ReportSettings


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


@pytest.fixture
def run(runs, tmp_path):
    return shutil.copytree(runs["mixed"].folder, tmp_path / "run")


def test_entities_csv_equals_pandas_reference(runs):
    results = pd.read_csv(runs["mixed"].folder / "results.csv")
    results["area"] = [(x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in map(ast.literal_eval, results["bounding_box"])]
    table = pd.read_csv(runs["mixed"].folder / "entities.csv", na_values="-", index_col=0)
    assert list(table.index) == ["Total", "Chair", "Dining Table", "Mug"]
    for name, group in [("Total", results), *results.groupby("entity_type")]:
        matches, misses = group[group["Match"]], group[~group["Match"]]
        series = [
            *(rows["overlap_index"] for rows in (group, matches, misses)),
            *(rows["area"] for rows in (matches, misses, group)),
        ]
        expected = [
            len(group),
            100 * len(matches) / len(group),
            *(x for values in series for x in (values.mean(), values.std())),
        ]
        assert table.loc[name].tolist() == pytest.approx(expected, abs=5e-5)


def test_entities_csv_has_study_layout(runs, shared):
    actual_lines, expected_lines = (
        path.read_text().splitlines()
        for path in (runs["mixed"].folder / "entities.csv", shared / "reference/study/tables/kosmos2_entity.csv")
    )
    assert actual_lines[0] == expected_lines[0]
    decimals = [
        [len(cell.partition(".")[2]) for cell in lines[1].split(",")] for lines in (actual_lines, expected_lines)
    ]
    assert decimals[0] == decimals[1]


def test_misses_are_classified_by_type(tmp_path):
    boxes = {"Table": (0, 0, 39, 39), "Chair": (50, 0, 89, 39), "Pen": (10, 80, 10, 81), "Mug": (60, 60, 69, 69)}
    boxes |= {"Bed": (0, 50, 29, 69), "Sofa": (80, 80, 95, 95)}
    write_home(tmp_path / "home", 1, [create_object(name, [create_view(1, box)]) for name, box in boxes.items()])
    predicted_boxes = {
        "Table": [(0.5, 0, 0.9, 0.4)],
        "Chair": [(0.5, 0, 0.9, 0.4)],
        "Pen": [(0.05, 0.75, 0.15, 0.85)],
        "Mug": [(0.4, 0.9, 0.5, 1.0)],
        "Bed": [(0, 0.5, 0.1, 0.7)],
        "Sofa": [],
    }
    run = run_scripted_evaluation(
        tmp_path / "home", tmp_path / "run", lambda image, prompt, targets: predicted_boxes[prompt]
    )
    assert dict(zip(run.rows["entity"], run.rows["outcome"], strict=True)) == {
        **{"Table": "another_object", "Chair": "match", "Pen": "loose_box"},
        **{"Mug": "elsewhere", "Bed": "loose_box", "Sofa": "no_answer"},
    }
    assert run.metrics["misses"] == {
        "by_kind": {"no_answer": 1, "loose_box": 2, "another_object": 1, "elsewhere": 1},
        "confusions": [{"asked": "Table", "given": "Chair", "rows": 1}],
    }
    assert "no interval below 5 homes" in (run.folder / "report.html").read_text()


def test_grid_ceiling_equals_exhaustive_search(tiny_kosmos2, tmp_path):
    data = DataSettings(limit=60)
    run = evaluate(EvaluateSettings(ModelSettings(pretrained=str(tiny_kosmos2), max_boxes=1), data, out="run"))
    cells = np.arange(GRID_SIZE * GRID_SIZE)
    valid = (cells[:, None] // GRID_SIZE <= cells // GRID_SIZE) & (cells[:, None] % GRID_SIZE <= cells % GRID_SIZE)
    grid_boxes = np.array([convert_cells_to_box(*pair) for pair in np.argwhere(valid).tolist()])
    is_matchable = []
    for box in run.rows[["x1", "y1", "x2", "y2"]].to_numpy():
        intersection = (np.minimum(grid_boxes[:, 2:], box[2:]) - np.maximum(grid_boxes[:, :2], box[:2])).clip(0).prod(1)
        union = (grid_boxes[:, 2:] - grid_boxes[:, :2]).prod(1) + (box[2:] - box[:2]).prod() - intersection
        is_matchable.append((intersection / union).max().round(12) > 0.5)
    expected = pd.Series(is_matchable).groupby(run.rows["size"], observed=True).mean().to_dict()
    assert run.metrics["grid_ceiling"] == expected | {"all": np.mean(is_matchable)}
    assert expected["tiny"] < expected["large"]
    assert "Best that the grid allows" in (run.folder / "report.html").read_text()


def test_rescoring_does_not_modify_run_files(run):
    before, results = read_files(run), pd.read_csv(run / "results.csv")
    result = report(ReportSettings(str(run), threshold=0.25, buckets=OtherBuckets(medium=0.6)))
    metrics = json.loads((result.directory / "metrics.json").read_text())
    assert metrics["match_rate"] == (results["overlap_index"] > 0.25).mean() > results["Match"].mean()
    assert list(metrics["by_size"]) == ["medium"]
    assert before.items() <= read_files(run).items()
    with pytest.raises(WmirError, match="the run's metrics"):
        report(ReportSettings(str(run), threshold=0.25, out=str(run)))


def test_report_regenerates_deleted_page(run, runs, capsys):
    (run / "report.html").unlink()
    main(["report", str(run)])
    assert "Match rate" in capsys.readouterr().out
    assert (run / "report.html").read_text().count("<figure") == 96
    assert (run / "metrics.json").read_bytes() == (runs["mixed"].folder / "metrics.json").read_bytes()
    assert (run / "plots/match_rate_by_area.pdf").read_bytes().startswith(b"%PDF")


def test_report_refuses_to_overwrite_conflicting_files(run, runs, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/results.csv").write_text("user content")
    for output_directory in (tmp_path / "out", shutil.copytree(runs["after"].folder, tmp_path / "other")):
        before = read_files(output_directory)
        with pytest.raises(WmirError, match="must not be replaced"):
            report(ReportSettings(str(run), out=str(output_directory)))
        assert read_files(output_directory) == before


def test_output_preserves_edited_files_and_files_of_other_commands(run, runs, tmp_path):
    compare_arguments = ["compare", str(run), str(runs["after"].folder), "--out", "paper"]
    main([*compare_arguments, "--entity", "Mug"])
    (tmp_path / "paper/entity.tex").write_text("edited")
    main(["gallery", str(run), "--limit", "1", "--out", "paper"])
    main(compare_arguments)
    assert {path.name for path in tmp_path.glob("paper/entity.*")} == {"entity.tex"}
    assert (tmp_path / "paper/pictures.csv").exists()
    with pytest.raises(SystemExit, match=r"entity\.tex, which must not be replaced"):
        main([*compare_arguments, "--entity", "Mug"])


def test_moved_images_are_reported_and_resolved_by_images_option(synthetic_dataset, tmp_path):
    run_directory = run_scripted_evaluation(
        shutil.copytree(synthetic_dataset, tmp_path / "a"), tmp_path / "run", lambda *query: query[2]
    ).folder
    (tmp_path / "a").rename(tmp_path / "b")
    assert (
        "96 images left out"
        in (report(ReportSettings(str(run_directory), out="x")).directory / "report.html").read_text()
    )
    with pytest.raises(WmirError, match="--images"):
        gallery(GallerySettings(str(run_directory)))
    with pytest.raises(WmirError, match="--images"):
        report(ReportSettings(str(run_directory)))
    assert gallery(GallerySettings(str(run_directory), images="b", limit=3)).written_count == 3


def test_gallery_writes_exactly_the_filtered_rows(run):
    results = pd.read_csv(run / "results.csv")
    for outcome, expected_mask in (("miss", ~results["Match"]), ("no_answer", results["predicted_box"].isna())):
        main(["gallery", str(run), "--entity", "mug,diningtable", "--outcome", outcome, "--out", "gallery"])
        gallery_index = pd.read_csv("gallery/pictures.csv")
        expected = results[expected_mask & (results["entity_type"] != "Chair")]
        assert gallery_index["bounding_box"].tolist() == expected["bounding_box"].tolist() != []
        assert sorted(path.name for path in (run.parent / "gallery").glob("*.jpg")) == gallery_index["picture"].tolist()


def test_page_sample_is_bounded_and_covers_every_entity_and_outcome(runs):
    rows = pd.concat([runs["mixed"].rows] * 105, ignore_index=True)
    page = Gallery([("predicted", rows)], runs["mixed"].image_directory).build_page_context()
    assert (page["row_count"], len(page["cards"])) == (10080, MAX_PAGE_IMAGES)
    displayed = {(card["rows"][0]["entity"], card["rows"][0]["outcome"]) for card in page["cards"]}
    assert displayed == set(zip(rows["entity"], rows["outcome"], strict=True))


def test_draw_with_inset_positions_boxes_and_magnifies_small_target():
    image, target = Image.new("RGB", (400, 400), "grey"), (0.1, 0.1, 0.125, 0.125)
    image.paste((255, 0, 0), (40, 40, 50, 50))
    pixels = np.array(
        draw_with_inset(image, target, [Overlay(target, TARGET_STYLE), Overlay((0.5, 0.1, 0.9, 0.3), PREDICTION_STYLE)])
    )
    ys, xs = np.nonzero((pixels == (0xE6, 0x9F, 0)).all(-1))
    assert [xs.min(), ys.min(), xs.max(), ys.max()] == pytest.approx([200, 40, 360, 120], abs=2)
    red = (pixels == (255, 0, 0)).all(-1)
    assert red[40:50, 40:50].sum() >= 64
    assert red[200:, 200:].sum() > 2500


@pytest.mark.parametrize(
    ("name", "transform_text"),
    [
        ("zero_shot", lambda text: text),
        ("zero_shot_parent", lambda text: "\ufeffMy results\r\n" + text.replace("kosmos_", "cogvlm_")),
    ],
)
def test_report_reads_study_results_without_images(shared, tmp_path, name, transform_text):
    original = shared / f"reference/study/{name}.csv"
    (tmp_path / "study.csv").write_text(transform_text(original.read_text()))
    metrics, table = report(ReportSettings("study.csv")).run.metrics, pd.read_csv(original)
    assert (metrics["rows"], metrics["match_rate"]) == (len(table), table["Match"].mean())
    assert metrics["mean_iou"] == pytest.approx(table["overlap_index"].mean())
    assert "another_object" not in metrics["misses"]["by_kind"]
    assert "no match rate at another threshold" in (tmp_path / "runs/study-report/report.html").read_text()
    with pytest.raises(WmirError, match="takes no --threshold"):
        report(ReportSettings("study.csv", threshold=0.25))


def test_report_reads_study_csv_with_images(runs, synthetic_dataset, tmp_path):
    results = pd.read_csv(runs["mixed"].folder / "results.csv").drop(columns=["prompt", "parent_entity"])
    results.rename(columns={"predicted_box": "other_bounding_box"}).to_csv("other.csv", sep=";", decimal=",")
    result = report(ReportSettings("other.csv", images=str(synthetic_dataset), out="out"))
    assert result.run.metrics["match_rate"] == runs["mixed"].metrics["match_rate"]
    assert (tmp_path / "out/report.html").read_text().count("<figure") == 96
