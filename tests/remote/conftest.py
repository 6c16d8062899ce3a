import pytest

from tests.remote.stock import Stock


@pytest.fixture
def store_url(sqlite_url):
    return sqlite_url


@pytest.fixture
def clock():
    """The real one, since the other agent works in real time."""


@pytest.fixture
async def stock(stack):
    return await Stock().start(stack)
