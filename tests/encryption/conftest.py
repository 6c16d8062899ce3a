import pytest

from tests.operate.conftest import Operator, one_command_tree  # noqa: F401


@pytest.fixture
def store_url(sqlite_url):
    """The wrapper is the same round every store."""
    return sqlite_url


@pytest.fixture
def operator(store_url):
    return Operator(store_url)
