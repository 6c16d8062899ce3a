import pytest


@pytest.fixture
def store_url(request):
    """A bridge cannot tell the stores apart, so this is SQLite unless a test names another."""
    return request.getfixturevalue(f"{getattr(request, 'param', 'sqlite')}_url")


@pytest.fixture
def replica(make_app, serve):
    """Another server with the same store and the same tasks."""

    async def replica(site):
        twin = make_app(auth=site.app.auth, **site.app.settings.model_dump(include={"cancel_wait_seconds"}))
        twin.registry = site.app.registry
        return await serve(twin, worker=False)

    return replica
