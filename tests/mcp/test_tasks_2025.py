"""The tasks of 2025-11-25, on the wire. `tests/interop` has a real client of them."""

import asyncio

import pytest

from durabridge import State
from tests.clients import http_client


@pytest.fixture
def rpc(site, http):
    async def rpc(method, params=None, http=http, **more):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": (params or {}) | more}
        document = (
            await http.post(f"{site.url}/mcp", json=body, headers={"MCP-Protocol-Version": "2025-11-25"})
        ).json()
        return document.get("result") or document["error"]

    return rpc


async def create(rpc, name, **arguments):
    return (await rpc("tools/call", name=name, arguments=arguments, task={"ttl": 1000}))["task"]["taskId"]


async def test_tasks_are_advertised_to_that_version_alone(site, rpc):
    @site.app.task(background=False)
    async def quick(ctx):
        pass

    hello = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    assert (await rpc("initialize", hello, protocolVersion="2025-11-25"))["capabilities"]["tasks"]["cancel"] == {}
    assert "tasks" not in (await rpc("initialize", hello, protocolVersion="2025-06-18"))["capabilities"]
    support = {it["name"]: it.get("execution", {}).get("taskSupport") for it in (await rpc("tools/list"))["tools"]}
    assert (support["echo"], support["quick"], support["list_durable_tasks"]) == ("optional", "forbidden", None)
    assert (await rpc("tools/call", name="quick", task={}))["code"] == -32601


async def test_the_result_blocks_until_the_task_ends(site, rpc, gate):
    key = await create(rpc, "slow")
    await site.until(key, lambda status: status.text)
    task = await rpc("tasks/get", taskId=key)
    assert (task["status"], task["statusMessage"], task["ttl"]) == ("working", "Thinking", None)
    waiting = asyncio.create_task(rpc("tasks/result", taskId=key))
    gate.open()
    result = await waiting
    assert result["content"][0]["text"] == "Hello, world"
    assert result["_meta"]["io.modelcontextprotocol/related-task"] == {"taskId": key}


async def test_a_tools_error_fails_its_task(rpc):
    public, private = await create(rpc, "fail", how="public"), await create(rpc, "fail", how="private")
    assert (await rpc("tasks/result", taskId=public))["isError"]
    assert await rpc("tasks/result", taskId=private) == {"code": -32603, "message": "Internal error"}
    assert [(await rpc("tasks/get", taskId=key))["status"] for key in (public, private)] == ["failed"] * 2


async def test_cancel_list_and_ownership(site, rpc):
    keys = [await create(rpc, "interview") for _ in range(51)]
    for key in keys:
        await site.reaches(key, State.INPUT_REQUIRED)
    first = await rpc("tasks/list")
    rest = await rpc("tasks/list", cursor=first["nextCursor"])
    assert sorted(task["taskId"] for task in first["tasks"] + rest["tasks"]) == sorted(keys)
    assert "nextCursor" not in rest
    async with http_client("bob-token") as bob:
        assert (await rpc("tasks/list", http=bob))["tasks"] == []
        for method in ("tasks/get", "tasks/result", "tasks/cancel"):
            assert await rpc(method, http=bob, taskId=keys[0]) == await rpc(method, taskId="unknown")
    assert (await rpc("tasks/cancel", taskId=keys[0]))["status"] == "cancelled"
    assert (await rpc("tasks/cancel", taskId=keys[0]))["code"] == -32602


async def test_bad_params_are_refused(rpc):
    for method, params in (
        ("tasks/get", {}),
        ("tasks/get", {"taskId": 5}),
        ("tasks/list", {"cursor": "x"}),
        ("tools/call", {"name": "echo", "arguments": [], "task": {}}),
        ("tools/call", {"name": "echo", "arguments": {"text": 5}, "task": {}}),
        ("tools/call", {"name": "nope", "task": {}}),
    ):
        assert (await rpc(method, params))["code"] == -32602
