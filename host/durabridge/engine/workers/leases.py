"""Keeps this process's leases alive.

A lease is a worker's exclusive right to run a task, and it lasts `lease_seconds`. The store keeps its expiry as the
task's due time. So if the worker dies, the task simply becomes due, and another worker takes it over.

A live worker renews all of its leases together, four times in each lease period. It does that from a thread, so that
user code which blocks the event loop does not lose its task. If the loop stays blocked for longer than `stall_seconds`,
the thread stops renewing, and the tasks go to other workers.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Collection
from typing import Final

from durabridge.contract import TaskKey, Unavailable
from durabridge.engine.runs.outages import Outages
from durabridge.engine.upkeep.clock_watch import ClockWatch
from durabridge.logs import logger
from durabridge.settings import Settings
from durabridge.stores import Store

LOOK_SECONDS: Final = 0.25


class LeaseKeeper:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        outages: Outages,
        held: Callable[[], Collection[tuple[TaskKey, str]]],
        clock: ClockWatch,
    ) -> None:
        self._store = store
        self._settings = settings
        self._outages = outages
        self._held = held
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._unanswered_since: float | None = None
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep, name="durabridge-leases", daemon=True)
        self._thread.start()

    async def close(self) -> None:
        self._closed.set()
        await asyncio.to_thread(self._thread.join)

    def _keep(self) -> None:
        interval = self._settings.lease_seconds / 4
        renew_at = time.monotonic() + interval
        while not self._closed.wait(min(LOOK_SECONDS, max(0, renew_at - time.monotonic()))):
            # Renew at once after the clock jumps, since a process that starts now cannot know that it did.
            if self._clock.spreads_since_disturbance() < 1 or time.monotonic() >= renew_at:
                self._renew()
                renew_at = time.monotonic() + interval

    def _renew(self) -> None:
        held = self._held()
        if not held:
            return
        if self._stalled_for() > self._settings.stall_seconds:
            logger.error("The event loop is blocked past stall_seconds. Its tasks go to other workers.")
            return
        try:
            self._store.renew(held, self._clock.lease_seconds())
        except Unavailable as error:
            self._outages.note(error)
        except Exception:  # or this thread would end, and every later task here would lose its lease
            logger.exception("The store failed to renew leases. It will be tried again.")

    def _stalled_for(self) -> float:
        """Return how long the event loop has left our ping unanswered. If none is outstanding, send one."""
        since = self._unanswered_since
        if since is None:
            since = self._unanswered_since = time.monotonic()
            self._loop.call_soon_threadsafe(setattr, self, "_unanswered_since", None)
        return time.monotonic() - since
