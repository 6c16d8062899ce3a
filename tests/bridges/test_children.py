"""Child tasks as the official clients meet them. The child is hidden, so no catalogue has its name."""

import pytest
from a2a import types as a2a
from google.protobuf.json_format import MessageToDict
from mcp import MCPError

from durabridge import StaticTokens
from durabridge.contract import Query
from durabridge_mcp.client import Tasks
from tests.bridges.family import add_family, next_question
from tests.clients import (
    TaskState,
    a2a_client,
    accept,
    filling_in,
    get_task,
    mcp_client,
    reply_of,
    send,
    start_tool,
    update_task,
)
from tests.support import TOKENS


async def child_of(site):
    [child] = [task for task in (await site.supervisor.list(site.identity, Query())).items if task.lineage]
    return child.key


@pytest.fixture
async def site(make_app, serve):
    return await serve(add_family(make_app(auth=StaticTokens(TOKENS))))


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_an_a2a_client_answers_a_child_through_its_parent(site, version):
    async with a2a_client(site.url, version=version) as client:
        task = await send(client, {})
        assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
        assert task.status.message.parts[0].text == "Which colour?"
        task = await send(client, "red", taskId=task.id)
        [approval] = MessageToDict(task.status.message.parts[1].data)["approvals"]
        assert (approval["toolName"], approval["description"]) == ("paint", "Paint it?")
        decision = {"kind": "tool-approval-response", "decisions": {approval["toolCallId"]: {"approved": True}}}
        assert reply_of(await send(client, decision, taskId=task.id)) == "The hall is red."


async def test_an_mcp_client_answers_a_child_through_its_parents_task(site):
    async with mcp_client(site.url) as client:
        key = await start_tool(client, "decorate")
        for prompt, response in [("Which colour?", accept(value="red")), ("Paint it?", accept(approved=True))]:
            await next_question(site, key, prompt)
            [(id, asked)] = (await get_task(client, key)).input_requests.items()
            assert asked["params"]["message"] == prompt
            await update_task(client, key, **{id: response})
        assert (await client.extension(Tasks).follow(key)).content[0].text == "The hall is red."


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_mcp_client_without_tasks_is_asked_a_childs_questions(site, mode):
    elicit = filling_in({"value": "red"}, {"approved": True})
    async with mcp_client(site.url, extensions=[], mode=mode, elicitation_callback=elicit) as client:
        assert (await client.call_tool("decorate", {})).content[0].text == "The hall is red."
    assert [it.message for it in elicit.asked] == ["Which colour?", "Paint it?"]


async def test_a_hidden_child_can_be_listed_read_and_answered_but_not_started(site, http):
    await next_question(site, key := await site.start(), "Which colour?")
    child = await child_of(site)
    async with a2a_client(site.url) as over_a2a, mcp_client(site.url) as over_mcp:

        async def read_everywhere():
            assert {it.id for it in (await over_a2a.list_tasks(a2a.ListTasksRequest())).tasks} == {key, child}
            listed = (await http.get(f"{site.url}/tasks")).json()["tasks"]
            assert {it["name"] for it in listed} == {"decorate", "paint"}
            for path in ("", "/view", "/events"):
                (await http.get(f"{site.url}/tasks/{child}{path}")).raise_for_status()
            return await over_a2a.get_task(a2a.GetTaskRequest(id=child)), await get_task(over_mcp, child)

        task, mcp_task = await read_everywhere()
        assert (task.status.message.parts[0].text, list(mcp_task.input_requests)) == ("Which colour?", ["colour"])
        await send(over_a2a, "red", taskId=child)
        await next_question(site, key, "Paint it?")
        await update_task(over_mcp, child, paint=accept(approved=True))
        assert await site.result(key) == "The hall is red."
        task, _ = await read_everywhere()
        assert reply_of(task) == "The hall is red."
        assert (await over_mcp.extension(Tasks).follow(child)).content[0].text == "The hall is red."
        assert [it.name for it in (await over_mcp.list_tools()).tools if it.name == "paint"] == []
        with pytest.raises(MCPError, match="paint"):
            await start_tool(over_mcp, "paint", room="hall")
