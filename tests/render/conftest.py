from pathlib import Path

import pytest

from wmir.settings import FURNITURE_DIRECTORY
lazy from wmir.render.generator import HomeGenerator


@pytest.fixture(scope="session")
def library_directory():
    if not Path(FURNITURE_DIRECTORY).is_dir():
        pytest.skip("the Debian packages in docs/render.md are not installed")
    return Path(FURNITURE_DIRECTORY)


@pytest.fixture(scope="session")
def generator(library_directory):
    return HomeGenerator(library_directory)
