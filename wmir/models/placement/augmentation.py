"""Random changes to a training batch that leave its outcomes and captions valid."""

import torch

from wmir.models.placement.inputs import PlacementBatch, ViewBatch

SIDE_WORDS = ("left", "right", "右", "左")  # a caption with one of them is wrong for a mirrored view

_MAX_GAIN = 0.2
_MAX_SHIFT = 4  # pixels


def augment_batch(batch: PlacementBatch, may_mirror: bool) -> PlacementBatch:
    """Vary each view's colour balance, shift all views together, and mirror half of the batches.

    It draws from torch's global generator.
    """
    shifts = torch.randint(-_MAX_SHIFT, _MAX_SHIFT + 1, (2,))
    is_mirrored = may_mirror and bool(torch.rand(()) < 0.5)

    def move_pixels(pixels: torch.Tensor) -> torch.Tensor:
        pixels = pixels.movedim(1, 3).roll(shifts.tolist(), (2, 1))
        return (pixels.flip(2) if is_mirrored else pixels).movedim(3, 1)

    destinations, objects = (
        ViewBatch(*map(move_pixels, _vary_colour(views))) for views in (batch.destinations, batch.objects)
    )
    obstacles = batch.obstacles
    if obstacles is not None:
        obstacles = obstacles.clone()
        obstacles[..., :2] += shifts.to(obstacles) / objects.colour.shape[3]
        if is_mirrored:
            obstacles[..., 0] = 1 - obstacles[..., 0]
    return PlacementBatch(destinations, objects, batch.scene_indices, obstacles)


def _vary_colour(views: ViewBatch) -> ViewBatch:
    changes = views.colour.new_empty((len(views.colour), 3, 1, 1)).uniform_(-_MAX_GAIN, _MAX_GAIN)
    return views._replace(colour=torch.addcmul(changes, views.colour, 1 + changes))
