"""Lets a DBOS workflow stream text and ask. Serve the workflow with `channel=True`.

Text and questions are entries of one stream. Each question has a topic of its own, so that an answer which comes late
can never be taken for the answer to another. As in DBOS, async workflows use the functions that end in `_async`.
"""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, Final

from dbos import DBOS, WorkflowSerializationFormat

from durabridge_adapters.workflows.channel import Data, Decision, ask_until_valid, asking_approval, decision_in
from durabridge_adapters.workflows.shapes import Misfit, Shape

STREAM: Final = "durabridge"
STATUS: Final = "durabridge_status"
FOR_EVER: Final = 100 * 365 * 86_400
JSON: Final = WorkflowSerializationFormat.PORTABLE


def topic_of(question_id: str) -> str:
    return f"durabridge_{question_id}"


def write(text: str) -> None:
    """Add to the task's reply."""
    DBOS.write_stream(STREAM, {"text": text + ""}, serialization_type=JSON)


def progress(text: str) -> None:
    """Set the task's status text."""
    DBOS.set_event(STATUS, text + "", serialization_type=JSON)


def ask(prompt: str, type: Any = str, *, timeout: float | None = None) -> Any:
    """The client's answer. Raises `TimeoutError`."""
    shape, note = Shape(type), ""
    while True:
        try:
            return shape.read(_wait_for({"prompt": prompt + note, "schema": shape.schema}, timeout)["value"])
        except Misfit as misfit:
            note = f"\n({misfit})"


def approve(
    prompt: str,
    details: Mapping[str, Any] | None = None,
    *,
    approvers: Sequence[str] | None = None,
    timeout: float | None = None,
) -> Decision:
    """The decision of `approvers`, or else of the task's owner. After `timeout` it has `expired`."""
    return decision_in(_wait_for(asking_approval(prompt, details, approvers, timeout), None))


async def write_async(text: str) -> None:
    await DBOS.write_stream_async(STREAM, {"text": text + ""}, serialization_type=JSON)


async def progress_async(text: str) -> None:
    await DBOS.set_event_async(STATUS, text + "", serialization_type=JSON)


async def ask_async(prompt: str, type: Any = str, *, timeout: float | None = None) -> Any:
    return await ask_until_valid(_wait_for_async, prompt, type, timeout)


async def approve_async(
    prompt: str,
    details: Mapping[str, Any] | None = None,
    *,
    approvers: Sequence[str] | None = None,
    timeout: float | None = None,
) -> Decision:
    return decision_in(await _wait_for_async(asking_approval(prompt, details, approvers, timeout), None))


def _wait_for(asked: Data, timeout: float | None) -> Data:
    opening, closing = DBOS.reserve_step(), DBOS.reserve_step()
    id = str(opening.step_id)
    opening.run(None, _note, {"asked": {"id": id, **asked}})
    answered = DBOS.recv(topic_of(id), FOR_EVER if timeout is None else timeout)
    closing.run(None, _note, {"over": id})
    return _in_time(answered)


async def _wait_for_async(asked: Data, timeout: float | None) -> Data:
    """All its steps get their numbers at the start, so that questions in one `gather` replay in the same order."""
    opening, closing = DBOS.reserve_step(), DBOS.reserve_step()
    id = str(opening.step_id)
    _, answered = await asyncio.gather(
        opening.run_async(None, _note, {"asked": {"id": id, **asked}}),
        DBOS.recv_async(topic_of(id), FOR_EVER if timeout is None else timeout),
    )
    await closing.run_async(None, _note, {"over": id})
    return _in_time(answered)


def _note(entry: Data) -> None:
    """Writes an entry to the stream. This runs in a step, so a crash can make it write the entry twice."""
    DBOS.write_stream(STREAM, entry, serialization_type=JSON)


def _in_time(answered: Data | None) -> Data:
    if answered is None:
        raise TimeoutError("The question was not answered in time.")
    return answered
