import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

lazy from tests.support.homes import write_synthetic_homes
lazy from tests.support.stock import save_stock_model
lazy from tests.support.tiny import save_cogvlm, save_detector, save_kosmos2

# Before `datasets` is imported, here or in a subprocess.
_cache = tempfile.TemporaryDirectory(prefix="wmir-tests-")
os.environ["HF_DATASETS_CACHE"] = os.environ["HF_ASSETS_CACHE"] = _cache.name
# When a connection is slow to open, httpcore2 2.19 passes this timeout to epoll, which overflows beyond 24 days.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 10), 86_400))

settings.register_profile("seeded", derandomize=True, deadline=None)
settings.register_profile("fuzz", max_examples=5000, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Reference data that cannot be distributed with the project."""
    if not os.environ.get("WMIR_TEST_DATA"):
        pytest.skip("WMIR_TEST_DATA is not set")
    return Path(os.environ["WMIR_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def tiny_kosmos2(tmp_path_factory):
    return save_kosmos2(tmp_path_factory.mktemp("kosmos2"))


@pytest.fixture(scope="session")
def tiny_cogvlm(tmp_path_factory):
    return save_cogvlm(tmp_path_factory.mktemp("cogvlm"))


@pytest.fixture(scope="session")
def tiny_detector(tmp_path_factory):
    return save_detector(tmp_path_factory.mktemp("detector"))


@pytest.fixture(scope="session")
def tiny_transformers(tmp_path_factory):
    return save_stock_model(tmp_path_factory.mktemp("transformers"))


@pytest.fixture
def homes(tmp_path):
    """Six small homes with three frames each."""
    return write_synthetic_homes(tmp_path / "homes", homes=6, frames=3)
