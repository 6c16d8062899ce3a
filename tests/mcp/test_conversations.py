"""Conversational tools, and files for a tool that takes a message."""

import asyncio
import base64
import hmac
import json
from dataclasses import replace

import pytest
from pydantic import BaseModel

from durabridge import Context, State, StaticTokens, TaskError
from durabridge.contract import FilePart, Message
from durabridge.gateway.checking import to_text
from durabridge_mcp import wire
from tests.clients import a2a_client, accept, mcp_client, reply_of, send
from tests.mcp.raw import LEGACY, Raw, id_in, tasks_of, text_of
from tests.support import TOKENS

META = "durabridge/conversationId"
PNG = base64.b64encode(b"\x89PNG").decode()


class Said(BaseModel):
    texts: list[str]


@pytest.fixture
async def site(make_app, serve, gate):
    app = make_app(auth=StaticTokens(TOKENS), cancel_wait_seconds=0)

    @app.task
    async def look(ctx: Context, message: Message) -> str:
        files = [part for part in message.parts if isinstance(part, FilePart)]
        seen = [[it.filename, it.media_type, it.url or (await ctx.read(it)).hex()] for it in files]
        return json.dumps([message.text, *seen])

    @app.task(conversational=True)
    async def chat(ctx: Context, message: Message) -> Said:
        if message.text == "slow":
            await ctx.step("hold", gate)
        if message.text == "ask":
            await ctx.ask("go", "Go on?")
        if message.text == "fail":
            raise TaskError("No.")
        return Said(texts=[*(it.text for it in await ctx.history() if it.role == "user"), message.text])

    return await serve(app)


def conversation_in(result):
    id = result["_meta"][META]
    assert result["content"][-1] == {
        "type": "text",
        "text": f'To go on with this conversation, pass conversation_id "{id}".',
    }
    return id


@pytest.mark.parametrize("options", [{}, {"extensions": []}, {"extensions": [], "mode": "legacy"}])
async def test_a_result_names_the_conversation_for_the_next_call_and_fits_its_schema(site, options):
    async with mcp_client(site.url, **options) as client:
        tools = {it.name: it.input_schema["properties"] for it in (await client.list_tools()).tools}
        assert ["conversation_id" in tools[name] for name in ("chat", "look")] == [True, False]
        first = await client.call_tool("chat", {"message": "a"})
        id = conversation_in(first.model_dump(by_alias=True, exclude_none=True))
        second = await client.call_tool("chat", {"message": "b", "conversation_id": id})
        assert second.structured_content == {"texts": ["a", "b"]} == json.loads(second.content[0].text)
        fresh = await client.call_tool("chat", {"message": "c", "conversation_id": "null"})
        assert fresh.structured_content == {"texts": ["c"]}
        assert len((await client.call_tool("look", {"message": "d"})).content) == 1


async def test_a_task_of_either_era_names_its_conversation_at_once(site, http):
    legacy = Raw(http, site.url, LEGACY)
    created = await legacy.call("chat", {"message": "a"}, task={})
    id = conversation_in(await legacy.ask("tasks/result", {"taskId": created["task"]["taskId"]}))
    modern = Raw(http, site.url, capabilities={"extensions": {wire.EXTENSION: {}}})
    again = await modern.call("chat", {"message": "b", "conversation_id": id})
    assert created["_meta"][META] == again["_meta"][META] == id


async def test_an_error_and_a_result_that_is_not_ready_name_it_too(site, http, gate):
    client = Raw(http, site.url)
    id = conversation_in(await client.call("chat", {"message": "fail"}))
    not_yet = await replace(client, query="?wait=0").call("chat", {"message": "slow", "conversation_id": id})
    gate.open()
    done = await client.call("wait_for_durable_task", {"task_id": id_in(not_yet)})
    assert conversation_in(not_yet) == conversation_in(done) == id


async def test_an_unknown_or_foreign_id_is_an_error_and_starts_nothing(site, http):
    bobs = conversation_in(await Raw(http, site.url, token="bob-token").call("chat", {"message": "a"}))
    for id, reason in [(bobs, "no conversation"), ("lost", "no conversation"), (7, "text"), ("x" * 999, "limit")]:
        result = await Raw(http, site.url).call("chat", {"message": "b", "conversation_id": id})
        assert result["isError"]
        assert reason in text_of(result)
    assert not await tasks_of(site)


async def test_the_conversations_id_does_not_sign_a_request_state(site, http):
    client = Raw(http, site.url, capabilities={"elicitation": {"form": {}}})
    id = conversation_in(await client.call("chat", {"message": "a"}))
    arguments = {"message": "ask", "conversation_id": id}
    state = (await client.call("chat", arguments))["requestState"]
    key, answers = state.partition(".")[0], {"go": accept(value="yes")}
    signature = hmac.new(id.encode(), to_text([key, "chat", arguments], sort_keys=True).encode(), "sha256").hexdigest()
    refused = await client.call("chat", arguments, requestState=f"{key}.{signature}", inputResponses=answers)
    assert "was not given" in refused["message"]
    assert conversation_in(await client.call("chat", arguments, requestState=state, inputResponses=answers)) == id


async def test_a_stop_on_any_replica_cancels_its_own_turn_and_no_other(site, replica, http, gate):
    client = await Raw(http, site.url, LEGACY).initialize()
    elsewhere = replace(client, url=(await replica(site)).url)
    id = conversation_in(await client.call("chat", {"message": "a"}, id=1))
    stopped = asyncio.create_task(client.call("chat", {"message": "slow", "conversation_id": id}, id=2))
    await gate.reached.wait()
    spared = id_in(await replace(client, query="?wait=0").call("chat", {"message": "b", "conversation_id": id}, id=3))
    await elsewhere.send("notifications/cancelled", {"requestId": 2}, None)
    assert text_of(await stopped) == "The task was canceled."
    await site.reaches(spared, State.COMPLETED)


async def test_files_come_in_mcps_own_shapes(site, http):
    files = [
        {"type": "image", "mimeType": "image/png", "data": PNG, "uri": None, "resource": None},
        {"type": "resource", "resource": {"uri": "file:///my%20notes.md", "text": "é"}},
        {"type": "resource", "resource": {"uri": "a.pdf", "mimeType": "application/pdf", "blob": "AAE="}},
        {"type": "resource_link", "name": "far", "uri": "https://example.invalid/far"},
    ]
    assert json.loads(text_of(await Raw(http, site.url).call("look", {"message": "See", "files": files}))) == [
        "See",
        ["image", "image/png", "89504e47"],
        ["my notes.md", "text/plain", "c3a9"],
        ["a.pdf", "application/pdf", "0001"],
        ["far", "", "https://example.invalid/far"],
    ]


async def test_a_bad_file_is_named_and_starts_nothing(site, http):
    image = {"type": "image", "mimeType": "image/png", "data": PNG}
    for arguments, reason in [
        ({"files": image}, "a list"),
        ({"files": [image] * 101}, "at most 100"),
        ({"files": [image, "a.png"]}, "files[1] is no image"),
        ({"files": [{"type": "image", "data": PNG}]}, "mimeType"),
        ({"files": [image | {"data": f"data:image/png;base64,{PNG}"}]}, "base64"),
        ({"files": [{"type": "resource_link", "name": "a", "uri": "durabridge://files/"}]}, "uploaded no file"),
        ({"files": [image], "message": 5}, "message"),
    ]:
        result = await Raw(http, site.url).call("look", {"message": "See"} | arguments)
        assert result["isError"]
        assert reason in text_of(result)
    assert not await tasks_of(site)


async def test_an_upload_goes_into_its_owners_message_over_either_protocol(site, http):
    upload = await http.post(
        f"{site.url}/tasks/files?name=a.png", content=b"\x01", headers={"content-type": "image/png"}
    )
    url, expected = f"durabridge://files/{upload.json()['id']}", ["", ["a.png", "image/png", "01"]]
    arguments = {"files": json.dumps([{"type": "resource_link", "name": "a", "uri": url}])}
    assert json.loads(text_of(await Raw(http, site.url).call("look", arguments))) == expected
    assert "uploaded no file" in text_of(await Raw(http, site.url, token="bob-token").call("look", arguments))
    async with a2a_client(site.url) as client:
        assert json.loads(reply_of(await send(client, parts=[{"url": url}]))) == expected
