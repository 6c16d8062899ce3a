import asyncio
import base64
import json
import time
from functools import partial
from typing import Annotated

import pytest
from a2a import types as a2a
from mcp import MCPError
from mcp_types import ElicitResult

from durabridge import Admission, Ask, Hints, State
from durabridge.contract import Query
from durabridge_mcp import wire
from durabridge_mcp.client import Tasks
from tests.clients import (
    a2a_client,
    accept,
    get_task,
    http_client,
    mcp_client,
    mcp_rpc,
    reply_of,
    send,
    sse_frames,
    start_tool,
    update_task,
)
from tests.support import ANN, BOB, Outage, eventually


async def test_each_task_is_a_tool(site):
    async with mcp_client(site.url) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert wire.EXTENSION in client.server_capabilities.extensions
    assert tools["echo"].description == "Say it back."
    assert tools["order"].input_schema["required"] == ["count"]
    assert tools["order"].output_schema["anyOf"][0]["required"] == ["count", "price"]


async def test_a_call_gives_text_data_and_files(site):
    async with mcp_client(site.url) as client:
        assert [it.text for it in (await client.call_tool("echo", {"text": "hi ☃"})).content] == ["hi ☃"]
        result = await client.call_tool("order", {"count": 2**60 + 1})
        [file] = (await client.read_resource(result.content[1].uri)).contents
    assert result.structured_content == json.loads(result.content[0].text) == {"count": 2**60 + 1, "price": 1.5}
    assert base64.b64decode(file.blob) == b"\xff\x00"


async def test_questions_reach_the_elicitation_callback(site):
    asked = []

    async def elicit(context, params):
        asked.append((params.message, params.requested_schema["properties"]["value"]["type"]))
        return ElicitResult(action="accept", content={"value": "Ann" if len(asked) == 1 else 30})

    async with mcp_client(site.url, elicitation_callback=elicit) as client:
        assert (await client.call_tool("interview")).content[0].text == "Ann is 30"
    assert asked == [("Your name?", "string"), ("Your age?", "integer")]


async def test_answers_may_be_partial_and_an_answered_key_is_gone_at_once(site):
    async with mcp_client(site.url) as client:
        key = await start_tool(client, "pack")
        await site.asked(key, "parcel", "rush")
        form = (await get_task(client, key)).input_requests["parcel"]["params"]["requestedSchema"]
        assert form["properties"]["size"]["enum"] == ["small", "large"]
        assert (form["properties"]["weight"]["type"], form["required"]) == ("integer", ["size"])

        await update_task(client, key, rush=accept(value=True, extra=1), unknown={"junk": 1})
        task = await get_task(client, key)
        assert (task.status, list(task.input_requests)) == ("input_required", ["parcel"])
        for bad, cause in ((accept(size="huge"), "one of"), ({"size": "large"}, "elicitation result")):
            with pytest.raises(MCPError, match=cause):
                await update_task(client, key, parcel=bad)
        await update_task(client, key, rush=accept(value=False), parcel=accept(size="large", labels='["a"]'))
        result = await client.extension(Tasks).follow(key)
    assert result.structured_content == [{"size": "large", "weight": None, "labels": ["a"]}, True]


@pytest.mark.parametrize("action", ["decline", "cancel"])
async def test_a_declined_question_is_the_tools_error(site, action):
    async def elicit(context, params):
        return ElicitResult(action=action)

    async with mcp_client(site.url, elicitation_callback=elicit) as client:
        result = await client.call_tool("interview")
    assert (result.is_error, result.content[0].text) == (True, "The client declined to answer: Your name?")


async def test_progress_and_cancel(site):
    async with mcp_client(site.url) as client:
        key = await start_tool(client, "slow")
        await site.until(key, lambda status: status.text)
        task = await get_task(client, key)
        assert (task.status, task.status_message) == ("working", "Thinking")
        for _ in range(2):
            await client.request(wire.CANCEL, wire.TaskParams(task_id=key))
            await site.reaches(key, State.CANCELED)
        assert (await get_task(client, key)).status == "cancelled"


async def test_failures(site):
    async with mcp_client(site.url) as client:
        for how, text in (("public", "Out of stock."), ("reject", "Not my job.")):
            result = await client.call_tool("fail", {"how": how})
            assert (result.is_error, result.content[0].text) == (True, text)
        with pytest.raises(MCPError) as caught:
            await client.call_tool("fail", {"how": "private"})
    assert (caught.value.code, caught.value.message) == (-32603, "Internal error")


async def test_bad_input_is_named_and_nothing_is_stored(site, caplog):
    async with mcp_client(site.url) as client:
        with pytest.raises(MCPError, match="no task named 'nope'"):
            await client.call_tool("nope")
        result = await client.call_tool("order", {"count": "many"})
    assert result.is_error
    assert "count: Input should be a valid integer" in result.content[0].text
    async with http_client() as http:
        for version in ({}, {"MCP-Protocol-Version": "2026-07-28"}):
            broken = await http.post(
                f"{site.url}/mcp", content=b'{"jsonrpc": ', headers={"Content-Type": "application/json", **version}
            )
            assert broken.json()["error"]["code"] == -32700
    assert not (await site.supervisor.list(ANN, Query())).items
    assert "Traceback" not in caplog.text


async def test_task_methods_need_the_extension(site):
    key = await site.start("interview")
    async with http_client() as http:
        for method in ("tasks/get", "tasks/update", "tasks/cancel"):
            response = await mcp_rpc(http, site.url, method, {"taskId": key, "inputResponses": {}}, tasks=False)
            assert response.json()["error"]["code"] == -32021
    await site.asked(key, "name")


@pytest.mark.parametrize("token", ["bob-token", "other-ann-token"])
async def test_a_stranger_gets_the_answer_for_an_unknown_id(site, token):
    key = await site.start("interview")
    before = await site.asked(key, "name")
    async with http_client(token) as http:
        for method in ("tasks/get", "tasks/update", "tasks/cancel"):
            theirs, unknown = [
                await mcp_rpc(http, site.url, method, {"taskId": id, "inputResponses": {"name": accept(value="x")}})
                for id in (key, "unknown")
            ]
            assert (theirs.status_code, theirs.json()) == (unknown.status_code, unknown.json())
            assert theirs.json()["error"]["code"] == -32602
    assert await site.get(key) == before


async def test_a_failing_store_acknowledges_nothing(site):
    async with mcp_client(site.url) as client:
        outage = Outage(site.store)
        with pytest.raises(MCPError, match="Try again"):
            await client.call_tool("echo", {"text": "hi"})
        outage.end()


async def test_one_task_is_served_by_both_protocols(site):
    async with mcp_client(site.url) as over_mcp, a2a_client(site.url) as over_a2a:
        key = await start_tool(over_mcp, "interview")
        await site.asked(key, "name")
        await send(over_a2a, "Ann", taskId=key)
        await update_task(over_mcp, key, age=accept(value=30))
        assert (await over_mcp.extension(Tasks).follow(key)).content[0].text == "Ann is 30"
        assert reply_of(await over_a2a.get_task(a2a.GetTaskRequest(id=key))) == "Ann is 30"


@pytest.mark.parametrize("refusal", [{"action": "decline"}, {"action": "cancel"}, accept(approved=False)])
async def test_an_approval_is_an_elicitation(site, refusal):
    async with mcp_client(site.url) as client:
        key = await start_tool(client, "pay")
        await site.asked(key, "small", "large")
        form = (await get_task(client, key)).input_requests["large"]["params"]
        assert form["message"] == 'Pay 500?\n\n{\n  "amount": 500\n}'
        with pytest.raises(MCPError, match="approved"):
            await update_task(client, key, large=accept())
        await update_task(client, key, small=accept(approved=True), large=refusal)
        assert (await client.extension(Tasks).follow(key)).structured_content == ["paid 5", "ann: "]


async def test_hints_and_an_idempotency_key_are_in_the_listing(site):
    @site.app.task(hints=Hints(title="Look up", read_only=True, open_world=False))
    async def look_up(ctx) -> list[int]:
        return [1]

    async with mcp_client(site.url) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert (await client.call_tool("look_up")).structured_content == [1]
    tool = tools["look_up"]
    assert (tool.title, tool.annotations.read_only_hint, tool.annotations.open_world_hint) == ("Look up", True, False)
    assert (tool.annotations.destructive_hint, tool.output_schema["anyOf"][0]["type"]) == (None, "array")
    assert list(tools["echo"].input_schema["properties"]) == ["text", "idempotency_key"]
    assert "wait_for_durable_task" not in tools


async def test_a_retry_with_a_key_gives_the_same_task(site, http):
    async def call(text, meta=None, **arguments):
        params = {"name": "echo", "arguments": {"text": text, **arguments}, "_meta": meta or {}}
        return (await mcp_rpc(http, site.url, "tools/call", params)).json()["result"]

    first = await call("hi", idempotency_key="once")
    assert (await call("hi", {wire.IDEMPOTENCY_META: "once"}))["taskId"] == first["taskId"]
    assert (await call("hi", idempotency_key=None))["taskId"] != first["taskId"]
    assert "other content" in (await call("bye", idempotency_key="once"))["content"][0]["text"]


@pytest.mark.parametrize("options", [{}, {"extensions": []}, {"extensions": [], "mode": "legacy"}])
async def test_input_before_admission(site, options):
    @site.app.task
    async def book(ctx, city: str, nights: Annotated[int, Ask("How many nights?")]):
        return f"{nights} in {city}"

    async def fill_in(context, params):
        assert not (await site.supervisor.list(ANN, Query())).items
        return ElicitResult(action="accept", content={"nights": 2})

    async def required(client):
        return next(it for it in (await client.list_tools()).tools if it.name == "book").input_schema["required"]

    async with mcp_client(site.url, **options) as client:
        assert await required(client) == ["city", "nights"]
        assert "nights: Field required" in (await client.call_tool("book", {"city": "Oslo"})).content[0].text
    async with mcp_client(site.url, elicitation_callback=fill_in, **options) as client:
        assert await required(client) == ["city"]
        assert (await client.call_tool("book", {"city": "Oslo"})).content[0].text == "2 in Oslo"


@pytest.mark.parametrize("options", [{}, {"extensions": []}, {"extensions": [], "mode": "legacy"}])
async def test_a_large_result_is_a_link_that_only_its_owner_can_read(site, options):
    @site.app.task
    async def big(ctx) -> dict[str, str]:
        await ctx.attach("notes/é.txt", "é")
        return {"text": "☃" * 500_000}

    async with mcp_client(site.url, **options) as client, mcp_client(site.url, "bob-token", **options) as stranger:
        result = await client.call_tool("big")
        preview, link, file = result.content
        assert link.uri in preview.text
        assert link.uri in result.structured_content["durableTask"]["next"]
        assert json.loads((await client.read_resource(link.uri)).contents[0].text) == {"text": "☃" * 500_000}
        assert ((await client.read_resource(file.uri)).contents[0].text, file.size) == ("é", 2)
        with pytest.raises(MCPError, match="Task not found"):
            await stranger.read_resource(file.uri)
        with pytest.raises(MCPError, match="Resource not found"):
            await client.read_resource(link.uri + "1")


async def test_notifications_come_from_any_replica(site, make_app, serve, http):
    twin = make_app(auth=site.app.auth)
    twin.registry = site.app.registry
    other = await serve(twin, worker=False)
    await site.asked(key := await site.start("interview"), "name")
    foreign = (await site.gateway.start(BOB, Admission("echo", {"text": ""}))).key
    params = {"notifications": {"taskIds": [key, foreign, "unknown"]}}
    listen = partial(
        mcp_rpc, http, other.url, "subscriptions/listen", params, accept="application/json, text/event-stream"
    )
    assert (await listen(tasks=False)).json()["error"]["code"] == -32021
    listening = asyncio.create_task(listen())
    await eventually(lambda: key in other.store.hints.watchers.keys())  # noqa: SIM118  # not a dict
    await site.answer(key, "name", "Ann")
    await site.asked(key, "age")
    await site.answer(key, "age", 30)
    ack, first, *_, last, end = [frame["data"] for frame in sse_frames((await listening).text)]
    assert ack["params"]["notifications"] == {"taskIds": [key]}
    assert list(first["params"]["inputRequests"]) == ["name"]
    assert last["params"]["result"]["content"][0]["text"] == "Ann is 30"
    assert end["result"]["resultType"] == "complete"


async def test_a_quiet_task_is_polled_less_often(site, http, clock):
    intervals = []
    for age in (0, 3600):
        clock.time = time.time() - age
        await site.asked(key := await site.start("interview"), "name")
        intervals.append(
            (await mcp_rpc(http, site.url, "tasks/get", {"taskId": key})).json()["result"]["pollIntervalMs"]
        )
    assert intervals[0] < intervals[1] == 5000
