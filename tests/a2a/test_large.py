"""Numbers, files and large messages: the same on every binding, and never converted on the event loop."""

import asyncio
import json
import random
import threading
from contextlib import aclosing
from typing import Any

import pytest
from a2a import types as a2a
from a2a.utils import errors
from google.protobuf import json_format

from durabridge import Context, StaticTokens
from durabridge_a2a import A2ABridge, inserts
from durabridge_a2a.server import aside, handler
from tests.a2a.ways import EVERY_WAY, JSON_WAYS, ping_often, sending
from tests.clients import a2a_client, a2a_rpc, message, reply_of, request, send, sse_frames
from tests.support import TOKENS, ThreadGate, eventually

FILE = random.Random(0).randbytes(2 * inserts.PIECE_BYTES + 1)
LINK = "https://files.example/far.pdf?a=1"
ROWS = [{"n": n} for n in range(1200)]


@pytest.fixture
async def site(make_app, serve):
    app = make_app(auth=StaticTokens(TOKENS), bridges=[A2ABridge(grpc_port=0)])

    @app.task
    async def mirror(ctx: Context, value: Any):
        return value

    @app.task
    async def literal(ctx: Context, text: str):
        return json.loads(text)

    @app.task
    async def export(ctx: Context) -> str:
        await ctx.attach("all.bin", FILE)
        await ctx.attach("far.pdf", url=LINK, media_type="application/pdf")
        return "é" * 40_000

    @app.task
    async def ask(ctx: Context):
        return await ctx.ask("rows", "Which rows?", list[dict])

    return ping_often(await serve(app))


async def test_whole_numbers_stay_whole_in_json(site, http):
    for way in JSON_WAYS:
        for stream in (False, True):
            response = await http.post(
                **sending(site.url, way, '{"a": [3, 2.5, "4.0"], "b": {}}', "literal", stream=stream)
            )
            assert '{"a":[3,2.5,"4.0"],"b":{}}' in response.text
            response = await http.post(**sending(site.url, way, "3", "literal", stream=stream))
            documents = [it.get("data") for it in sse_frames(response.text)] if stream else response.json()
            assert ('"data": 3}' if way["version"] == "1.0" else '{"value": 3}') in json.dumps(documents)
    sent = message({"value": 1}, metadata={"attempt": 2})
    key = (await a2a_rpc(http, site.url, "SendMessage", {"message": sent})).json()["result"]["task"]["id"]
    assert '"metadata":{"attempt":2}' in (await a2a_rpc(http, site.url, "GetTask", {"id": key})).text


@EVERY_WAY
async def test_a_large_file_a_link_and_a_long_text_arrive_whole(site, way):
    async with a2a_client(site.url, **way) as client, a2a_client(site.url, streaming=True, **way) as streaming:
        task = await send(client, "go", skill="export")
        events = [it async for it in streaming.send_message(request("go", skill="export"))]
        streamed = [
            it for event in events for it in (*event.task.artifacts, event.artifact_update.artifact) if it.parts
        ]
        for artifacts in (task.artifacts, (await client.get_task(a2a.GetTaskRequest(id=task.id))).artifacts, streamed):
            file, link, reply = (it.parts[0] for it in artifacts)
            assert (file.raw, reply.text) == (FILE, "é" * 40_000)
            assert link == a2a.Part(url=LINK, filename="far.pdf", media_type="application/pdf")


async def test_a_file_is_sent_while_it_is_still_being_read(site, http, gate):
    await site.result(key := await site.start("export"))
    read_file = site.gateway.read_file

    async def slowly(*arguments):
        async with aclosing(read_file(*arguments)) as pieces:
            data = b"".join([piece async for piece in pieces])
        yield data[:-10]
        await gate()
        yield data[-10:]

    site.gateway.read_file = slowly
    received = b""
    async with http.stream("GET", f"{site.url}/a2a/tasks/{key}?A2A-Version=1.0") as response:
        async for piece in response.aiter_bytes():
            received += piece
            if len(received) > inserts.PIECE_BYTES:
                gate.open()
    assert json_format.Parse(received, a2a.Task()).artifacts[0].parts[0].raw == FILE


@EVERY_WAY
async def test_large_data_is_converted_off_the_loop(site, way, monkeypatch):
    """The client is in a thread of its own, so whatever the loop's thread converts is the server's doing."""
    on_the_loop = []

    def counted(convert):
        def count(*arguments):
            if threading.current_thread() is threading.main_thread():
                on_the_loop.append(convert)
            return convert(*arguments)

        return count

    for kind, name in (
        (json_format._Parser, "_ConvertValueMessage"),  # noqa: SLF001  # protobuf has no public seam  # protobuf has no public seam
        (json_format._Printer, "_ValueMessageToJsonObject"),  # noqa: SLF001
    ):
        monkeypatch.setattr(kind, name, counted(getattr(kind, name)))

    async def call():
        async with a2a_client(site.url, **way) as client, a2a_client(site.url, streaming=True, **way) as streaming:
            task = await send(client, "go", skill="ask")
            events = [it async for it in streaming.send_message(request({"value": ROWS}, taskId=task.id))]
            assert any(it.task.artifacts or it.artifact_update.artifact.parts for it in events)
            return reply_of(await client.get_task(a2a.GetTaskRequest(id=task.id)))

    assert await asyncio.to_thread(asyncio.run, call()) == ROWS
    assert len(on_the_loop) < 200
    await eventually(lambda: not site.open_streams())


async def test_a_message_may_not_have_endless_parts(site, monkeypatch):
    monkeypatch.setattr("durabridge_a2a.records.MAX_PARTS", 3)
    async with a2a_client(site.url) as client:
        with pytest.raises(errors.InvalidParamsError, match="3 parts at most"):
            await send(client, *"abcd")


async def test_empty_and_nested_data_comes_back_as_it_went(site):
    value = {"a": {}, "b": [], "c": None, "d": [{}, [], None, True, {"e": ""}]}
    for binding in ("JSONRPC", "GRPC"):
        async with a2a_client(site.url, binding=binding) as client:
            assert [reply_of(await send(client, {"value": it})) for it in (value, {})] == [value, {}]


async def test_a_page_of_large_tasks_ends_early_and_the_next_goes_on(site, monkeypatch):
    monkeypatch.setattr(handler, "TASKS_AT_ONCE", 2)
    monkeypatch.setattr(handler, "PAGE_WEIGHT", 6000)
    keys = [await site.start("mirror", value=ROWS) for _ in range(5)]
    for key in keys:
        await site.result(key)
    async with a2a_client(site.url) as client:
        first = await client.list_tasks(a2a.ListTasksRequest())
        second = await client.list_tasks(a2a.ListTasksRequest(page_token=first.next_page_token))
    assert (len(first.tasks), first.total_size, second.next_page_token) == (4, 5, "")
    assert sorted(task.id for task in (*first.tasks, *second.tasks)) == sorted(keys)


async def test_work_aside_holds_up_only_its_owner_and_is_cleaned_up_after_a_cancel():
    gate, ended = ThreadGate(), []

    async def work(name, blocking=lambda: None):
        try:
            await aside.step_aside()
            blocking()
            await aside.step_back()
            await asyncio.sleep(0)
            return name
        finally:
            ended.append(name)

    async def as_owner(owner, coroutine):
        return await aside.movable(coroutine, owner)

    running = asyncio.create_task(as_owner("ann", work("running", gate)))
    await eventually(gate.reached.is_set)
    queued = asyncio.create_task(as_owner("ann", work("queued")))
    assert await as_owner("bob", work("other")) == "other"
    running.cancel()
    queued.cancel()
    await asyncio.wait([running, queued])
    assert ended == ["other", "queued"]
    gate.opened.set()
    await eventually(lambda: ended[-1] == "running")
