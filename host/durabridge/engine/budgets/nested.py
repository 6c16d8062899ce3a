"""Budgets for a `@step` that is called inside another step. Its task cannot park, so the call waits in place."""

import asyncio
import math
import operator
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Final

from durabridge.engine.budgets.budget import reservation
from durabridge.engine.budgets.gate import BudgetGate, current_gate
from durabridge.engine.errors import Unwinding
from durabridge.engine.limits.permits import current_permit
from durabridge.engine.runs.attempts import Attempt
from durabridge.engine.runs.finals import is_in_finally, is_in_sync_finally
from durabridge.engine.runs.waits import Kind, Wait

LONGEST_WAIT_WITH_PERMIT: Final = 60
"""Seconds that a call with a permit waits for other steps' reservations. They may be waiting for that permit."""


class Budgeted:
    """Runs one such call. The `limited` argument of its methods runs a function under the step's limits.

    Budgets are checked before limits, so that a call does not hold a permit that the steps it waits for may need.
    """

    def __init__(self, outer: BudgetGate, attempt: Attempt, fn: partial[Any], options: Mapping[str, Any]) -> None:
        is_cleanup = isinstance(sys.exception(), asyncio.CancelledError) or is_in_finally() or is_in_sync_finally()
        wanted = None if is_cleanup else reservation(fn, options)
        self._gate = None if wanted is None else BudgetGate(outer.run, wanted, outer)
        self._run = outer.run
        self._attempt = attempt
        self._fn = fn

    async def call(self, limited: Callable[[partial[Any]], Awaitable[Any]]) -> Any:
        async def checked_again() -> Any:
            await self._enter_again()
            with self._under_way(operator.call):
                return await self._fn()

        with self._as_current(operator.call):
            await self._enter()
            return await limited(partial(checked_again))

    def call_in_thread(self, limited: Callable[[partial[Any]], Any]) -> Any:
        loop = self._run.loop
        is_on_loop = asyncio._get_running_loop() is loop
        on_loop = operator.call if is_on_loop else loop.call_soon_threadsafe

        def checked_again() -> Any:
            if not is_on_loop:
                asyncio.run_coroutine_threadsafe(self._enter_again(), loop).result()
            with self._under_way(on_loop):
                return self._fn()

        with self._as_current(on_loop):
            if not is_on_loop:
                asyncio.run_coroutine_threadsafe(self._enter(), loop).result()
            elif self._gate:
                self._gate.enter_at_once()
            return limited(partial(checked_again))

    async def _enter_again(self) -> None:
        """A call that reserves nothing must be checked again, since the budget may run out while it awaits a permit."""
        if self._gate and not self._gate.wanted and self._run.meter.known_shortage({}):
            await self._enter()

    async def _enter(self) -> None:
        gate = self._gate
        if gate is None:
            return
        self._stop_if_over()
        now, give_up_at = self._run.resources.now, math.inf
        try:
            while not await gate.enter():
                if gate.shortage and gate.shortage.is_at_cap:  # it waits for a person
                    give_up_at = math.inf
                elif current_permit.get():
                    give_up_at = min(give_up_at, now() + LONGEST_WAIT_WITH_PERMIT)
                if now() > give_up_at:
                    raise TimeoutError(
                        f"{self._attempt.name!r} holds a limit's permit, and has waited too long for what other steps "
                        "have reserved of a budget. Give it a reserve= that covers the steps inside it."
                    )
                await self._wait_at(gate)
        except BaseException:
            gate.give_up()
            raise

    async def _wait_at(self, gate: BudgetGate) -> None:
        self._stop_if_over()
        gate.waits_in_place = True
        woken = asyncio.Future[None]()
        wait = gate.held(Wait(Kind.INNER, lambda: None if woken.done() else woken.set_result(None), until=0))
        self._run.waits.add(wait)
        try:
            with self._attempt.waiting_for(woken):
                await woken
        finally:
            self._run.waits.discard(wait)

    def _stop_if_over(self) -> None:
        if self._attempt.is_cut_off or self._attempt.passage.closed:
            raise Unwinding

    @contextmanager
    def _as_current(self, on_loop: Callable[..., object]) -> Iterator[None]:
        token = current_gate.set(self._gate)
        try:
            yield
        finally:
            current_gate.reset(token)
            if self._gate:
                on_loop(self._gate.release)

    @contextmanager
    def _under_way(self, on_loop: Callable[..., object]) -> Iterator[None]:
        """Keep the outer step's timeout running, even if its other calls wait for what this one has reserved."""
        on_loop(self._attempt.count_permits, 1)
        try:
            yield
        finally:
            on_loop(self._attempt.count_permits, -1)
