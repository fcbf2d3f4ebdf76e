import json
from collections import Counter
from dataclasses import replace

import pytest

from tests.support.coco import write_coco, write_table
from tests.support.homes import create_object, create_view, get_frame_path, write_home
from wmir.data.benchmark import load_benchmark
from wmir.errors import WmirError
from wmir.settings import DataSettings

BOX = [10, 10, 30, 30]
NAMES = ["cat", "cup", "dog", "fork", "hat", "pen"]


@pytest.fixture
def settings(tmp_path):
    """Image `i` has the categories `i` and `i + 1`."""
    annotations = [(index, NAMES[(index + offset) % 6], BOX) for index in range(6) for offset in (0, 1)]
    return DataSettings(str(write_coco(tmp_path, [f"{index}.jpg" for index in range(6)], annotations)), absent=2)


def test_absent_prompts_add_queries_but_no_rows(settings):
    benchmark, without = load_benchmark(settings), load_benchmark(replace(settings, absent=None))
    assert benchmark.rows.equals(without.rows)
    assert benchmark.fingerprint != without.fingerprint
    for image, prompts in benchmark.absent_prompts.items():
        assert len(prompts) == 2
        assert benchmark.queries()[image] == without.queries()[image] | dict.fromkeys(prompts, 0)
        assert set(prompts).isdisjoint(without.queries()[image])
    assert len(benchmark.absent_prompts) == 6


def test_every_absent_type_is_equally_probable(settings):
    draws = [load_benchmark(replace(settings, absent=1, seed=seed)).absent_prompts for seed in range(40)]
    offsets = Counter(
        (NAMES.index(prompts[0]) - int(image[0])) % 6 for draw in draws for image, prompts in draw.items()
    )
    assert offsets.keys() == {2, 3, 4, 5}
    assert all(40 <= count <= 80 for count in offsets.values())


def test_prompts_of_an_image_do_not_depend_on_the_sample(settings):
    sampled = load_benchmark(replace(settings, limit=3)).absent_prompts
    assert 0 < len(sampled) < 6
    assert sampled.items() <= load_benchmark(settings).absent_prompts.items()


def test_crowds_and_filtered_or_skipped_objects_are_not_absent(tmp_path):
    annotations = [
        (0, "cat", BOX),
        (0, "cup", [1, 1, 2, 2]),
        (0, "dog", BOX, {"iscrowd": 1}),
        (0, "fork", [5, 5, -1, 4]),
    ]
    path = write_coco(tmp_path, ["0.jpg", "1.jpg"], annotations + [(1, name, BOX) for name in NAMES])
    settings = DataSettings(str(path), absent=9, min_size=0.01, max_skipped=1)
    assert load_benchmark(settings).absent_prompts == {"0.jpg": ["hat", "pen"]}
    assert load_benchmark(replace(settings, entities="cat,pen")).absent_prompts == {"0.jpg": ["pen"]}


def test_word_that_denotes_a_present_object_is_not_absent(tmp_path):
    for home, (entity, words) in enumerate([("Chair", ["seat"]), ("Stool", ["seat"]), ("Mug", ["cup"])]):
        write_home(tmp_path, home, [create_object(entity, [create_view(home, (5, 5, 50, 50))], words)])
    prompts = load_benchmark(DataSettings(str(tmp_path), prompt="lexical", absent=5)).absent_prompts
    assert prompts[f"S4R/0/{get_frame_path(0)}"] == ["cup"]
    assert prompts[f"S4R/2/{get_frame_path(2)}"] == ["seat"]


def test_data_that_is_not_exhaustive_is_refused(settings, tmp_path):
    with pytest.raises(WmirError, match="free phrases"):
        load_benchmark(write_table(tmp_path / "table", [("a.jpg", "the mug", 1, 1, 9, 9)], absent=1))
    coco = json.loads((tmp_path / "coco.json").read_text())
    coco["images"][0]["neg_category_ids"] = [3]
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    with pytest.raises(WmirError, match="LVIS"):
        load_benchmark(settings)
