"""Waits for a task inside one request: with progress, and with its questions put to the client."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress

from mcp import MCPError

from durabridge.contract import Question, RequestError, Unavailable
from durabridge.gateway import TaskView
from durabridge.server import seconds_to_answer
from durabridge_mcp.server.call import Call
from durabridge_mcp.server.calls import elicit
from durabridge_mcp.server.calls.wait_limits import ENDLESS, WaitLimits

HEARTBEAT_SECONDS = 5


async def wait_inline(call: Call, key: str, wait_limits: WaitLimits, visiting: Collection[str] = ()) -> TaskView:
    """Returns the task when it ends, when it has a question that this request cannot ask, or when time is up.

    The user is already on a page to answer the questions in `visiting`.
    """
    began = time.monotonic()
    ticks = 0
    asking: dict[str, asyncio.Task[bool]] = {}
    view = await call.gateway.get(call.identity, key)
    try:
        while not (view.status.state.is_terminal or call.gateway.closed.is_set()):
            questions = [it for it in view.status.questions if it.id not in visiting]
            has_failed = any(task.done() and not task.result() for task in asking.values())
            possible = {} if call.is_modern or has_failed else elicit.requests_for(call, questions, key)
            if len(possible) < len(questions) and wait_limits is not ENDLESS:
                break
            left = began + wait_limits.during(view.status) - time.monotonic()
            if wait_limits is not ENDLESS:
                left = min(left, seconds_to_answer(call.identity))
            if left <= 0:
                break
            for question in questions:
                if question.id in possible and question.id not in asking:
                    asking[question.id] = asyncio.create_task(_ask_and_store(call, key, question))
            ticks += 1
            await call.request.session.report_progress(ticks, None, view.status.text or f"Task {key} is working.")
            # While the client is asking its user, look often, so as to notice soon if it cannot after all.
            pause = HEARTBEAT_SECONDS if all(task.done() for task in asking.values()) else 0.5
            view = await call.gateway.wait(call.identity, view.key, view.status.__ne__, min(left, pause))
    except Unavailable:
        if wait_limits is ENDLESS:
            raise
        # A plain client that got an error would start the task again, so it gets the task as it last was.
    finally:
        for task in asking.values():
            task.cancel()
    return view


async def _ask_and_store(call: Call, key: str, question: Question) -> bool:
    """False if the client could not get an answer. The question then stays open."""
    with suppress(MCPError, RequestError, ValueError):
        if answer := await elicit.ask(call, question, key):
            await call.gateway.answer(call.identity, key, {question.id: answer})
        return True
    return False
