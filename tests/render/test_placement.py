from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from wmir.evaluation import evaluate
from wmir.render.placement.balance import select_balanced_pairs
from wmir.render.placement.outcomes import Surface, Underside, compute_outcome
from wmir.rendering import render
from wmir.settings import DataSettings, EvaluateSettings, RenderSettings
from wmir.tasks.placement import PlacementTask


@pytest.mark.parametrize(
    ("columns", "height", "expected"),
    [
        (slice(0, 20), 0.1, ("safe", 0)),
        (slice(0, 29), 0.1, None),  # within the margin
        (slice(0, 35), 0.1, ("hit", 7)),
        (slice(55, 65), 0.02, ("safe", 0)),  # below the handle
        (slice(55, 65), 0.06, ("hit", 7)),
        (slice(55, 99), -0.7, ("safe", 0)),
        (slice(40, 99), -0.7, ("fall", 0)),
    ],
)
def test_outcome_of_a_pan_with_a_raised_handle(columns, height, expected):
    underside = np.full((80, 80), np.inf)
    underside[30:50, 30:50], underside[37:43, 50:75] = 0, 0.04
    surface = Surface(np.ones((80, 80), int), np.zeros((80, 80)))
    surface.instance_ids[:, columns], surface.heights[:, columns] = 7, height
    assert compute_outcome(surface, Underside(underside)) == expected


def test_every_row_and_column_is_balanced():
    random = np.random.default_rng(0)
    signs = random.choice([-1, 0, 1], (12, 15), p=[0.6, 0.2, 0.2])
    selected = np.zeros_like(signs)
    pairs = select_balanced_pairs(signs, random.uniform(1, 2, signs.shape))
    selected[*pairs.T] = signs[*pairs.T]
    assert len(pairs) > 24
    assert not selected.sum(0).any()
    assert not selected.sum(1).any()


@pytest.fixture(scope="module")
def root(library_directory, tmp_path_factory):
    """A home that the bundled checkpoint has not seen."""
    directory = tmp_path_factory.mktemp("placements")
    render(RenderSettings(str(directory), homes=1, first_id=2200, with_=["placements"]))
    return directory


@pytest.mark.slow
def test_bundled_checkpoint_predicts_collisions_in_a_new_home(root, tmp_path):
    checkpoint = Path(__file__).parents[2] / "checkpoints/placement-homes"
    run = evaluate(EvaluateSettings(data=DataSettings(str(root)), checkpoint=str(checkpoint), out=str(tmp_path)))
    assert run.metrics["collision_accuracy"] > 0.8


@pytest.mark.slow
def test_rendered_placements_are_balanced_for_each_view(root):
    rows = PlacementTask().load_dataset(DataSettings(str(root)), (), None).rows
    assert set(rows["outcome"]) == {"safe", "hit", "knock", "fall"}
    for column in ("image", "prompt"):
        assert set((rows["collision"] == "true").groupby(rows[column]).mean()) == {0.5}
    for row in pd.read_json(root / "placements.jsonl", lines=True).itertuples():
        assert row.obstacle in row.caption
    depth = Image.open(root / rows["depth"][0])
    assert depth.mode == "I;16"
    assert 600 < depth.getpixel((112, 112)) < 900
