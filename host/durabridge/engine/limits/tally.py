"""What the row of a limit holds, and the arithmetic on it. Nothing here does I/O.

Its size is bounded by the limit's own numbers, however many tasks wait.
"""

import math
import sys
from collections.abc import Sequence
from typing import Final

from pydantic import BaseModel

from durabridge.contract import TaskKey
from durabridge.engine.limits.limit import LimitRule

MINUTE: Final = 60.0
SLICES: Final = 240
"""A minute has this many slices. The starts in one slice are stored as one entry, with the time of the latest."""

SPACING: Final = 1e-3
"""The gap between one tenant's places in the line. It is small, since places are due times that must be in the past."""
MOST_TENANTS: Final = 100


class Held(BaseModel):
    """A permit in use. `overdue` is when an audit first found its lease expired."""

    task: TaskKey
    lease: str
    is_in_starts: bool = False
    overdue: float | None = None


class Aside(BaseModel):
    """A permit that is kept for one task.

    Either the task was called from the line with `ticket`, or its run under `lease` left the permit here to wait for
    a later limit.
    """

    since: float
    ticket: int = 0
    lease: str = ""


class Tally(BaseModel):
    """`front` is the place in line that was called last, and `tails` has each waiting tenant's last place."""

    rule: LimitRule
    held: dict[str, Held] = {}
    aside: dict[TaskKey, Aside] = {}
    starts: list[tuple[float, int]] = []
    paused_until: float = 0
    audit_at: float = 0
    front: float = 0
    tails: dict[str, float] = {}
    forgotten_tail: float = 0

    def encode(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode()

    def forget_the_past(self, now: float) -> None:
        self.starts = [(at, count) for at, count in self.starts if at + MINUTE > now]
        self.tails = {tenant: tail for tenant, tail in self.tails.items() if tail > self.front}

    def room(self, now: float) -> int:
        """Count the permits that can still be given. One whose try has not begun counts against the rate already."""
        if now < self.paused_until:
            return 0
        room = sys.maxsize
        if self.rule.at_once:
            room = self.rule.at_once - len(self.held)
        if self.rule.per_minute:
            about_to_start = sum(not it.is_in_starts for it in self.held.values())
            room = min(room, self.rule.per_minute - about_to_start - sum(count for _, count in self.starts))
        return max(0, room - len(self.aside))

    def take(self, permits: Sequence[str], task: TaskKey, lease: str, now: float, *, is_behind: bool) -> list[str]:
        """Take as many permits as fit. A task that `is_behind` others gets only what was set aside for it."""
        taken = [it for it in permits if it in self.held]  # already taken, if a commit's reply was lost
        if not taken:
            is_called = self.aside.pop(task, None) is not None
            allowed = int(is_called) if is_behind else len(permits)
            taken = list(permits[: min(self.room(now), allowed)])
            self.held |= {it: Held(task=task, lease=lease) for it in taken}
        return taken

    def count_start(self, permit: str, at: float) -> None:
        held = self.held.get(permit)
        if held is None or held.is_in_starts or not self.rule.per_minute:
            return
        held.is_in_starts = True
        count = 1
        while self.starts and _slice_of(self.starts[-1][0]) >= _slice_of(at):
            latest, more = self.starts.pop()
            at, count = max(at, latest), count + more
        self.starts.append((at, count))
        if not self.rule.at_once:
            del self.held[permit]

    def give_back(self, permit: str, started_by: float | None) -> None:
        if started_by is not None:
            self.count_start(permit, started_by)
        self.held.pop(permit, None)

    def set_aside(self, permit: str, now: float) -> None:
        held = self.held.pop(permit, None)
        if held:
            self.aside.setdefault(held.task, Aside(since=now, lease=held.lease))

    def pause(self, until: float) -> None:
        self.paused_until = max(self.paused_until, until)

    def next_place(self, tenant: str, weight: float) -> float:
        """Give a place by fair queuing: behind the tenant's own tasks, or near the front if it has none waiting."""
        tail = max(self.front, self.tails.get(tenant, self.forgotten_tail))
        order_of_arrival = len(self.tails) / MOST_TENANTS / 10 if tenant not in self.tails else 0
        place = self.tails[tenant] = tail + SPACING * (1 / weight + order_of_arrival)
        if len(self.tails) > MOST_TENANTS:
            shortest = min(self.tails, key=self.tails.__getitem__)
            self.forgotten_tail = max(self.forgotten_tail, self.tails.pop(shortest))
        return place

    def is_unused(self, now: float) -> bool:
        return not (self.held or self.aside or self.starts or now < self.paused_until)

    def due_at(self, now: float, *, has_line: bool) -> float:
        """Return when the row next needs a pass of its own: to call the next task, to audit, or to be removed."""
        times = [self.audit_at] if self.held or self.aside else []
        if has_line and now < self.paused_until:
            times.append(self.paused_until)
        elif has_line and self.starts:
            times.append(self.starts[0][0] + MINUTE)
        last_start = self.starts[-1][0] if self.starts else -math.inf
        return min(times, default=max(self.audit_at, self.paused_until, last_start + MINUTE))


def _slice_of(at: float) -> int:
    return int(at * SLICES / MINUTE)
