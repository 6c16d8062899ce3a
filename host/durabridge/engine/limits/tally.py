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
"""Starts within one such part of a minute are kept as one entry, with the time of the latest."""

TURN: Final = 1e-3
"""How far apart in the line one tenant's tasks stand. A place is stored as a due time, so it must stay in the past."""
MOST_TENANTS: Final = 100


class Held(BaseModel):
    """`overdue` is when its lease had run out, if the last audit found that it had."""

    task: TaskKey
    lease: str
    is_in_starts: bool = False
    overdue: float | None = None


class Aside(BaseModel):
    """A permit that waits for its task, which was called by `ticket`, or else left it here under `lease`."""

    since: float
    ticket: int = 0
    lease: str = ""


class Tally(BaseModel):
    """`front` is the place in the line that was last called, and `tails` the last place of each tenant behind it."""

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
        """How many more permits can be given. One whose try has yet to begin counts against the rate already."""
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
        taken = [it for it in permits if it in self.held]  # by a commit whose reply was lost
        if not taken:
            is_called = self.aside.pop(task, None) is not None
            taken = list(permits[: min(self.room(now), int(is_called) if is_behind else sys.maxsize)])
            self.held |= {it: Held(task=task, lease=lease) for it in taken}
        return taken

    def count_start(self, permit: str, at: float) -> None:
        held = self.held.get(permit)
        if held is None or held.is_in_starts or not self.rule.per_minute:
            return
        held.is_in_starts, count = True, 1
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
        """Fair queuing: behind the tenant's own tasks, and so near the front for a tenant that has none there."""
        tail = max(self.front, self.tails.get(tenant, self.forgotten_tail))
        order_of_arrival = len(self.tails) / MOST_TENANTS / 10 if tenant not in self.tails else 0
        place = self.tails[tenant] = tail + TURN * (1 / weight + order_of_arrival)
        if len(self.tails) > MOST_TENANTS:
            shortest = min(self.tails, key=self.tails.__getitem__)
            self.forgotten_tail = max(self.forgotten_tail, self.tails.pop(shortest))
        return place

    def is_unused(self, now: float) -> bool:
        return not (self.held or self.aside or self.starts or now < self.paused_until)

    def due_at(self, now: float, *, has_line: bool) -> float:
        """When the row needs a look even if nobody asks or gives back: to call the next, to audit, or to remove it."""
        times = [self.audit_at] if self.held or self.aside else []
        if has_line and now < self.paused_until:
            times.append(self.paused_until)
        elif has_line and self.starts:
            times.append(self.starts[0][0] + MINUTE)
        last_start = self.starts[-1][0] if self.starts else -math.inf
        return min(times, default=max(self.audit_at, self.paused_until, last_start + MINUTE))


def _slice_of(at: float) -> int:
    return int(at * SLICES / MINUTE)
