import pytest

from tests.remote.stock import Scripted, Stock
from tests.support import served


@pytest.fixture
def store_url(sqlite_url):
    return sqlite_url


@pytest.fixture
def clock():
    """The real one, since the other agent works in real time."""


@pytest.fixture
async def stock(stack):
    return await Stock().start(stack)


@pytest.fixture
async def scripted(stack):
    agent = Scripted()
    agent.url = await stack.enter_async_context(served(agent, lifespan="off"))
    return agent
