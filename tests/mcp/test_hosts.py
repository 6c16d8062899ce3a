"""What real hosts send, and what the strict ones need of us."""

import asyncio
import enum
import json
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, TypeAdapter

from durabridge import Ask, State, StaticTokens
from durabridge_mcp import MCPBridge, wire
from durabridge_mcp.server.catalogue.schemas import for_hosts
from tests.clients import accept, filling_in, mcp_client
from tests.mcp.raw import LEGACY, MODERN, Raw, id_in, tasks_of, text_of
from tests.shop import Parcel, add_tasks
from tests.support import TOKENS, eventually

FORMS = {"elicitation": {}}


class Colour(enum.Enum):
    RED = "red"


class Cat(BaseModel):
    kind: Literal["cat"]
    colour: Colour = Colour.RED


class Tree(BaseModel):
    kind: Literal["tree"]
    branches: list["Tree"] = []
    cat: Cat | None = None


class Scene(BaseModel):
    at: tuple[float, float] = (0, 0)
    pair: tuple[int, str] = (0, "")
    bag: list = []
    thing: Annotated[Cat, Field(description="A cat.")] | None = None
    note: dict[str, Any] = {"type": "array"}


def objects_in(node):
    if isinstance(node, dict):
        yield node
        node = [value for keyword, value in node.items() if keyword != "default"]
    for inner in node if isinstance(node, list) else ():
        yield from objects_in(inner)


@pytest.mark.parametrize("options", [{}, {"extensions": []}, {"extensions": [], "mode": "legacy"}])
async def test_json_as_text_and_null_for_a_default_are_taken_as_meant(site, options):
    @site.app.task
    async def ship(
        ctx, parcel: Parcel, labels: list[str], note: str, to: Annotated[str, Ask("Where to?")], limit: int = 10
    ) -> list:
        return [parcel.size, labels, note, to, limit]

    sent = {"parcel": '{"size": "small"}', "labels": '["a"]', "note": '["b"]', "to": None, "limit": None}
    async with mcp_client(site.url, elicitation_callback=filling_in({"to": "Oslo"}), **options) as client:
        result = await client.call_tool("ship", sent | {"idempotency_key": None})
    assert json.loads(result.content[0].text) == ["small", ["a"], '["b"]', "Oslo", 10]


async def test_the_helper_tools_are_as_lenient_and_as_strict(site, http):
    client = Raw(http, site.url)
    key = id_in(await client.call("interview"))
    assert key in text_of(await client.call("list_durable_tasks", {"cursor": None}))
    assert "Your age?" in text_of(
        await client.call("answer_durable_task", {"task_id": key, "answers": '{"name": "A"}'})
    )
    assert (await client.call("answer_durable_task", {"task_id": key, "answers": {"age": True}}))["isError"]
    assert "task_id" in text_of(await client.call("wait_for_durable_task", {"task_id": None}))


async def test_schemas_have_no_references_and_every_array_has_items(site, http):
    @site.app.task
    async def draw(ctx, scene: Scene, colour: Colour, at: tuple[float, float]) -> Scene:
        return scene

    @site.app.task
    async def grow(ctx, what: Annotated[Cat | Tree, Field(discriminator="kind")]) -> Tree:
        return what

    tools = {tool["name"]: tool for tool in (await Raw(http, site.url).ask("tools/list"))["tools"]}
    assert all("items" in it for it in objects_in(list(tools.values())) if it.get("type") == "array")
    recursive = tools.pop("grow")
    assert "$defs" not in json.dumps(tools)
    assert tools["draw"]["inputSchema"]["properties"]["at"]["items"] == {"type": "number"}
    assert tools["draw"]["outputSchema"]["anyOf"][0]["properties"]["note"]["default"] == {"type": "array"}
    assert list(recursive["inputSchema"]["$defs"]) == list(recursive["outputSchema"]["$defs"]) == ["Tree"]
    assert "$defs/Cat" not in json.dumps(recursive)
    async with mcp_client(site.url) as client:  # which validates results against the tool's schema
        tree = {"kind": "tree", "branches": [{"kind": "tree", "cat": {"kind": "cat"}}]}
        assert (await client.call_tool("grow", {"what": tree})).structured_content["branches"][0]["cat"]


NAMES = st.sampled_from(["kind", "at", "pair", "thing", "branches", "cat", "colour"])
VALUES = st.recursive(
    st.sampled_from([1, 0.5, None, "red", "cat", {"kind": "cat"}, {"kind": "tree"}, [1, 2], [1, "a"], ["a", 1]]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=4,
)
SCHEMAS = [
    *(TypeAdapter(it).json_schema() for it in (Scene, Tree, list[Cat | Tree], tuple[int, str])),
    {"type": "array", "prefixItems": [{"type": "integer"}]},
    {"type": "array", "prefixItems": [{"type": "integer"}], "items": False},
    {"$ref": "#/$defs/Small", "maximum": 5, "$defs": {"Small": {"maximum": 0.7}}},
]


@settings(max_examples=50)
@given(VALUES)
def test_a_rewritten_schema_takes_the_same_values(value):
    for schema in SCHEMAS:
        before, after = (jsonschema.Draft202012Validator(it).is_valid(value) for it in (schema, for_hosts(schema)))
        assert before == after, schema


async def test_a_name_that_hosts_reject_is_warned_of_at_start_up(app, gate, caplog):
    @app.task(name="maps.refresh")
    async def refresh(ctx): ...

    async with add_tasks(app, gate).running():
        [warning] = [it.getMessage() for it in caplog.records if "tool name" in it.getMessage()]
    assert "'maps.refresh'" in warning


async def test_an_initialize_with_a_method_header_gets_a_session_that_can_be_asked(site, http):
    client = await Raw(http, site.url, LEGACY, FORMS).initialize(**{"Mcp-Method": "initialize"})
    request = client.request("tools/call", {"name": "interview"}, headers={"Mcp-Method": "tools/call"})
    response = await http.send(request, stream=True)
    assert "Your name?" in await anext(line async for line in response.aiter_lines() if line.startswith("data: "))
    await response.aclose()


@pytest.mark.parametrize("version", [MODERN, LEGACY])
async def test_a_client_can_ask_for_a_shorter_wait(make_app, serve, gate, http, version):
    site = await serve(add_tasks(make_app(auth=StaticTokens(TOKENS), bridges=[MCPBridge(inline_seconds=9999)]), gate))
    client = Raw(http, site.url, version, query="?wait=0.01")
    key = id_in(await client.call("slow"))
    assert id_in(await client.call("wait_for_durable_task", {"task_id": key})) == key
    client.query = "?wait=soon"
    assert "number of seconds" in (await client.call("slow"))["message"]
    assert len(await tasks_of(site)) == 1


async def test_a_request_state_works_on_any_replica_and_only_for_its_own_request(site, replica, http):
    @site.app.task
    async def greet(ctx, formally: bool = False):
        return await ctx.ask("name", "Your name?")

    ann = Raw(http, site.url, capabilities=FORMS)
    state, other = [(await ann.call(name))["requestState"] for name in ("greet", "interview")]
    (key, _, signature), other_key = state.partition("."), other.partition(".")[0]
    elsewhere = Raw(http, (await replica(site)).url, capabilities=FORMS)
    answer = {"inputResponses": {"name": accept(value="Ann")}}
    for client, name, arguments, sent in (
        (ann, "interview", {}, state),
        (ann, "greet", {"formally": True}, state),
        (ann, "wait_for_durable_task", {"task_id": other_key}, state),
        (ann, "greet", {}, key),
        (ann, "greet", {}, f"{other_key}.{signature}"),
        (ann, "greet", {}, state + "é"),
        (Raw(http, site.url, token="bob-token"), "greet", {}, state),
    ):
        assert (await client.call(name, arguments, requestState=sent, **answer))["code"] == -32602
    assert [task.status.state for task in await tasks_of(site)] == [State.INPUT_REQUIRED] * 2
    assert text_of(await elsewhere.call("greet", requestState=state, **answer)) == "Ann"


@pytest.mark.parametrize("options", [{}, {"extensions": []}, {"extensions": [], "mode": "legacy"}])
async def test_a_sign_in_sends_the_user_to_the_tasks_page_where_it_is_answered(site, options):
    user = filling_in(None)
    async with mcp_client(site.url, elicitation_callback=user, **options) as client:
        calling = asyncio.create_task(client.call_tool("sign_in"))
        [asked] = await eventually(lambda: user.asked)
        [task] = await tasks_of(site)
        assert (asked.mode, asked.url) == ("url", f"{site.url}/console#/tasks/{task.key}")
        await site.answer(task.key, "signed-in", "done")
        assert (await calling).content[0].text == "welcome"
    assert len(user.asked) == 1


async def test_agreeing_to_open_the_page_answers_nothing_and_no_form_takes_text_for_a_sign_in(site, http):
    @site.app.task
    async def log_in(ctx):
        await ctx.ask("secrets", "Your password?", Parcel, auth=True)

    await site.asked(key := await site.start("sign_in"), "signed-in")
    client = Raw(http, site.url, capabilities={"extensions": {wire.EXTENSION: {}}} | FORMS)
    form = (await client.ask("tasks/get", {"taskId": key}))["inputRequests"]["signed-in"]["params"]["requestedSchema"]
    assert [field["type"] for field in form["properties"].values()] == ["boolean"]
    await client.ask("tasks/update", {"taskId": key, "inputResponses": {"signed-in": {"action": "accept"}}})
    assert (await site.get(key)).status.questions
    await client.ask("tasks/update", {"taskId": key, "inputResponses": {"signed-in": accept(value=True)}})
    assert await site.result(key) == "welcome"
    plain = Raw(http, site.url, capabilities=FORMS)
    result = await plain.call("log_in")
    assert "Never ask them for credentials. They must answer in a browser" in text_of(result)
    told = {"task_id": id_in(result), "answers": {"secrets": {"size": "small"}}}
    assert "is a sign-in" in text_of(await plain.call("answer_durable_task", told))


async def test_a_cancel_of_2025_gives_an_error_until_the_work_has_stopped(make_app, serve, gate, http):
    app = make_app(auth=StaticTokens(TOKENS), cancel_wait_seconds=0)

    @app.task
    async def pay(ctx):
        await ctx.action("pay", gate)
        await ctx.receive("never")

    site = await serve(app)
    key, client = await site.start("pay"), Raw(http, site.url, LEGACY)
    await gate.reached.wait()
    assert "has not stopped yet" in (await client.ask("tasks/cancel", {"taskId": key}))["message"]
    gate.open()
    await site.reaches(key, State.CANCELED)


async def test_every_long_stream_is_pinged_and_still_ends_with_its_result(make_app, serve, gate, http):
    site = await serve(add_tasks(make_app(auth=StaticTokens(TOKENS), keep_alive_seconds=0.2), gate))
    modern, legacy = Raw(http, site.url, capabilities={"extensions": {wire.EXTENSION: {}}}), Raw(http, site.url, LEGACY)
    key = await site.start("slow")
    requests = [
        Raw(http, site.url).request("tools/call", {"name": "slow"}),
        modern.request("subscriptions/listen", {"notifications": {"taskIds": [key]}}),
        legacy.request("tools/call", {"name": "slow"}),
        legacy.request("tasks/result", {"taskId": key}),
    ]
    streams = [it.aiter_lines() for it in await asyncio.gather(*(http.send(it, stream=True) for it in requests))]
    for lines in streams * 2:
        while await anext(lines) != ": ping":  # the SDK's own come later, and one of its two kinds has a time in it
            pass
    gate.open()
    for lines in streams:
        events = [json.loads(line[6:]) async for line in lines if line.startswith("data: ")]
        assert "Hello, world" in json.dumps(events)
        assert events[-1]["id"] == 1
