import shutil

import pandas as pd
from PIL import Image

from tests.support.homes import create_object, create_view, get_frame_path, write_home
from wmir.cli import main
from wmir.inspection import inspect
from wmir.settings import InspectSettings


def test_inspect_reports_counts_and_writes_contact_sheet(synthetic_dataset, capsys, tmp_path):
    main(["inspect", str(synthetic_dataset), "--out", "out"])
    output = capsys.readouterr().out
    assert "96 in 24 images of 8 homes" in output
    assert "No problems" in output
    counts = pd.read_csv("out/entity_counts.csv", index_col=0)
    assert counts.loc["Chair", ["Rows", "Homes", "Train", "Validation", "Test"]].tolist() == [48, 8, 36, 6, 6]
    assert Image.open(tmp_path / "out/contact_sheet.jpg").width > 1000


def test_inspect_reports_each_problem_type(homes):
    boxes = [("Pen", (5, 5, 5, 30)), ("Wall", (0, 0, 99, 99)), ("Cup", (50, 50, 10, 10)), ("chair", (1, 2, 30, 40))]
    boxes += [("Box", (10, 10, 20, 20))] * 2 + [("Bin", (30, 30, 40, 40)), ("Pot", (30, 30, 40, 40))]
    write_home(homes, 9, [create_object(name, [create_view(9, box)]) for name, box in boxes])
    (homes / "S4R/0" / get_frame_path(0)).unlink()
    for home in range(1, 6):
        shutil.copy(homes / "S4R/0" / get_frame_path(0, 2), homes / f"S4R/{home}" / get_frame_path(home, 2))
    problems = pd.read_csv(inspect(InspectSettings(str(homes))).directory / "problems.csv")
    entities_by_problem = problems.groupby("problem")["entity"].agg(set).to_dict()
    entities_by_problem.pop("entity is not in the train split", None)
    assert entities_by_problem == {
        "box is at most one pixel thick": {"Pen"},
        "box covers the whole image": {"Wall"},
        "box is reversed": {"Cup"},
        "entity is spelt in two ways": {"chair", "Chair"},
        "box is listed twice for one entity": {"Box"},
        "one box has two entity types": {"Bin", "Pot"},
        "image is missing": {"Chair", "Mug", "Dining Table"},
        "the same image is in two splits": {"Chair", "Mug", "Dining Table"},
    }
