"""Waits for a task inside one request: with progress, and with its questions put to the client."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress

from mcp import MCPError

from durabridge.contract import Question, RequestError, Status, Unavailable
from durabridge.gateway import TaskView
from durabridge.server import seconds_to_answer
from durabridge_mcp.server.call import Call
from durabridge_mcp.server.calls import elicit
from durabridge_mcp.server.calls.patience import ENDLESS, Patience

HEARTBEAT_SECONDS = 5


async def wait_inline(call: Call, key: str, patience: Patience, visiting: Collection[str] = ()) -> TaskView:
    """The task once it has ended, once it has a question that cannot be put here, or when time is up.

    The user is already on a page to answer the questions in `visiting`.
    """
    began, ticks = time.monotonic(), 0
    asking: dict[str, asyncio.Task[bool]] = {}
    view = await call.gateway.get(call.identity, key)
    try:
        while not (view.status.state.is_terminal or call.gateway.closed.is_set()):
            questions = [it for it in view.status.questions if it.id not in visiting]
            has_failed = any(task.done() and not task.result() for task in asking.values())
            possible = {} if call.is_modern or has_failed else elicit.requests_for(call, questions, key)
            if len(possible) < len(questions) and patience is not ENDLESS:
                break
            left = began + patience.during(view.status) - time.monotonic()
            if patience is not ENDLESS:
                left = min(left, seconds_to_answer(call.identity))
            if left <= 0:
                break
            for question in questions:
                if question.id in possible and question.id not in asking:
                    asking[question.id] = asyncio.create_task(_ask_and_store(call, key, question))
            ticks += 1
            await call.request.session.report_progress(ticks, None, view.status.text or f"Task {key} is working.")
            view = await _next_change(call, view, min(left, HEARTBEAT_SECONDS), asking)
    except Unavailable:
        if patience is ENDLESS:
            raise
        # A plain client that got an error would start the task again, so it gets the task as it last was.
    finally:
        for task in asking.values():
            task.cancel()
    return view


async def _next_change(call: Call, view: TaskView, seconds: float, asking: dict[str, asyncio.Task[bool]]) -> TaskView:
    def differs(status: Status) -> bool:
        return status != view.status

    if any(not task.done() for task in asking.values()):  # so as to notice soon if the client cannot ask after all
        seconds = min(seconds, 0.5)
    return await call.gateway.wait(call.identity, view.key, differs, seconds)


async def _ask_and_store(call: Call, key: str, question: Question) -> bool:
    """False if the client could not get an answer. The question then stays open."""
    with suppress(MCPError, RequestError, ValueError):
        if answer := await elicit.ask(call, question, key):
            await call.gateway.answer(call.identity, key, {question.id: answer})
        return True
    return False
