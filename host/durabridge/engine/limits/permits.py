"""The permits that one run holds, and how it takes them."""

import asyncio
import secrets
from collections.abc import Sequence
from contextvars import Context as Variables
from contextvars import ContextVar
from functools import partial
from typing import Final

from durabridge import telemetry
from durabridge.engine.limits.limit import LimitRule
from durabridge.engine.limits.limiter import Edit, Limiter, Limiters, NoPermit, PermitRequest
from durabridge.engine.limits.tally import Tally
from durabridge.engine.runs.ledger import Ledger

ARRIVAL_SECONDS: Final = 1
"""A provider counts a request when it arrives, so a try counts as starting this much later, or when it ends."""


class Permit:
    """Permission for one try, under each of its `rules`."""

    def __init__(self, permits: "Permits", id: str, rules: Sequence[LimitRule]) -> None:
        self.rules = rules
        self.is_held = True
        self.is_lent = False  # whether a call inside the step has borrowed it
        self._permits = permits
        self._id = id
        self._has_started = False
        self._arrival: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self._has_started = True
        if self.is_held and any(rule.per_minute for rule in self.rules):
            loop = asyncio.get_running_loop()
            self._arrival = loop.call_later(ARRIVAL_SECONDS, self._has_arrived, context=Variables())

    def pause_all(self, seconds: float) -> None:
        if seconds:
            self._edit(partial(Tally.pause, until=self._now() + seconds))
            for rule in self.rules:
                telemetry.limit_pauses.add(1, {telemetry.LIMIT_NAME: rule.name})

    def give_back(self) -> None:
        """Release the permit. If it was never used, it does not count against the rate."""
        if self._arrival:
            self._arrival.cancel()
        if self.is_held:
            self.is_held = False
            self._permits.held.discard(self)
            started_by = self._now() if self._has_started else None
            self._edit(partial(Tally.give_back, permit=self._id, started_by=started_by))

    def _has_arrived(self) -> None:
        self._edit(partial(Tally.count_start, permit=self._id, at=self._now()))

    def _edit(self, edit: Edit) -> None:
        for rule in self.rules:
            self._permits.limiter(rule).edit(edit)

    def _now(self) -> float:
        return self._permits.limiters.store.now()


current_permit: Final[ContextVar[Permit | None]] = ContextVar("permit", default=None)


class Permits:
    def __init__(self, ledger: Ledger, limiters: Limiters) -> None:
        self.limiters = limiters
        self.held: set[Permit] = set()
        self._ledger = ledger
        self._rows: set[str] = set()  # the rows that this run has changed

    async def take(self, rules: Sequence[LimitRule], most: int) -> list[Permit] | NoPermit:
        """Take up to `most` permits that hold under all the rules. This waits out an outage, and can be cancelled."""
        prefix = secrets.token_hex(6)
        asked = [f"{prefix}{number:x}" for number in range(most)]
        ids: Sequence[str] = asked
        granted: set[str] = set()
        try:
            for index, rule in enumerate(rules):
                reply = await self._ask(rule, ids)
                if isinstance(reply, NoPermit):
                    telemetry.limit_waits.add(1, {telemetry.LIMIT_NAME: rule.name})
                    for earlier in rules[:index]:
                        self.limiter(earlier).edit(
                            partial(Tally.set_aside, permit=ids[0], now=self.limiters.store.now())
                        )
                    return reply
                ids = reply
            permits = [Permit(self, id, rules) for id in ids]
            self.held.update(permits)
            granted.update(ids)
            return permits
        finally:
            spare = [id for id in asked if id not in granted]
            for rule in rules if spare else ():
                self.limiter(rule).edit(partial(_give_back_unused, spare))

    def limiter(self, rule: LimitRule) -> Limiter:
        """Get a rule's limiter to make a change, and remember to wait for that change when the run ends."""
        self._rows.add(rule.row)
        return self.limiters.at(rule.row)

    async def give_all_back(self) -> None:
        """Release every permit at the end of a run, once none of its code is running."""
        for permit in list(self.held):
            permit.give_back()
        rows, self._rows = self._rows, set()
        if rows:
            await self.limiters.catch_up(list(rows))

    async def _ask(self, rule: LimitRule, ids: Sequence[str]) -> Sequence[str] | NoPermit:
        request = PermitRequest(rule, self._ledger.header.task, self._ledger.lease, ids)
        self.limiter(rule).ask(request)
        return await request.reply


def _give_back_unused(permits: Sequence[str], tally: Tally) -> None:
    for permit in permits:
        tally.give_back(permit, started_by=None)
