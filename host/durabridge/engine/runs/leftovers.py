"""What becomes of the calls and branches that are still going when a task's function ends, or is stopped.

After a return, actions are finished, and so are steps that had only just been started. All else is cancelled, as
`asyncio.run` would cancel it, and may then clean up. This happens only while the function is still, so a replay
does it at the same points.
"""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from durabridge.engine.runs.branches import Branches


@dataclass(slots=True)
class OpenCall:
    """A `ctx` call that a branch is waiting for."""

    name: str
    kind: str
    task: asyncio.Task[Any] | None
    position: float  # the last turn before it was made
    is_cleanup: bool


def calls_to_finish(calls: Collection[OpenCall], returned_at: float) -> list[OpenCall]:
    return [call for call in calls if call.kind == "action" or (call.kind == "step" and call.position == returned_at)]


def lost_action(calls: Collection[OpenCall], branches: Branches, returned_at: float) -> str | None:
    """Why the task must not complete, if its function has returned and left an action that cannot be finished."""
    advice = "Await it, or cancel it."
    for call in calls:
        if call.kind == "approval of an action":
            return f"The function returned while action {call.name!r} waited for its approval. {advice}"
    for task in branches.living():
        branch = branches.by_task[task]
        is_just_started = branch.born_at == returned_at and not (branch.has_used_ctx or task.cancelling())
        if is_just_started and "action" in branches.calls_ahead(task):
            name = getattr(task.get_coro(), "__name__", "")
            return f"The function returned before its branch {name!r} came to its action. {advice}"
    return None


def next_to_cancel(calls: Collection[OpenCall], branches: Branches) -> list[asyncio.Task[Any]]:
    """Choose the branches to cancel now. Parents go first, or their second cancel would cut a child's cleanup short."""
    cleaning = {branches.by_task.get(call.task) for call in calls if call.task and call.is_cleanup}
    own = [branches.by_task[task] for task in branches.own() if not task.cancelling()]
    untouched = {it for it in own if it.task and not (it.task.cancelling() or it.is_cleanup or it in cleaning)}
    top = min((branch.depth for branch in untouched), default=0)
    tasks = [it.task for it in sorted(untouched, key=lambda it: it.id) if it.task and it.depth == top]
    # Then any call that the cancel did not reach, because it was shielded or swallowed.
    return tasks or [call.task for call in calls if call.task and not call.is_cleanup]
