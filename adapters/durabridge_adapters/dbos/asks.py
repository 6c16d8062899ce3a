"""`Ask`: the event that shows a question, and the topic that its answer is sent on.

An event stays set after its question has been answered, and a waiting workflow shows only as PENDING. So it is the
workflow's steps that say whether it waits for a message, and which asking this is.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

from dbos import DBOSClient

from durabridge.contract import Question
from durabridge.drivers import Answer
from durabridge_adapters.workflows.bindings import Binding

RECEIVE: Final = "DBOS.recv"
SET_EVENT: Final = "DBOS.setEvent"
TIMER: Final = "DBOS.sleep"
TRIES: Final = 20
PAUSE_SECONDS: Final = 0.05
RECENT_SECONDS: Final = 5


@dataclass(frozen=True)
class Ask(Binding):
    """`topic` is that of the workflow's `DBOS.recv`."""

    event: str
    topic: str | None = None
    message: Callable[[Answer], Any] | None = None

    def open_in(self, client: DBOSClient, workflow_id: str, number: int) -> Question | None:
        """`number` is this binding's place in its list, and begins the question's id."""
        shown = client.get_event(workflow_id, self.event, 0)
        prompt = self.prompt_for(shown)
        if not prompt:
            return None
        asking = _asking(client, workflow_id)
        if asking is None or prompt != self.prompt_for(client.get_event(workflow_id, self.event, 0)):
            return None  # it does not wait, or it moved on between these reads
        return self.question(f"{number}-{self.event}-{asking}", shown)

    def message_for(self, answer: Answer) -> Any:
        """Raises `Refusal`."""
        value = self.value(answer)
        return self.message(answer) if self.message else value


def _asking(client: DBOSClient, workflow_id: str) -> int | None:
    """The step in which it last got a message, or 0. None unless it has set an event since, and now waits."""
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
    has_set_event = any(name == SET_EVENT and number > received[-1] for number, name in steps.items())
    return received[-1] if has_set_event else None


def _steps_while_it_waits(client: DBOSClient, workflow_id: str) -> dict[int, str] | None:
    """Their names by number, or None if it is not in `recv`."""
    for _ in range(TRIES):
        listed = client.list_workflow_steps(workflow_id, load_output=False)
        steps = {it["function_id"]: it["function_name"] for it in listed}
        # `recv` takes two numbers. Its timer is recorded under the second at once, and the first is left for its end.
        if any(name == TIMER and number > 1 and number - 1 not in steps for number, name in steps.items()):
            return steps
        if len(listed) < 2 or not _has_just_timed_out(client, workflow_id, len(listed) - 2):
            break
        time.sleep(PAUSE_SECONDS)  # it may be about to wait again, in a loop, and its question should not flicker
    return None


def _has_just_timed_out(client: DBOSClient, workflow_id: str, place: int) -> bool:
    [step] = client.list_workflow_steps(workflow_id, offset=place, limit=1)
    age = time.time() - (step["completed_at_epoch_ms"] or 0) / 1000
    return step["function_name"] == RECEIVE and step["output"] is None and age < RECENT_SECONDS
