"""Who has tasks that are due, as far as this worker knows, and the first few of each.

The due index is in the order of time, so a flood hides whoever comes after it. A worker therefore reads on from where
it last stopped, which shows it each task about once, and notes the owners. When an owner's turn comes, it reads that
owner's part of the index. Neither read costs more for there being more tenants.

A commit can land behind the point that was reached, such as one in a user's long transaction. So a second reading goes
round the whole index, a page at a time. Nothing here has to be right: a claim decides who gets a task.
"""

from collections.abc import Collection, Container
from dataclasses import dataclass, field
from typing import Final

from durabridge.contract import TaskKey
from durabridge.engine.runs.shares import Shares
from durabridge.stores import Due, Owner, Queue, Store

PAGE: Final = 500
PAGES_AT_A_TIME: Final = 20
NOTED_FOR_AN_OWNER: Final = 32
COMMIT_SECONDS: Final = 0.5
"""A task comes due when its commit is decided. Most commits have landed this much later."""


@dataclass(slots=True)
class _Lane:
    """One owner's tasks: the `first` with their due times, and the queues that have more."""

    first: dict[TaskKey, tuple[float, Queue]] = field(default_factory=dict)
    more: set[Queue] = field(default_factory=set)


class Backlog:
    """It keeps the owners who have tasks in the line for `slots`."""

    def __init__(self, store: Store, slots: Shares, most_in_hand: int) -> None:
        self._store = store
        self._slots = slots
        self._most_in_hand = most_in_hand
        self._lanes: dict[Owner, _Lane] = {}
        self._reached: dict[Queue, Due] = {}
        self._going_round: dict[Queue, Due | None] = {}

    async def look(self, queues: Collection[Queue], in_hand: Container[TaskKey]) -> bool:
        """At these queues, which have something due. True if there is more to read."""
        self._reached = {queue: due for queue, due in self._reached.items() if queue in queues}
        self._going_round = {queue: due for queue, due in self._going_round.items() if queue in queues}
        has_more = False
        for queue in queues:
            if queue in self._reached:
                page = await self._read(queue, self._going_round.get(queue), in_hand)
                self._going_round[queue] = page[-1] if len(page) == PAGE else None
            has_more |= await self._read_on(queue, in_hand)
        return has_more

    async def take(self, owner: Owner, in_hand: Container[TaskKey]) -> TaskKey | None:
        """The task of this owner that has been due for longest."""
        lane = self._lanes[owner]
        if not lane.first:
            await self._refill(owner, lane, in_hand)
        key = min(lane.first, key=lane.first.__getitem__, default=None)
        if key:
            del lane.first[key]
        if not (lane.first or (key and lane.more)):
            del self._lanes[owner]
            self._slots.leave(owner)
        return key

    def doubt(self, owner: Owner) -> None:
        """Another worker has taken one of this owner's tasks, and so probably those after it too."""
        if lane := self._lanes.get(owner):
            lane.more |= {queue for _, queue in lane.first.values()}
            lane.first.clear()

    async def _read_on(self, queue: Queue, in_hand: Container[TaskKey]) -> bool:
        after, landed_by = self._reached.get(queue), self._store.now() - COMMIT_SECONDS
        for _ in range(PAGES_AT_A_TIME):
            page = await self._read(queue, after, in_hand)
            if len(page) < PAGE:
                if after and (landed := [due for due in page if due.due_at < landed_by]):
                    self._reached[queue] = landed[-1]
                return False
            after = self._reached[queue] = page[-1]
        return True

    async def _read(self, queue: Queue, after: Due | None, in_hand: Container[TaskKey]) -> list[Due]:
        page = list(await self._store.due(queue, PAGE, after))
        for due_at, key, owner in page:
            if key in in_hand:
                continue
            if owner not in self._lanes:
                self._lanes[owner] = _Lane()
                self._slots.join(owner)
            lane = self._lanes[owner]
            if not lane.more and len(lane.first) < NOTED_FOR_AN_OWNER:
                lane.first[key] = (due_at, queue)
            elif key not in lane.first:
                lane.more.add(queue)
        return page

    async def _refill(self, owner: Owner, lane: _Lane, in_hand: Container[TaskKey]) -> None:
        found: list[tuple[float, TaskKey, Queue]] = []
        for queue in list(lane.more):
            # Tasks whose claims are on their way are still listed, so it may take a second, longer read to pass them.
            for limit in (2 * NOTED_FOR_AN_OWNER, NOTED_FOR_AN_OWNER + self._most_in_hand):
                page = await self._store.due(queue, limit, None, owner)
                new = [(due_at, key, queue) for due_at, key, _ in page if key not in in_hand]
                if len(page) < limit or len(new) >= NOTED_FOR_AN_OWNER:
                    break
            found += new
            if len(page) < limit:
                lane.more.discard(queue)
        found.sort()
        lane.first = {key: (due_at, queue) for due_at, key, queue in found[:NOTED_FOR_AN_OWNER]}
        lane.more |= {queue for _, _, queue in found[NOTED_FOR_AN_OWNER:]}
