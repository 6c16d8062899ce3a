"""What `/readyz` asks of the store, and what it tells a stranger."""

import asyncio
from types import SimpleNamespace

import pytest
from starlette.applications import Starlette

from durabridge import Unavailable
from durabridge.gateway import Gateway
from durabridge.server.health import Probes
from tests.clients import http_client
from tests.support import Outage, eventually, served


@pytest.fixture
def store_url(sqlite_url):
    return sqlite_url


async def test_a_probe_does_not_learn_why_the_store_is_not_ready(app, serve):
    async def fail():
        raise Unavailable("The disk of /srv/private is full.")

    site = await serve(app, worker=False)
    site.store.admin.check_ready = fail
    async with http_client(None) as http:
        reply = await http.get(f"{site.url}/readyz")
    assert (reply.status_code, reply.text) == (503, "The task store is unavailable.")


async def test_probes_that_overlap_share_one_check(app, launch, gate):
    checks, arrived = [], []

    async def check():
        checks.append(1)
        await gate()

    async def counting(scope, receive, send):
        arrived.append(1)
        await probes(scope, receive, send)

    caller = await launch(app, worker=False)
    caller.store.admin.check_ready = check
    probes = Starlette(routes=Probes(caller.gateway).routes)
    async with served(counting, lifespan="off") as url, http_client(None) as http:
        replies = asyncio.gather(*(http.get(f"{url}/readyz") for _ in range(5)))
        await eventually(lambda: len(arrived) == 5)
        gate.open()
        assert {it.status_code for it in await replies} == {200}
    assert len(checks) == 1


async def test_a_supervisor_with_no_check_is_ready_while_it_can_look_a_task_up():
    async def get(key):
        return None

    supervisor = SimpleNamespace(get=get)
    gateway = Gateway(SimpleNamespace(supervisor=supervisor))
    assert await gateway.why_not_ready() is None
    Outage(supervisor, ["get"])
    assert await gateway.why_not_ready() == "The task store is unavailable."


async def test_a_server_with_no_worker_logs_an_outage_once(app, launch, caplog):
    caller = await launch(app, worker=False)
    Outage(caller.store, ("get",))
    for _ in range(2):
        with pytest.raises(Unavailable):
            await caller.get("aa-any")
    assert caplog.text.count("The store is failing") == 1
