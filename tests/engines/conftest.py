import sys

import pytest

from durabridge import App, Settings
from tests.processes import Processes


@pytest.fixture(scope="session")
def temporal_address(tmp_path_factory):
    from tests.engines.temporals import temporal_server

    with temporal_server(tmp_path_factory.mktemp("temporal")) as address:
        yield address


@pytest.fixture
def store_url(sqlite_url):
    return sqlite_url


@pytest.fixture
def app(store_url):
    """On the real clock, which is the one that the engines keep."""
    return App("test", store=store_url, settings=Settings(poll_seconds=0.01, shutdown_seconds=0))


@pytest.fixture
async def programs(tmp_path):
    """Runs Python programs, such as an engine's workers."""
    (tmp_path / "programs").mkdir()
    async with Processes(tmp_path / "programs") as programs:
        programs.command = [sys.executable]
        yield programs
