"""Existing `AgentExecutor`s, as tasks."""

import asyncio
import signal
from functools import partial

import pytest
from a2a import types as a2a
from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict
from mcp_types import ElicitResult
from starlette.applications import Starlette

from durabridge import StaticTokens
from durabridge_a2a.executor import INTERRUPTED, add_executor, ctx_of
from tests.clients import TaskState, a2a_client, mcp_client, request, send
from tests.processes import APPS
from tests.support import TOKENS, eventually, served


class Scripted(AgentExecutor):
    def __init__(self, script):
        self.script, self.cancelled = script, []

    async def execute(self, context, event_queue):
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        await self.script(context, TaskUpdater(event_queue, context.task_id, context.context_id))

    async def cancel(self, context, event_queue):
        self.cancelled.append(context.task_id)
        raise errors.UnsupportedOperationError


async def booking(context, updater):
    def say(text):
        return updater.new_agent_message([a2a.Part(text=text)], {"by": "agent"})

    await updater.start_work(say("Looking"))
    if context.current_task is None:
        await updater.add_artifact([a2a.Part(text="Options: ")], "options", "Options", {"page": 1})
        await updater.add_artifact(
            [a2a.Part(raw=b"\xff", filename="map.png", media_type="image/png")], "options", append=True
        )
        await updater.requires_input(say("Which city?"))
    else:
        seen = f"{context.get_user_input()} {context.metadata} {len(context.current_task.artifacts[0].parts)}"
        await updater.add_artifact([a2a.Part(text=seen, media_type="text/markdown")], "ticket", "Ticket")
        await updater.complete(say("Booked"))


@pytest.fixture
def host(make_app, serve):
    async def host(executor, **options):
        app = make_app(auth=StaticTokens(TOKENS))
        add_executor(app, executor, **options)
        return await serve(app)

    return host


async def test_a_client_sees_what_the_sdks_own_handler_would_give_it(host, stack):
    async def converse(url):
        async with a2a_client(url) as client:
            first = await send(client, "Book a trip", {"nights": 2})
            reply = request("Oslo", taskId=first.id, contextId=first.context_id)
            reply.metadata["seat"] = "12A"
            [last] = [it.task async for it in client.send_message(reply)]
        return [
            (
                it.status.state,
                MessageToDict(it.status.message)["parts"],
                it.status.message.metadata["by"],
                list(it.artifacts),
            )
            for it in (first, last)
        ]

    stock = Starlette()
    url = await stack.enter_async_context(served(stock))
    card = a2a.AgentCard(
        name="stock",
        supported_interfaces=[{"url": f"{url}/rpc", "protocol_binding": "JSONRPC", "protocol_version": "1.0"}],
    )
    handler = DefaultRequestHandler(Scripted(booking), InMemoryTaskStore(), card)
    stock.router.routes += [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc")]
    ours = await converse((await host(Scripted(booking))).url)
    assert ours == await converse(url)
    assert ours[1][3][1].parts[0].text == "Oslo {'seat': '12A'} 2"


async def test_the_same_executor_is_an_mcp_tool(host):
    async def elicit(context, params):
        return ElicitResult(action="accept", content={"value": f"Not {params.message}"})

    async with mcp_client((await host(Scripted(booking))).url, elicitation_callback=elicit) as client:
        result = await client.call_tool("agent", {"message": "Book a trip"})
    assert result.content[2].text == "Not Which city? {} 2"


async def test_an_executor_that_only_replies_with_a_message(host):
    class Hello(Scripted):
        async def execute(self, context, event_queue):
            await event_queue.enqueue_event(new_text_message(f"Hello, {context.call_context.user.user_name}"))

    async with a2a_client((await host(Hello(None))).url) as client:
        task = await send(client, "hi")
    assert task.status.state == TaskState.TASK_STATE_COMPLETED
    assert task.status.message.parts[0].text == task.artifacts[0].parts[0].text == "Hello, ann"


@pytest.mark.parametrize(
    ("ending", "state", "text"),
    [
        ("failed", "FAILED", "Because"),
        ("reject", "REJECTED", "Because"),
        ("requires_auth", "AUTH_REQUIRED", "Because"),
        ("cancel", "CANCELED", None),
        (KeyError("secret"), "FAILED", "Internal error"),
        (SystemExit(1), "FAILED", "Internal error"),
        (errors.InvalidParamsError("No such city"), "FAILED", "No such city"),
    ],
)
async def test_endings(host, ending, state, text):
    async def script(context, updater):
        if isinstance(ending, BaseException):
            raise ending
        await getattr(updater, ending)(updater.new_agent_message([a2a.Part(text="Because")]))

    async with a2a_client((await host(Scripted(script))).url) as client:
        status = (await send(client, "go")).status
    assert TaskState.Name(status.state) == f"TASK_STATE_{state}"
    assert next((part.text for part in status.message.parts), None) == text


async def test_chunks_stream_live_and_a_cancel_reaches_the_executor(host, gate):
    async def script(context, updater):
        for index, word in enumerate(["one ", "two"]):
            await updater.add_artifact([a2a.Part(text=word)], "story", append=index > 0)
        await gate()

    executor = Scripted(script)
    async with a2a_client((await host(executor)).url, streaming=True) as client:
        seen = []
        async for response in client.send_message(request("go")):
            seen.append(response)
            if "two" in str(response):
                await client.cancel_task(a2a.CancelTaskRequest(id=seen[0].task.id))
    assert seen[-1].status_update.status.state == TaskState.TASK_STATE_CANCELED
    assert executor.cancelled == [seen[0].task.id]


async def test_step_names_are_each_turns_own_and_a_finished_turn_does_not_run_again(host):
    ran = []

    async def script(context, updater):
        ran.append(await ctx_of(context).step("think", str.upper, context.get_user_input()))
        await (updater.complete() if len(ran) == 3 else updater.requires_input())

    async with a2a_client((await host(Scripted(script))).url) as client:
        task = await send(client, "a")
        for text in "bc":
            task = await send(client, text, taskId=task.id)
    assert (task.status.state, ran) == (TaskState.TASK_STATE_COMPLETED, ["A", "B", "C"])


async def test_a_turn_that_a_crash_cuts_off_runs_again_only_if_that_was_asked_for(processes, tmp_path, store_url):
    async def first_artifact(key):
        return (await client.get_task(a2a.GetTaskRequest(id=key))).artifacts

    async def ended(key):
        task = await client.get_task(a2a.GetTaskRequest(id=key))
        return task if task.status.state != TaskState.TASK_STATE_WORKING else None

    server = await processes.serve(APPS / "agents.py", "--store", store_url, DURABRIDGE_LEASE_SECONDS="2")
    async with a2a_client(server.url, polling=True) as client:
        keys = [(await send(client, "go", skill=skill)).id for skill in ("once", "again")]
        for key in keys:
            await eventually(partial(first_artifact, key))
    await server.signal(signal.SIGKILL)
    server = await processes.serve(APPS / "agents.py", "--store", store_url, RELEASED="1")
    async with a2a_client(server.url) as client:
        once, again = [await eventually(partial(ended, key)) for key in keys]
    assert (once.status.state, once.status.message.parts[0].text) == (TaskState.TASK_STATE_FAILED, INTERRUPTED)
    assert again.status.state == TaskState.TASK_STATE_COMPLETED
    assert [[it.parts[0].text for it in task.artifacts] for task in (once, again)] == [[""], ["", "second try"]]
    assert (tmp_path / "ran.log").read_text() == "thought\n" * 2


async def test_a_question_may_hold_a_file(host):
    async def script(context, updater):
        if context.current_task:
            return await updater.complete(context.current_task.status.message)
        return await updater.requires_input(updater.new_agent_message([a2a.Part(raw=b"\xff", filename="a.png")]))

    async with a2a_client((await host(Scripted(script))).url) as client:
        task = await send(client, "go")
        assert task.status.message.parts[0].raw == b"\xff"
        assert (await send(client, "fine", taskId=task.id)).status.message.parts[0].raw == b"\xff"


async def test_an_executor_may_wait_for_a_sign_in_and_carry_on(host, gate):
    async def script(context, updater):
        await updater.requires_auth()
        await gate()
        await updater.add_artifact([a2a.Part(text="private")], "data")
        await updater.complete()

    site = await host(Scripted(script))
    async with a2a_client(site.url) as client:
        task = await send(client, "go")
    assert task.status.state == TaskState.TASK_STATE_AUTH_REQUIRED
    gate.open()
    assert (await site.reaches(task.id, "completed")).content.artifacts[0].name == "data"


async def test_a_shutdown_lets_a_turn_finish_with_its_steps(make_app, launch, gate):
    async def script(context, updater):
        await gate()
        await ctx_of(context).step("think", str)
        await updater.complete()

    app = make_app(shutdown_seconds=3600)
    add_executor(app, Scripted(script))
    caller = await launch(app)
    key = await caller.start(message="go")
    await gate.reached.wait()
    stopping = asyncio.create_task(caller.stop())
    await eventually(lambda: caller.supervisor.runner.is_closing)
    gate.open()
    await stopping
    await (await launch(app)).reaches(key, "completed")
