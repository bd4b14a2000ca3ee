import tempfile
from pathlib import Path

import pytest

DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_configure(config):
    """Keeps plans out of the user's cache, during collection and in child processes too."""
    folder, environment = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
    environment.setenv("RETICENT_CACHE", folder.name)
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(environment.undo)


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which is not part of the project."""
    if not DATA.is_dir():
        pytest.skip(f"the public data sets are not at {DATA}")
    return DATA
