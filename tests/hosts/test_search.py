"""A supervisor that knows nothing of titles or children."""

from functools import partial

from durabridge import Admission, HostApp, StaticTokens
from durabridge_conformance.jobs import ASK, ECHO
from examples.own_host import app as example
from examples.own_host import host
from tests.support import ANN, TOKENS, served


async def test_its_tasks_are_found_by_name_and_id(tmp_path, stack, http):
    jobs = partial(host.open_host, tmp_path / "jobs.db", example.SPECS, example.work)
    app = HostApp("own", jobs, auth=StaticTokens(TOKENS), bridges=["control"])
    gateway = (await stack.enter_async_context(app.running())).site.gateway
    url = await stack.enter_async_context(served(app.asgi(), lifespan="off"))
    key = (await gateway.start(ANN, Admission(ECHO, {"text": "hi"}))).key
    await gateway.start(ANN, Admission(ASK, {}))
    for search in ECHO.upper(), key[-8:]:
        [found] = (await http.get(f"{url}/tasks", params={"search": search})).json()["tasks"]
        assert (found["taskId"], found["title"], found["wakesAt"]) == (key, "", None)
    assert (await http.get(f"{url}/tasks/{key}/children")).json() == {"tasks": [], "total": 0}
