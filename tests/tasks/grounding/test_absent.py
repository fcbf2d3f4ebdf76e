import numpy as np
import pytest

from tests.support.homes import create_object, create_view, get_frame_path, write_home
from wmir.errors import WmirError
from wmir.settings import DataSettings, FitSettings
from wmir.tasks.grounding.training_set import load_grounding_training_set

LARGE_BOX, TINY_BOX = (10, 10, 60, 60), (70, 70, 72, 72)


@pytest.fixture
def homes(tmp_path):
    """Home 0 has a stool and a tiny mug. Home 1 has a chair, a desk and a large mug on it."""
    stool = create_object("Stool", [create_view(0, LARGE_BOX)], ["stool", "seat"])
    write_home(tmp_path, 0, [stool, create_object("Mug", [create_view(0, TINY_BOX)], ["cup"])])
    desk = create_object(
        "Desk", [create_view(1, LARGE_BOX)], ["desk"], [create_object("Mug", [create_view(1, LARGE_BOX)], ["cup"])]
    )
    write_home(tmp_path, 1, [create_object("Chair", [create_view(1, LARGE_BOX)], ["seat"]), desk])
    return tmp_path


def create_sampler(root, prompt_count, prompts=None):
    data = DataSettings(root=str(root), split="all", min_size=0.01)
    return load_grounding_training_set(data, FitSettings(absent=prompt_count, prompts=prompts), "none").absent_sampler


def test_sampler_excludes_prompts_of_filtered_objects(homes):
    sampler = create_sampler(homes, 99, "entity,parent,lexical")
    prompts = sampler.draw_prompts(f"S4R/0/{get_frame_path(0)}", np.random.default_rng(0))
    assert sorted(prompts) == ["Chair", "Desk", "Mug on the Desk", "desk"]


def test_sampler_draws_requested_prompt_count(homes):
    sampler = create_sampler(homes, 1)
    draws = {
        tuple(sampler.draw_prompts(f"S4R/0/{get_frame_path(0)}", np.random.default_rng(seed))) for seed in range(20)
    }
    assert draws == {("Chair",), ("Desk",)}


def test_sampler_draws_nothing_for_image_with_every_entity_type(homes):
    assert create_sampler(homes / "S4R/1", 2).draw_prompts(get_frame_path(1), np.random.default_rng(0)) == []


def test_sampler_rejects_free_phrases(homes):
    (homes / "table.csv").write_text(f"image,phrase,x1,y1,x2,y2\nS4R/0/{get_frame_path(0)},the left one,1,1,50,50\n")
    data = DataSettings(root=str(homes / "table.csv"), split="all", box_format="xyxy_pixels")
    with pytest.raises(WmirError, match="free phrases"):
        load_grounding_training_set(data, FitSettings(absent=1), "none")
