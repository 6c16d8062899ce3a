"""The private records that a task keeps beside its header. No client ever sees one."""

from typing import Final, Literal, TypeAlias

from pydantic import BaseModel

from durabridge.contract import FilePart, TaskKey
from durabridge.stores import Section, Store

INPUT: Final = "input"
PROBLEM: Final = "problem"
"""Why the task is blocked or failed, for the operator. The first line holds no data, and is logged."""
FAILURE: Final = "failure"
"""A copy of the problem that a task is failing with, since an undo that blocks it has a problem of its own."""


Visibility: TypeAlias = Literal["private", "public", "rejection"]


class Record(BaseModel, frozen=True):
    def encode(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode()


class Input(Record, frozen=True):
    """`arguments` is the JSON that was admitted, and `pinned` what it came to, where validating again could differ.

    `earlier` is previous turns of the conversation, each with its revision at admission. The turns that had ended
    and are listed after the position `ended_before` belong to it too, and are not named here.

    `trace` is the `traceparent` of the admission, which every run continues.
    """

    arguments: str
    fingerprint: str
    pinned: str | None = None
    earlier: tuple[tuple[TaskKey, int], ...] = ()
    ended_before: tuple[float, TaskKey] | None = None
    accepts: tuple[str, ...] = ()
    files: dict[str, FilePart] = {}
    trace: str = ""


class Failure(Record, frozen=True):
    error_type: str
    message: str
    traceback: str
    visibility: Visibility


class Call(Record, frozen=True):
    """What a named `ctx` call has come to so far.

    A step has a `value` and the `text` that it wrote, or a `failure`, with `until` if it will be retried.
    A poll is a step that has `until` for as long as it has found nothing, and is `expired` once its `deadline` passes.
    A wait has `until` if it has a timer, and is `expired` if the timer won.
    An action is first recorded with only its `order`: the intent to dispatch it. Its outcome is unknown
    for as long as it has neither a value nor a failure, and `doubt` is the last reason why.
    `turn` orders the final outcomes for a replay, and `place` the texts in the reply.
    """

    kind: str
    digest: str = ""
    value: str | None = None
    text: str = ""
    failure: Failure | None = None
    attempts: int = 0
    until: float | None = None
    deadline: float | None = None
    expired: bool = False
    turn: int = 0
    place: tuple[int, int] = (0, 0)
    order: int = 0
    undoable: bool = False
    doubt: str = ""

    @property
    def is_settled(self) -> bool:
        return self.value is not None or self.expired or (self.failure is not None and self.until is None)


class Verdict(Record, frozen=True):
    """An operator's word on an action: done, with `value`, or else failed for `reason`."""

    by: str
    at: float
    value: str | None = None
    reason: str = ""


async def read_calls(store: Store, key: TaskKey, section: Section) -> dict[str, Call]:
    return {name: Call.model_validate_json(data) for name, data in (await store.records(key, section)).items()}


async def read_all_calls(store: Store, key: TaskKey) -> dict[str, Call]:
    return await read_calls(store, key, "calls") | await read_calls(store, key, "actions")


async def read_problem(store: Store, key: TaskKey, name: str = PROBLEM) -> str | None:
    return (await store.records(key, "about", name)).get(name, b"").decode() or None
