import pytest


@pytest.fixture
def store_url(sqlite_url):
    """A bridge cannot tell the stores apart."""
    return sqlite_url
