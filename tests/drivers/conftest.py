import pytest


@pytest.fixture
def store_url(sqlite_url):
    return sqlite_url
