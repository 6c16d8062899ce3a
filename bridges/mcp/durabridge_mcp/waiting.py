"""Waits for a task inside one request: with progress, and with its questions put to the client."""

import asyncio
import math
import time
from contextlib import suppress

from mcp import MCPError

from durabridge.contract import Question, RequestError, Status
from durabridge.gateway import TaskView
from durabridge_mcp import elicit
from durabridge_mcp.call import Call

HEARTBEAT_SECONDS = 5


async def wait_inline(call: Call, key: str, seconds: float) -> TaskView:
    """The task once it has ended, once it has a question that cannot be put here, or when time is up."""
    began, ticks = time.monotonic(), 0
    asking: dict[str, asyncio.Task[bool]] = {}
    can_ask = not call.is_modern and elicit.is_possible(call)
    with call.gateway.open_stream(call.identity):
        try:
            view = await call.gateway.get(call.identity, key)
            while not (view.status.state.is_terminal or call.gateway.closed.is_set()):
                questions = view.status.questions
                can_ask = can_ask and all(task.result() for task in asking.values() if task.done())
                if questions and not can_ask and seconds < math.inf:
                    break
                for question in questions if can_ask else ():
                    if question.id not in asking:
                        asking[question.id] = asyncio.create_task(_ask_and_store(call, key, question))
                # A person needs longer than a program, and many clients give up after a minute.
                left = began + seconds * (2 if questions else 1) - time.monotonic()
                if left <= 0:
                    break
                ticks += 1
                await call.request.session.report_progress(ticks, None, view.status.text or f"Task {key} is working.")
                view = await _next_change(call, view, min(left, HEARTBEAT_SECONDS), asking)
            return view
        finally:
            for task in asking.values():
                task.cancel()


async def _next_change(call: Call, view: TaskView, seconds: float, asking: dict[str, asyncio.Task[bool]]) -> TaskView:
    def differs(status: Status) -> bool:
        return status != view.status

    if any(not task.done() for task in asking.values()):  # so as to notice soon if the client cannot ask after all
        seconds = min(seconds, 0.5)
    return await call.gateway.wait(call.identity, view.key, differs, seconds)


async def _ask_and_store(call: Call, key: str, question: Question) -> bool:
    """False if the client could not get an answer. The question then stays open."""
    with suppress(MCPError, RequestError, ValueError):
        await call.gateway.answer(call.identity, key, {question.id: await elicit.ask(call, question, key)})
        return True
    return False
