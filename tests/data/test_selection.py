import os
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.homes import create_object, create_view, write_home
from wmir.data.benchmark import load_benchmark
from wmir.data.selection import build_row_keys, sample_rows
from wmir.data.splits import assign_splits
from wmir.errors import WmirError
from wmir.settings import DataSettings


def load_rows(root, **options):
    return load_benchmark(DataSettings(root=str(root), **options)).rows


def test_filters_select_expected_rows(tmp_path):
    mug = create_object("Mug", [create_view(1, (37, 41, 46, 50))])
    write_home(
        tmp_path,
        1,
        [
            create_object("SideTable", [create_view(1, (0, 0, 49, 49))], children=[mug]),
            create_object("Pen", [create_view(1, (0, 0, 8, 9))]),
        ],
    )
    assert load_rows(tmp_path, children=False)["entity"].tolist() == ["Side Table", "Pen"]
    assert load_rows(tmp_path, entities="sidetable, MUG")["entity"].tolist() == ["Side Table", "Mug"]
    assert load_rows(tmp_path, min_size=0.01)["entity"].tolist() == ["Side Table", "Mug"]
    with pytest.raises(WmirError, match="did you mean Side Table"):
        load_rows(tmp_path, entities=["Sid Table"])
    with pytest.raises(WmirError, match="no row passes"):
        load_rows(tmp_path, entities="Mug", children=False)
    with pytest.raises(WmirError, match="test split is empty"):
        load_rows(tmp_path, split="test")


@pytest.mark.parametrize("limit", [5, 17, 30])
def test_limit_truncates_at_most_two_images(homes, limit):
    all_counts, sample_counts = (load_rows(homes, limit=n)["image"].value_counts() for n in (None, limit))
    assert sample_counts.sum() == limit
    assert (sample_counts < all_counts[sample_counts.index]).sum() <= 2


def test_row_sampling_is_uniform_regardless_of_rows_per_image():
    objects = pd.DataFrame({"image": np.repeat([f"{index}.jpg" for index in range(6)], [1, 1, 2, 3, 8, 25])})
    row_keys = build_row_keys(objects) + "#"
    samples = [sample_rows(objects["image"], row_keys, 6, "image", seed) for seed in range(2000)]
    frequencies = np.bincount(np.concatenate(samples), minlength=40) / len(samples)
    assert frequencies == pytest.approx(6 / 40, abs=0.03)


def test_limit_below_image_row_count_returns_limit_rows(homes):
    assert len(load_rows(homes, limit=2)) == 2


def test_sampling_by_row_covers_more_images(homes):
    sampled_rows = load_rows(homes, limit=17, sample_by="row")
    assert len(sampled_rows) == 17
    assert sampled_rows["image"].nunique() > load_rows(homes, limit=17)["image"].nunique()


@pytest.mark.parametrize("sample_by", ["image", "row"])
def test_sample_depends_on_seed_but_not_on_directory_order(homes, monkeypatch, sample_by):
    first = load_rows(homes, limit=20, sample_by=sample_by)
    assert not first.equals(load_rows(homes, limit=20, sample_by=sample_by, seed=1))
    walk = os.walk

    def walk_reversed(*args, **kwargs):
        for directory, subdirectories, files in walk(*args, **kwargs):
            yield directory, subdirectories, files[::-1]
            subdirectories.reverse()

    monkeypatch.setattr(os, "walk", walk_reversed)
    assert first.equals(load_rows(homes, limit=20, sample_by=sample_by))


@given(st.lists(st.text(min_size=1), min_size=3, max_size=40, unique=True), st.integers())
def test_splits_are_nonempty_and_independent_of_input_order(names, seed):
    splits = assign_splits(names, seed)
    assert set(splits.values()) == {"train", "validation", "test"}
    assert splits.keys() == set(names)
    assert splits == assign_splits(names[::-1], seed)


def test_split_sizes_and_members_are_stable():
    """Published metrics and the bundled sample rely on this assignment."""
    splits = assign_splits(map(str, range(1000, 1060)), seed=0)
    assert Counter(splits.values()) == {"train": 42, "validation": 9, "test": 9}
    test = sorted(int(name) for name, split in splits.items() if split == "test")
    assert test == [1006, 1007, 1010, 1019, 1021, 1024, 1028, 1030, 1044]


def test_splits_are_independent_of_limit_filters_and_sample_seed(homes):
    splits = load_rows(homes).set_index("environment")["split"].to_dict()
    narrowed = load_rows(homes, limit=3, entities="Mug", seed=5).set_index("environment")["split"].to_dict()
    assert narrowed.items() <= splits.items()
    assert set(load_rows(homes, split="test")["environment"]) == {name for name in splits if splits[name] == "test"}
