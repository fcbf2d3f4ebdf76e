"""A dataset that cannot be learned from the phrases alone: their boxes are permuted between images."""

from tests.support.homes import create_object, create_view, write_home

_POSITIONS = [(5, 5), (55, 5), (5, 55), (55, 55)]


def write_permuted_homes(root, homes=4):
    """One frame per home, with a mug, a desk and two chairs."""
    for home in range(homes):
        positions = _POSITIONS[home % 4 :] + _POSITIONS[: home % 4]
        boxes = [(x, y, x + 34, y + 34) for x, y in positions]
        names = ["Mug", "Desk", "Chair", "Chair"]
        write_home(
            root, home, [create_object(name, [create_view(home, box)]) for name, box in zip(names, boxes, strict=True)]
        )
    return root
