"""A plain call that its client stops cancels its task. Nothing else that ends a call does."""

import asyncio
import time
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Annotated
from unittest.mock import patch

import pytest
from mcp import Client
from mcp.server import MCPServer
from mcp.shared.memory import create_client_server_memory_streams

from durabridge import Ask, Host, State, StaticTokens
from durabridge.contract import Query
from durabridge.server.loopback import LOCAL
from durabridge_mcp import DurableTasks
from tests.clients import filling_in, mcp_client
from tests.mcp.raw import LEGACY, MODERN, Raw, id_in, tasks_of, text_of
from tests.shop import add_tasks
from tests.support import ANN, TOKENS, Gate, eventually


@pytest.fixture
def shop(make_app, serve, gate):
    async def shop(**options):
        app = add_tasks(make_app(**{"auth": StaticTokens(TOKENS), "cancel_wait_seconds": 0} | options), gate)

        @app.task
        async def greet_slowly(ctx):
            await ctx.ask("name", "Your name?")
            await ctx.step("hold", gate)

        return await serve(app)

    return shop


async def give_up(calling, once):
    calling = asyncio.ensure_future(calling)
    await once
    calling.cancel()
    await asyncio.wait([calling])


async def goes_on(site, gate):
    """A cancel that was stored would end the task as canceled, though its step returns."""
    await eventually(lambda: not site.open_streams())
    gate.open()
    for task in await tasks_of(site):
        assert await eventually(partial(ending, site, task.key)) == State.COMPLETED


async def ending(site, key):
    """Also of a gateway that is closed, and so no longer waits."""
    state = (await site.get(key)).status.state
    return state.is_terminal and state


async def is_cancelled(site):
    [task] = await eventually(lambda: tasks_of(site))
    await site.reaches(task.key, State.CANCELED)


async def stop(client, id=1):
    assert (await client.send("notifications/cancelled", {"requestId": id}, None)).status_code == 202


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_stop_cancels_the_task_also_after_a_question(shop, gate, mode):
    site = await shop()
    async with mcp_client(site.url, extensions=[], mode=mode, elicitation_callback=filling_in({"value": ""})) as client:
        await give_up(client.call_tool("greet_slowly"), gate.reached.wait())
        await is_cancelled(site)


@pytest.mark.parametrize("version", [MODERN, LEGACY])
async def test_giving_up_on_a_call_with_a_key_or_on_a_wait_cancels_nothing(shop, gate, http, version):
    site = await shop()
    client = Raw(http, site.url, version, session="one" if version == LEGACY else "")
    await give_up(client.call("slow", {"idempotency_key": "once"}, id=1), gate.reached.wait())
    await stop(client, id=1)
    await eventually(lambda: not site.open_streams())
    [task] = await tasks_of(site)
    waiting = client.call("wait_for_durable_task", {"task_id": task.key}, id=2)
    await give_up(waiting, eventually(site.open_streams))
    await stop(client, id=2)
    await goes_on(site, gate)


async def test_a_notification_works_on_any_replica_and_only_from_the_session_that_called(shop, replica, gate, http):
    site = await shop()
    ann = await Raw(http, site.url, LEGACY).initialize()
    elsewhere = replace(ann, url=(await replica(site)).url)
    calls = [asyncio.create_task(ann.call("slow", id=1))]
    await gate.reached.wait()
    [spared] = await tasks_of(site)
    for other in (
        replace(elsewhere, token="bob-token"),
        replace(elsewhere, session=""),
        await replace(ann).initialize(),
    ):
        await stop(other)
    gate.reached.clear()
    calls.append(asyncio.create_task(ann.call("slow", id=2)))
    await gate.reached.wait()
    await stop(elsewhere, id=2)
    assert text_of(await calls[1]) == "The task was canceled."
    gate.open()
    assert text_of(await calls[0]) == await site.result(spared.key)


async def test_a_late_notification_spares_a_task_whose_id_the_client_has(shop, gate, http, clock):
    site = await shop()
    clock.time = time.time()
    client = await Raw(http, site.url, LEGACY).initialize()
    asked = id_in(await client.call("greet_slowly", id=1))
    await site.answer(asked, "name", "Ann")
    await gate.reached.wait()
    await stop(client, id=1)
    client.query = "?wait=0"
    id_in(await client.call("slow", id=2))
    await stop(client, id=2)
    await goes_on(site, gate)


@pytest.mark.parametrize("version", [MODERN, LEGACY])
async def test_a_stop_during_admission_is_not_lost(shop, http, version):
    admitting = Gate()

    class Slow(Host):
        async def admit(self, identity, request):
            await admitting()
            return await super().admit(identity, request)

    site = await shop(host=Slow, cancel_wait_seconds=30)
    client = Raw(http, site.url, version, session="one" if version == LEGACY else "")
    calling = asyncio.create_task(client.call("slow"))
    await admitting.reached.wait()
    await (stop(client) if version == LEGACY else give_up(calling, asyncio.sleep(0)))
    await http.get(f"{site.url}/healthz")  # by now the server has seen that
    admitting.open()
    await is_cancelled(site)
    await asyncio.wait([calling])


async def test_before_2026_a_lost_connection_is_no_stop(shop, gate, http):
    site = await shop()
    await give_up((await Raw(http, site.url, LEGACY).initialize()).call("slow"), gate.reached.wait())
    await goes_on(site, gate)


async def test_credentials_that_lapse_end_the_call_and_not_the_task(shop, gate, http):
    async def authenticate(credentials, audience):
        return None if gate.reached.is_set() else ANN

    site = await shop(auth=authenticate)
    assert "Hello" not in (await Raw(http, site.url).send("tools/call", {"name": "slow"})).text
    await goes_on(site, gate)


async def test_a_call_gives_its_tasks_id_before_its_token_expires(shop, gate, http):
    async def authenticate(credentials, audience):
        return replace(ANN, expires_at=time.time() + 3600)

    site = await shop(auth=authenticate)
    with patch("durabridge.server.doorkeeper.EXPIRY_MARGIN_SECONDS", 3600):
        result = await Raw(http, site.url, LEGACY).call("slow")
    assert [id_in(result)] == [task.key for task in await tasks_of(site)]
    await goes_on(site, gate)


@pytest.mark.parametrize("nothing", [None, "", "null", "None", "undefined"])
async def test_a_model_that_means_no_key_gets_a_new_task_each_time(shop, http, nothing):
    client = Raw(http, (await shop()).url)
    results = [await client.call("echo", {"text": it, "idempotency_key": nothing}) for it in "ab"]
    assert list(map(text_of, results)) == ["a", "b"]


async def test_a_server_that_stops_gives_each_call_something_to_carry_on_from(shop, gate, http):
    site = await shop()

    @site.app.task
    async def book(ctx, nights: Annotated[int, Ask("How many nights?")]): ...

    modern, legacy = Raw(http, site.url), await Raw(http, site.url, LEGACY, {"elicitation": {}}).initialize()
    key = await site.start("slow")
    calls = asyncio.gather(
        modern.call("slow"), legacy.call("slow"), legacy.call("book", id=2), legacy.ask("tasks/result", {"taskId": key})
    )
    await eventually(lambda: site.open_streams() == 4)
    site.gateway.close()
    *plain, form, result = await calls
    assert {key, *map(id_in, plain)} == {task.key for task in await tasks_of(site)}
    assert [it["data"]["retryable"] for it in (form, result)] == [True, True]
    await goes_on(site, gate)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_on_one_connection_a_notification_stops_and_its_end_does_not(app, gate, launch, mode):
    """As on stdio."""
    site = await launch(add_tasks(app, gate))
    site.identity = LOCAL
    server = MCPServer("own", extensions=[DurableTasks(app)])._lowlevel_server  # noqa: SLF001  # the SDK's only way  # the SDK's only way

    async def tasks():
        return (await site.gateway.list(LOCAL, Query())).items

    async with create_client_server_memory_streams() as (near, far):
        serving = asyncio.create_task(server.run(*far, server.create_initialization_options()))
        async with Client(nullcontext(near), mode=mode) as client:
            await give_up(client.call_tool("slow"), gate.reached.wait())
            await site.reaches((await tasks())[0].key, State.CANCELED)
            gate.reached.clear()
            calling = asyncio.create_task(client.call_tool("slow"))
            await gate.reached.wait()
            await near[1].aclose()
            await serving
            await asyncio.gather(calling, return_exceptions=True)
    gate.open()
    await site.reaches((await tasks())[0].key, State.COMPLETED)


async def test_calls_that_use_one_id_twice_share_no_conversation(shop, http):
    site = await shop()
    client = Raw(http, site.url, LEGACY, session="one")
    assert [text_of(await client.call("echo", {"text": it}, id=1)) for it in "abc"] == ["a", "b", "c"]
    assert len({task.conversation_id for task in await tasks_of(site)}) == 3
