"""The private records that a task keeps beside its header. No client ever sees one."""

import asyncio
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final, Literal, Self, TypeAlias, TypeVar

from pydantic import BaseModel

from durabridge.contract import FieldProblem, FilePart, TaskKey
from durabridge.engine.budgets.amounts import Amounts
from durabridge.engine.failures import Failure
from durabridge.stores import Section, Store

T = TypeVar("T")

INPUT: Final = "input"
PROBLEM: Final = "problem"
"""Why the task is blocked or failed, for the operator. The first line holds no data, and is logged."""
FAILURE: Final = "failure"
"""A copy of the problem that a task is failing with, since an undo that blocks it has a problem of its own."""

OWN: Final = "\x1f"
"""Starts the names of the records that the engine makes for itself. No name of a user's may."""

Role: TypeAlias = Literal["approval", "notify", "undo", "timer", "thread", "stop", "restarts", "limit"]


class Record(BaseModel, frozen=True):
    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Copy faster than pydantic does, by skipping features that no record uses. Each step needs three."""
        if deep or not update:
            return super().model_copy(update=update, deep=deep)
        twin = object.__new__(type(self))
        object.__setattr__(twin, "__dict__", {**self.__dict__, **update})
        object.__setattr__(twin, "__pydantic_fields_set__", self.__pydantic_fields_set__.union(update))
        object.__setattr__(twin, "__pydantic_extra__", None)
        object.__setattr__(twin, "__pydantic_private__", None)
        return twin

    def encode(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self, exclude_defaults=True)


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


class CallRecord(Record, frozen=True):
    """The stored state of a named `ctx` call, or of one of the function's timers or threads.

    A step has a `value` and the `text` that it wrote, or a `failure`, with `until` if it will be retried.
    A poll is a step that has `until` for as long as it has found nothing, and is `expired` once its `deadline` passes.
    A wait has `until` if it has a timer, and is `expired` if the timer won. An answer or a signal is in the task's
    mail, and `value` or `refusal` is what the function's type made of it. A question `is_secret` if it takes one.
    An action is first recorded with only its `order`: the intent to dispatch it. Its outcome is unknown
    for as long as it has neither a value nor a failure, and `doubt` is the last reason why.
    A call that has started a task, or waits for one, names that `child`. How it ended is in the mail.
    Any of them `is_cancelled` if the function gave up waiting before it had an outcome.

    `turn` orders the final outcomes for a replay, and `place` the texts in the reply. A record `is_added` if it was
    made in the middle of a replay. The rest tells whether a replay makes the same call: the `digest` of its arguments,
    its `branch`, what its function `captured`, and for an approval the `binding` of all that its action will act on.
    """

    kind: str
    digest: str = ""
    value: str | None = None
    text: str = ""
    failure: Failure | None = None
    refusal: str = ""
    problems: tuple[FieldProblem, ...] = ()  # the same refusal, field by field
    attempts: int = 0
    spans: tuple[tuple[float, float], ...] = ()  # of its latest tries: when each began, and for how many seconds it ran
    until: float | None = None
    deadline: float | None = None
    expired: bool = False
    is_cancelled: bool = False
    turn: float = 0
    place: tuple[float, ...] = (0, 0)
    is_added: bool = False
    order: int = 0
    undoable: bool = False
    doubt: str = ""
    branch: str = ""
    captured: dict[str, str] | None = None
    binding: str = ""
    child: TaskKey = ""
    is_secret: bool = False
    secrets: tuple[str, ...] = ()  # in a child's ending: what to mask in it, also once the child is removed
    cancelled_at: float = 0  # the last turn before it was cancelled
    attached: tuple[str, ...] = ()  # the names of a step's artifacts
    origin: TaskKey = ""  # in a retry: the task that dispatched this action, or the first task of this child
    instead_of: str = ""  # in a retry: the done action that this one would have repeated with other arguments
    is_in_handler: bool = False  # an action or a child that was called while an error was being handled
    used: Amounts | None = None  # by all of its tries
    within: tuple[str, ...] = ()  # the nested steps that it was made in, from the outermost

    @property
    def is_settled(self) -> bool:
        return self.value is not None or self.expired or (self.failure is not None and self.until is None)


class Verdict(Record, frozen=True):
    """An operator's word on an action: done, with `value`, or else failed for `reason`."""

    by: str
    at: float
    value: str | None = None
    reason: str = ""


def own_name(role: Role, of: str) -> str:
    return f"{OWN}{role}:{of}"


def role_of(name: str) -> str | None:
    """Return the role in one of the engine's own names, or None for a name that the user chose."""
    return name[1:].partition(":")[0] if name.startswith(OWN) else None


def shown_name(name: str) -> str:
    return name.removeprefix(OWN)


async def in_slices(parse: Callable[[bytes], T], stored: Iterable[bytes]) -> list[T]:
    """Parse many records, yielding to the event loop after about each megabyte."""
    parsed, cost = [], 0
    for data in stored:
        parsed.append(parse(data))
        cost += len(data) + 2000
        if cost > 1_000_000:
            cost = 0
            await asyncio.sleep(0)
    return parsed


async def read_calls(store: Store, key: TaskKey, section: Section) -> dict[str, CallRecord]:
    stored = await store.records(key, section)
    return dict(zip(stored, await in_slices(CallRecord.model_validate_json, stored.values()), strict=True))


async def read_all_calls(store: Store, key: TaskKey) -> dict[str, CallRecord]:
    calls = await read_calls(store, key, "calls") | await read_calls(store, key, "actions")
    old = {name: call for name, call in calls.items() if not (call.branch or role_of(name))}
    for name, call in old.items():
        if call.text:  # format 1 put a step's text after all that the function wrote in that turn
            calls[name] = call.model_copy(update={"place": (call.place[0], math.inf, call.place[1])})
    for name in [name for name in old if _was_ours_in_format_1(name, calls)]:
        calls.setdefault(OWN + name, calls.pop(name))
    for name in old:
        _nest_as_now(name, calls, old)
    return calls


def _nest_as_now(name: str, calls: dict[str, CallRecord], old: Mapping[str, CallRecord]) -> None:
    """Mark the steps inside an A2A executor's turn as nested, which format 1 did not record."""
    match = re.match(r"(turn-\d+)(/| began$)", name)
    if match and f"{match[1]} began" in old and not old[name].within:
        call = calls.pop(name).model_copy(update={"within": (match[1],)})
        calls[name if match[2] == "/" else f"{match[1]}/the turn began"] = call


def _was_ours_in_format_1(name: str, calls: Mapping[str, CallRecord]) -> bool:
    """Whether the engine made this record, in format 1, whose own names had no special prefix."""
    role, _, action = name.partition(":")
    if role == "approval":
        return calls[name].kind == "action" and not calls[name].order
    if role == "notify":
        return f"approval:{action}" in calls
    return role == "undo" and action in calls and calls[action].undoable


async def read_problem(store: Store, key: TaskKey, name: str = PROBLEM) -> str | None:
    return (await store.records(key, "about", name)).get(name, b"").decode() or None
