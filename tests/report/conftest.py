import zlib

import pytest

from tests.support.homes import write_synthetic_homes
from tests.support.runs import WRONG_BOX, match_only, run_scripted_evaluation


def select_mixed_boxes(image, prompt, targets):
    """Return, by a hash of the query: the targets, a third of one, a wrong box, no box or a shortened box."""
    x1, y1, x2, y2 = targets[0]
    candidates = [targets, [(x1, y1, x1 + (x2 - x1) / 3, y2)], [WRONG_BOX], [], [(x1, y1, x2, y2 - 0.2)]]
    return candidates[zlib.crc32(f"{image}{prompt}".encode()) % 5]


@pytest.fixture(scope="session")
def synthetic_dataset(tmp_path_factory):
    return write_synthetic_homes(tmp_path_factory.mktemp("synthetic_dataset"), homes=8, frames=3)


@pytest.fixture(scope="session")
def runs(synthetic_dataset, tmp_path_factory):
    """Finished runs that tests must not modify."""
    runs_directory = tmp_path_factory.mktemp("runs")
    scripts = {
        "mixed": select_mixed_boxes,
        "before": match_only("Chair", "Dining Table"),
        "after": match_only("Chair", "Mug"),
    }
    return {
        name: run_scripted_evaluation(synthetic_dataset, runs_directory / name, script)
        for name, script in scripts.items()
    }


@pytest.fixture(autouse=True)
def _change_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
