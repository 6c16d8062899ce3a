import pytest


@pytest.fixture
def store_url(request):
    """A bridge cannot tell the stores apart, so this is SQLite unless a test names another."""
    return request.getfixturevalue(f"{getattr(request, 'param', 'sqlite')}_url")
