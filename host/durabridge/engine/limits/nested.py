"""Limits for a `@step` that is called inside another step. Its task cannot park, so the call waits in place."""

import asyncio
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from durabridge.engine.errors import Unwinding
from durabridge.engine.limits.limit import Limit
from durabridge.engine.limits.permits import Permit, current_permit
from durabridge.engine.limits.waiting import PermitQueues
from durabridge.engine.runs.attempts import Attempt
from durabridge.engine.runs.waits import Kind
from durabridge.retry_after import asked_pause


class Limited:
    def __init__(
        self, queues: PermitQueues, attempt: Attempt, name: str, limits: Sequence[Limit], fn: partial[Any]
    ) -> None:
        self._queues = queues
        self._run = queues.run
        self._attempt = attempt
        self._name = name
        self._rules = queues.rules_for(limits, fn)

    async def call(self, fn: partial[Any]) -> Any:
        if self._borrows():
            return await fn()
        with self._using(await self._permit(), operator.call):
            return await fn()

    def call_in_thread(self, fn: partial[Any]) -> Any:
        if self._borrows():
            return fn()
        loop = self._run.loop
        if asyncio._get_running_loop() is loop:
            raise RuntimeError(
                f"{self._name} has a limit and is not async, so it cannot wait inside the async step "
                f"{self._attempt.name!r}. Write `await asyncio.to_thread({self._name}, ...)`."
            )
        permit = asyncio.run_coroutine_threadsafe(self._permit(), loop).result()
        with self._using(permit, loop.call_soon_threadsafe):
            return fn()

    def _borrows(self) -> bool:
        """Use the outer step's permit, if it has one. Waiting for a second permit while holding one could deadlock."""
        outer = current_permit.get()
        if outer is None:
            return False
        if outer.is_lent or not set(self._rules) <= set(outer.rules):
            raise RuntimeError(
                f"{self._name} has a limit, and was called inside {self._attempt.name!r}, which holds a permit "
                "already. That is good for one call under the same limits. Take the limit off the outer step."
            )
        outer.is_lent = True
        return True

    async def _permit(self) -> Permit:
        attempt, given = self._attempt, asyncio.Future[Permit]()
        if attempt.is_cut_off or attempt.passage.closed:
            raise Unwinding

        def take(permit: Permit) -> None:
            if given.done():
                permit.give_back()
            else:
                given.set_result(permit)

        queue = self._queues.join(self._rules, Kind.INNER, take)
        try:
            with attempt.waiting_for(given):
                return await given
        except asyncio.CancelledError:
            queue.leave(take)
            if given.done() and not given.cancelled():
                given.result().give_back()
            raise

    @contextmanager
    def _using(self, permit: Permit, on_loop: Callable[..., object]) -> Iterator[None]:
        token = current_permit.set(permit)
        on_loop(permit.start)
        on_loop(self._attempt.count_permits, 1)
        try:
            yield
        except Exception as error:
            on_loop(permit.pause_all, asked_pause(error, self._run.resources.now()))
            raise
        finally:
            on_loop(permit.give_back)
            on_loop(self._attempt.count_permits, -1)
            current_permit.reset(token)
