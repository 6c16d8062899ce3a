"""What a parent stores about its children, and the effects between them."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Final, Literal, TypeAlias

from pydantic import Field, TypeAdapter

from durabridge.contract import Manifest, Question, TaskKey
from durabridge.engine.budgets.model import Cap
from durabridge.engine.task.records import CallRecord, Input, Record
from durabridge.stores import Effect, Records, Store

RESULT: Final = "result"
ERROR: Final = "error"
"""A child keeps for its parent the exact value that it returned, or the `Failure` that it raised."""

_UNWANTED: Final = "unwanted "


class ChildOrder(Record, frozen=True):
    """Everything that a worker needs to start a child. `call` is its name in the parent.

    `is_cleanup` says that the parent was already stopping when it started this child, which is therefore not stopped
    with the others.
    """

    call: str
    manifest: Manifest
    input: Input
    about: dict[str, str] = Field(default_factory=dict)  # further records of that section
    timeout: float | None = None
    is_cleanup: bool = False
    cap: Cap | None = None
    retry_of: TaskKey = ""
    title: str = ""


@dataclass(frozen=True, slots=True)
class Relayed:
    """A child's question, as the parent shows it. It is kept after it closes, until the child has closed it too.

    `is_cleanup` says that it comes from a child that a cancel does not stop, or from a descendant of one.
    """

    question: Question
    child: TaskKey
    id_in_child: str
    is_open: bool = True
    is_cleanup: bool = False


class StartChild(Record, frozen=True):
    to: Literal["start"]
    child: TaskKey


class Forward(Record, frozen=True):
    to: Literal["forward"]
    child: TaskKey
    id_in_child: str
    id_in_parent: str


class StopChildren(Record, frozen=True):
    to: Literal["stop"]


class TellParent(Record, frozen=True):
    to: Literal["report"]


Errand: TypeAlias = StartChild | Forward | StopChildren | TellParent
ERRAND: Final = TypeAdapter[Errand](Annotated[Errand, Field(discriminator="to")])
STOP: Final = StopChildren(to="stop")
REPORT: Final = TellParent(to="report")


def effect(of: TaskKey, errand: Errand) -> Effect:
    """Make the row for an errand. The same errand always has the same row.

    Its queue is named after the owner's partition, so that one owner's thousands of children hold up few others.
    """
    header = errand.encode()
    return Effect(f"{of}.{hashlib.sha256(header).hexdigest()[:24]}", "family", of[:2], header)


def child_key(parent: TaskKey, call: str) -> TaskKey:
    """Derive a child's key. It has its parent's partition prefix, since they have the same owner."""
    return parent[:2] + hashlib.sha256(json.dumps(["child", parent, call]).encode()).hexdigest()[:32]


def ending_name(child: TaskKey) -> str:
    """Name the parent's mail that says how the child ended. Its content is a `CallRecord`."""
    return f"child {child}"


def ending_of(call: CallRecord, mail: Mapping[str, bytes]) -> CallRecord | None:
    """Return how the child that this call started has ended, if the parent has heard."""
    letter = mail.get(ending_name(call.child)) if call.child else None
    return CallRecord.model_validate_json(letter) if letter else None


def result_of(call: CallRecord, mail: Mapping[str, bytes]) -> str | None:
    """Return a call's recorded value, which for a call that started a child is the child's result."""
    ending = ending_of(call, mail)
    if ending is None:
        return call.value
    return None if ending.failure else ending.value or "null"


def unwanted_name(child: TaskKey) -> str:
    """Name the parent's record that asks for this child to be cancelled."""
    return _UNWANTED + child


def ordered_in(records: Records) -> list[TaskKey]:
    return [name for section, name in records if section == "children" and not name.startswith(_UNWANTED)]


async def read_children(store: Store, parent: TaskKey) -> list[TaskKey]:
    """List the children that a task has ordered, whether or not they exist yet."""
    return [name for name in await store.records(parent, "children") if not name.startswith(_UNWANTED)]


def starts_for(records: Records) -> list[StartChild]:
    """Make an errand for each child that these records order or cancel."""
    children = {name.removeprefix(_UNWANTED) for section, name in records if section == "children"}
    return [StartChild(to="start", child=child) for child in sorted(children)]
