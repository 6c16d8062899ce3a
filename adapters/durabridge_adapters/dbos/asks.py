"""`Ask`: the event that shows a question, and the topic that its answer is sent on.

An event stays set after its question has been answered, and a waiting workflow shows only as PENDING. So it is the
workflow's steps, and the history of its events, that say whether it waits for a message, and which asking this is.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

from dbos import DBOSClient
from sqlalchemy import func, select

from durabridge.contract import Question
from durabridge.drivers import Answer
from durabridge.logs import warn_seldom
from durabridge_adapters.workflows.bindings import Binding, BoundAnswer

RECEIVE: Final = "DBOS.recv"
TIMER: Final = "DBOS.sleep"
TRIES: Final = 20
PAUSE_SECONDS: Final = 0.05
RECENT_SECONDS: Final = 5
MARGIN_SECONDS: Final = 5
"""An approval closes this long before its `recv` times out, which allows for a commit and for clocks that differ."""
ADVICE: Final = f"If it should be, set the event before each recv, and wait there for more than {MARGIN_SECONDS} s."


@dataclass(frozen=True)
class Ask(Binding):
    """`topic` is that of the workflow's `DBOS.recv`."""

    event: str
    topic: str | None = None
    message: Callable[[BoundAnswer], Any] | None = None

    def open_in(self, client: DBOSClient, workflow_id: str, number: int) -> Question | None:
        """`number` is this binding's place in its list, and begins the question's id."""
        shown = client.get_event(workflow_id, self.event, 0)
        prompt = self.prompt_for(shown)
        if not prompt:
            return None
        asking = (_approving if self.is_approval else _asking)(client, workflow_id, self.event)
        if asking is None or prompt != self.prompt_for(client.get_event(workflow_id, self.event, 0)):
            return None  # it does not wait, or it moved on between these reads
        return self.question(f"{number}-{self.event}-{asking}", shown)

    def message_for(self, answer: Answer) -> Any:
        """Raises `Refusal`."""
        value = self.value(answer)
        return self.message(self.bound(answer)) if self.message else value

    def send(self, client: DBOSClient, workflow_id: str, answer: Answer, message: Any, form: Any) -> None:
        """A message stays in its topic for any later `recv`, so an approval goes only while its own still waits."""
        if not self.is_approval:
            return client.send(workflow_id, message, self.topic, answer.id, serialization_type=form)
        set_in = int(answer.question.id.rpartition("-")[2])
        closes_at = _closing_time(client, workflow_id, set_in)
        if closes_at is None or _last_set_in(client, workflow_id, self.event) != set_in:
            return None
        with client._sys_db.engine.connect() as connection, connection.begin() as transaction:
            client.send_in_transaction(connection, workflow_id, message, self.topic, answer.id, serialization_type=form)
            if time.time() >= closes_at:  # after the insert, which may have been slow
                transaction.rollback()
        return None


def _approving(client: DBOSClient, workflow_id: str, event: str) -> int | None:
    """The number of the step that set the event, if an approval is open.

    It is open only while the workflow waits in its first `recv` since that step, with time to spare.
    """
    set_in = _last_set_in(client, workflow_id, event)
    closes_at = _closing_time(client, workflow_id, set_in)
    if closes_at is not None and time.time() < closes_at:
        return set_in
    if closes_at is not None or _waits_after_a_timeout(client, workflow_id, set_in):
        problem = f"The approval in the event {event} of {workflow_id} is not shown: its recv has run out of time."
        warn_seldom(f"{problem} {ADVICE}", seconds=math.inf)
    return None


def _waits_after_a_timeout(client: DBOSClient, workflow_id: str, set_in: int) -> bool:
    steps = _steps(client, workflow_id)
    ended = [place for place, (number, name) in enumerate(steps.items()) if name == RECEIVE and number > set_in]
    if not (ended and _open_timers(steps)):
        return False
    return client.list_workflow_steps(workflow_id, offset=ended[-1], limit=1)[0]["output"] is None


def _closing_time(client: DBOSClient, workflow_id: str, set_in: int) -> float | None:
    """Until when the first `recv` after that step can safely be sent to. None if it has ended, or not begun."""
    steps = _steps(client, workflow_id)
    timers = [it for it in _open_timers(steps) if it > set_in]
    if not timers or any(name == RECEIVE and number > set_in for number, name in steps.items()):
        return None
    [timer] = client.list_workflow_steps(workflow_id, offset=list(steps).index(timers[0]), limit=1)
    if timer["function_id"] != timers[0]:  # the `recv` has just ended, and took that place in the list
        return None
    return float(timer["output"] or 0) - MARGIN_SECONDS


def _asking(client: DBOSClient, workflow_id: str, event: str) -> int | None:
    """The number of the step that last received a message, or 0, if a question is open.

    It is open only if the workflow has set the event since that step, and is now waiting.
    """
    steps = _steps_while_it_waits(client, workflow_id)
    if steps is None:
        return None
    names = list(steps.values())
    if RECEIVE not in names:
        return 0
    later = client.list_workflow_steps(workflow_id, offset=names.index(RECEIVE))
    received = [it["function_id"] for it in later if it["function_name"] == RECEIVE and it["output"] is not None]
    if not received:  # each timed out
        return 0
    return received[-1] if _last_set_in(client, workflow_id, event) > received[-1] else None


def _last_set_in(client: DBOSClient, workflow_id: str, event: str) -> int:
    """The number of the step that last set it. The system database has that, but the client has no method for it."""
    database = client._sys_db
    history = database.tables.workflow_events_history.c
    query = select(func.max(history.function_id)).where(history.workflow_uuid == workflow_id, history.key == event)
    with database.engine.connect() as connection:
        return connection.scalar(query) or 0


def _steps(client: DBOSClient, workflow_id: str) -> dict[int, str]:
    """The names of the workflow's steps by number, in order."""
    listed = client.list_workflow_steps(workflow_id, load_output=False)
    return {it["function_id"]: it["function_name"] for it in listed}


def _open_timers(steps: dict[int, str]) -> list[int]:
    """The timers of the `recv` calls that are still waiting.

    A `recv` takes two step numbers. Its timer is recorded under the second at once, and the first when it ends.
    """
    return [number for number, name in steps.items() if name == TIMER and number > 1 and number - 1 not in steps]


def _steps_while_it_waits(client: DBOSClient, workflow_id: str) -> dict[int, str] | None:
    """The names of the workflow's steps by number, or None if it is not waiting in `recv`."""
    for _ in range(TRIES):
        steps = _steps(client, workflow_id)
        if _open_timers(steps):
            return steps
        if len(steps) < 2 or not _has_just_timed_out(client, workflow_id, len(steps) - 2):
            break
        time.sleep(PAUSE_SECONDS)  # it may be about to wait again, in a loop, and its question should not flicker
    return None


def _has_just_timed_out(client: DBOSClient, workflow_id: str, place: int) -> bool:
    [step] = client.list_workflow_steps(workflow_id, offset=place, limit=1)
    age = time.time() - (step["completed_at_epoch_ms"] or 0) / 1000
    return step["function_name"] == RECEIVE and step["output"] is None and age < RECENT_SECONDS
