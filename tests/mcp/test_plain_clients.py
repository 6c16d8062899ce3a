"""Clients that know nothing of tasks, of either era."""

import itertools

import pytest
from mcp import MCPError

from durabridge import StaticTokens
from durabridge_mcp import MCPBridge
from tests.clients import filling_in, mcp_client
from tests.conftest import ON_REDIS_TOO
from tests.shop import Total, add_tasks
from tests.support import TOKENS, served


@pytest.fixture(params=["auto", "legacy"])
def connect(request, stack):
    return lambda site, **options: mcp_client(site.url, extensions=[], mode=request.param, **options)


@pytest.fixture
async def hasty(make_app, serve, gate):
    app = make_app(auth=StaticTokens(TOKENS), bridges=[MCPBridge(inline_seconds=0.05), "control"])

    @app.task
    async def total(ctx) -> Total:
        await ctx.step("hold", gate)
        return Total(count=1, price=2)

    return await serve(add_tasks(app, gate))


def pending(result):
    return result.structured_content["durableTask"]


async def test_a_result_that_comes_in_time_is_an_ordinary_result_with_progress(site, connect, gate):
    async def progress(count, total, message):
        if message == "Thinking":
            gate.open()

    async with connect(site) as client:
        assert (await client.call_tool("slow", progress_callback=progress)).content[0].text == "Hello, world"
        assert (await client.call_tool("order", {"count": 2})).structured_content == {"count": 2, "price": 1.5}
        assert (await client.call_tool("fail", {"how": "public"})).is_error
        with pytest.raises(MCPError, match=r"^Internal error$"):
            await client.call_tool("fail", {"how": "private"})


@ON_REDIS_TOO
async def test_a_slow_one_says_what_to_call_next_and_fits_the_output_schema(hasty, connect, gate):
    async with connect(hasty) as client:  # which validates results against the tool's schema
        result = await client.call_tool("total")
        key = pending(result)["taskId"]
        assert not result.is_error
        assert f'Call wait_for_durable_task with task_id "{key}"' in result.content[0].text
        assert pending(await client.call_tool("wait_for_durable_task", {"task_id": key}))["status"] == "working"
    gate.open()
    await hasty.result(key)
    async with connect(hasty) as client, connect(hasty, token="bob-token") as stranger:
        assert [it["taskId"] for it in (await client.call_tool("list_durable_tasks")).structured_content["tasks"]] == [
            key
        ]
        assert (await client.call_tool("wait_for_durable_task", {"task_id": key})).structured_content["price"] == 2
        for tool, more in (("wait_for", {}), ("answer", {"answers": {}}), ("cancel", {})):
            refused = await stranger.call_tool(f"{tool}_durable_task", {"task_id": key, **more})
            assert (refused.is_error, refused.content[0].text) == (True, "Task not found")
        assert "task_id" in (await client.call_tool("wait_for_durable_task")).content[0].text


async def test_the_model_can_pass_on_answers_and_cancel(site, connect):
    async with connect(site) as client:
        task = pending(await client.call_tool("interview"))
        assert (task["status"], task["questions"][0]["prompt"]) == ("input_required", "Your name?")

        async def answer(**answers):
            return await client.call_tool("answer_durable_task", {"task_id": task["taskId"], "answers": answers})

        assert pending(await answer(name="Ann"))["questions"][0]["id"] == "age"
        assert (await answer(age="old")).is_error
        assert "Open now: age" in (await answer(aeg=30)).content[0].text
        assert (await answer(age="30")).content[0].text == "Ann is 30"
        key = pending(await client.call_tool("interview"))["taskId"]
        assert (await client.call_tool("cancel_durable_task", {"task_id": key})).content[
            0
        ].text == "The task is canceled."


async def test_no_tool_decides_an_approval_and_the_reply_says_where_a_person_can(site, connect, http):
    async with connect(site) as client:
        result = await client.call_tool("pay")
        key = pending(result)["taskId"]
        tried = await client.call_tool(
            "answer_durable_task", {"task_id": key, "answers": {"small": {"approved": True}}}
        )
        assert tried.is_error
        assert len((await site.get(key)).status.questions) == 2
        assert f"{site.url}/console#/tasks/{key}" in result.content[0].text
        for id in ("small", "large"):
            assert (
                await http.post(f"{site.url}/tasks/{key}/questions/{id}", json={"approved": True})
            ).status_code == 204
        assert "paid 500" in (await client.call_tool("wait_for_durable_task", {"task_id": key})).content[0].text


async def test_elicitation_is_used_where_the_client_has_it(site, connect):
    user = filling_in({"value": "Ann"}, {"value": 30}, {"approved": True}, {"approved": True})
    async with connect(site, elicitation_callback=user) as client:
        assert (await client.call_tool("interview")).content[0].text == "Ann is 30"
        assert (await client.call_tool("pay")).content[0].text == '["paid 5", "paid 500"]'


async def test_an_old_client_is_asked_again_after_a_wrong_answer(site):
    user = filling_in({"value": "Ann"}, {"value": "old"}, {"value": 30})
    async with mcp_client(site.url, extensions=[], mode="legacy", elicitation_callback=user) as client:
        assert (await client.call_tool("interview")).content[0].text == "Ann is 30"
    assert "does not fit" in user.asked[2].message


async def test_an_old_clients_requests_may_each_go_to_another_replica(site, make_app, serve, stack):
    twin = make_app(auth=site.app.auth)
    twin.registry = site.app.registry
    await serve(twin)
    replicas = itertools.cycle([site.app.asgi(), twin.asgi()])

    async def balancer(scope, receive, send):
        await next(replicas)(scope, receive, send)

    url = await stack.enter_async_context(served(balancer, lifespan="off"))
    user = filling_in({"value": "Ann"}, {"value": 30})
    async with mcp_client(url, extensions=[], mode="legacy", elicitation_callback=user) as client:
        assert (await client.call_tool("interview")).content[0].text == "Ann is 30"


async def test_a_task_required_tool_is_refused_before_anything_is_stored(site, connect):
    @site.app.task(background=True)
    async def marathon(ctx):
        pass

    async with connect(site) as client:
        with pytest.raises(MCPError) as caught:
            await client.call_tool("marathon")
        assert caught.value.code == (-32601 if client.protocol_version == "2025-11-25" else -32021)
        assert not (await client.call_tool("list_durable_tasks")).structured_content["tasks"]
