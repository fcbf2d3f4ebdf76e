import numpy as np
import pytest
import torch

from wmir.data.stream import TrainingStream
from wmir.data.training_set import Stage
from wmir.engine.schedule import Schedule
from wmir.errors import WmirError
from wmir.settings import DataSettings, FitSettings
from wmir.tasks.grounding.task import GroundingTask
from wmir.tasks.training_data import load_training_data


def create_stream(homes, batch_size=1, seed=0, flip=False, **fit_options):
    fit_settings = FitSettings(flip=flip, **fit_options)
    training_data = load_training_data(GroundingTask(), DataSettings(root=str(homes)), fit_settings, None)
    return TrainingStream(training_data.training_set, lambda image: torch.tensor(np.array(image)), batch_size, seed)


def test_each_epoch_is_a_new_permutation_of_training_images(homes):
    stream = create_stream(homes, batch_size=5)
    checksums = [pixels.sum().item() for index in range(5) for pixels in stream.load_batch(index).pixels]
    assert len(set(checksums[:12])) == 12
    assert set(checksums[:12]) == set(checksums[12:24])
    assert checksums[:12] != checksums[12:24]
    assert (
        create_stream(homes, batch_size=5).load_batch(3).targets
        == stream.load_batch(3).targets
        != create_stream(homes, 5, seed=1).load_batch(3).targets
    )


def test_query_targets_are_complete_and_sorted_left_to_right(homes):
    chairs = [
        targets_by_prompt["Chair"] for targets_by_prompt in create_stream(homes, 24, flip=True).load_batch(0).targets
    ]
    assert {len(targets) for targets in chairs} == {1, 2, 3}
    assert all(
        [target.box[0] for target in targets] == sorted(target.box[0] for target in targets) for targets in chairs
    )


def test_stream_mixes_prompt_templates(homes):
    def collect_phrases(**fit_options):
        return {
            phrase
            for targets_by_prompt in create_stream(homes, 60, **fit_options).load_batch(0).targets
            for phrase in targets_by_prompt
        }

    assert collect_phrases() == {"Chair", "Dining Table", "Mug"}
    assert collect_phrases(prompts="entity,parent,lexical") >= {"Mug", "Mug on the Dining Table", "cup"}


def test_empty_validation_split_raises_with_hint(homes):
    with pytest.raises(WmirError, match=r"--data\.split all"):
        load_training_data(GroundingTask(), DataSettings(root=str(homes / "S4R/0")), FitSettings(), None)


def test_schedule_computes_steps_segments_and_rate_factors():
    schedule = Schedule(
        FitSettings(batch_size=2, accumulate=3, warmup=0.2), [Stage(range(57), epochs=2)], process_count=2
    )
    assert schedule.step_count == 10
    assert [step for step in range(1, 11) if schedule.is_validation_step(step)] == [5, 10]
    segments = [*schedule.list_segments(4, 0), *schedule.list_segments(4, 1)]
    assert sorted(index for segment in segments for index in segment) == list(range(24, 60))
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    cosine, expected = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8), [0.5, 1]
    for _ in range(8):
        expected += cosine.get_last_lr()
        optimizer.step()
        cosine.step()
    assert [schedule.compute_rate_factor(completed_steps) for completed_steps in range(10)] == pytest.approx(expected)
