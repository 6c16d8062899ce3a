"""Lets a DBOS workflow stream text and ask. Serve the workflow with `channel=True`.

Text and questions are entries of one stream. Each question has a topic of its own, so that an answer which comes late
can never be taken for the answer to another. As in DBOS, async workflows use the functions that end in `_async`.
"""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any, Final

from dbos import DBOS, WorkflowSerializationFormat

from durabridge_adapters.workflows.channel import Data, Decision, asking_approval, decision_in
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
    shape, note = Shape(type), ""
    while True:
        try:
            answered = await _wait_for_async({"prompt": prompt + note, "schema": shape.schema}, timeout)
            return shape.read(answered["value"])
        except Misfit as misfit:
            note = f"\n({misfit})"


async def approve_async(
    prompt: str,
    details: Mapping[str, Any] | None = None,
    *,
    approvers: Sequence[str] | None = None,
    timeout: float | None = None,
) -> Decision:
    return decision_in(await _wait_for_async(asking_approval(prompt, details, approvers, timeout), None))


def _wait_for(asked: Data, timeout: float | None) -> Data:
    id = DBOS.run_step({"name": "durabridge.question"}, secrets.token_hex, 6)
    DBOS.write_stream(STREAM, {"asked": {"id": id, **asked}}, serialization_type=JSON)
    answered = DBOS.recv(topic_of(id), FOR_EVER if timeout is None else timeout)
    DBOS.write_stream(STREAM, {"over": id}, serialization_type=JSON)
    return _in_time(answered)


async def _wait_for_async(asked: Data, timeout: float | None) -> Data:
    id = await DBOS.run_step_async({"name": "durabridge.question"}, lambda: secrets.token_hex(6))
    await DBOS.write_stream_async(STREAM, {"asked": {"id": id, **asked}}, serialization_type=JSON)
    answered = await DBOS.recv_async(topic_of(id), FOR_EVER if timeout is None else timeout)
    await DBOS.write_stream_async(STREAM, {"over": id}, serialization_type=JSON)
    return _in_time(answered)


def _in_time(answered: Data | None) -> Data:
    if answered is None:
        raise TimeoutError("The question was not answered in time.")
    return answered
