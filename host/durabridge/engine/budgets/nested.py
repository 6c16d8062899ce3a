"""A `@step` that is called inside another step is held to the budgets too. It cannot park, so it waits where it is."""

import asyncio
import math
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
    """One such call. `limited` runs a function under the step's limits.

    The budgets come first, so that a call does not keep a permit from the steps whose reservations it waits for.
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
            if self._is_spent_meanwhile():
                await self._enter()
            with self._under_way(_at_once):
                return await self._fn()

        with self._as_current(_at_once):
            await self._enter()
            return await limited(partial(checked_again))

    def call_in_thread(self, limited: Callable[[partial[Any]], Any]) -> Any:
        loop = self._run.loop
        is_on_loop = asyncio._get_running_loop() is loop
        on_loop = _at_once if is_on_loop else loop.call_soon_threadsafe

        async def enter_again() -> None:
            if self._is_spent_meanwhile():
                await self._enter()

        def checked_again() -> Any:
            if not is_on_loop:
                asyncio.run_coroutine_threadsafe(enter_again(), loop).result()
            with self._under_way(on_loop):
                return self._fn()

        with self._as_current(on_loop):
            if not is_on_loop:
                asyncio.run_coroutine_threadsafe(self._enter(), loop).result()
            elif self._gate:
                self._gate.enter_at_once()
            return limited(partial(checked_again))

    def _is_spent_meanwhile(self) -> bool:
        """While it waited for a permit, with nothing reserved."""
        return self._gate is not None and not self._gate.wanted and self._run.meter.known_shortage({}) is not None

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
        called, waits = asyncio.Future[None](), self._run.waits
        wait = waits.add(gate.held(Wait(Kind.INNER, lambda: None if called.done() else called.set_result(None), 0)))
        try:
            with self._attempt.waiting_for(called):
                await called
        finally:
            waits.discard(wait)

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
        """The outer step's timeout runs, even if its other calls wait for what this one has reserved."""
        on_loop(self._attempt.count_permits, 1)
        try:
            yield
        finally:
            on_loop(self._attempt.count_permits, -1)


def _at_once(then: Callable[..., object], *args: object) -> None:
    then(*args)
