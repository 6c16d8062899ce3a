"""Notices when the store's clock is set, or this process was suspended, so that no live worker loses a task over it.

A lease is a time on the store's clock. After a step forward, every lease looks expired until its holder has renewed
it. After a step back, a renewed lease looks expired to a process that has not yet seen the step, since each reads a
server's clock only now and then. Both last a few seconds, which are measured here on the monotonic clock.
"""

import math
import threading
import time
from typing import Final

from durabridge.logs import logger
from durabridge.stores import Clock
from durabridge.stores.clock import SYNC_SECONDS, runs_by_itself

SMALLEST_STEP_SECONDS: Final = 1
SPREAD_SECONDS: Final = SYNC_SECONDS + 1
"""Within this time, every process sees a clock jump that any one of them has seen."""


class ClockWatch:
    """`look` must be called several times a second. A test's clock, which stands still, is not watched."""

    def __init__(self, now: Clock, lease_seconds: float) -> None:
        self.is_real = runs_by_itself(now)
        self.went_back_from = -math.inf  # the latest time that the clock had reached before a step back
        self._now = now
        self._lease_seconds = lease_seconds
        self._looking = threading.Lock()
        self._looked_at, self._last_time = time.monotonic(), now()
        self._disturbed_at = -math.inf
        self._time_before = math.inf
        self._net_step = 0.0

    def look(self) -> None:
        if not self.is_real:
            return
        with self._looking:
            looked_at, now = time.monotonic(), self._now()
            elapsed = looked_at - self._looked_at
            step = now - self._last_time - elapsed
            if abs(step) > SMALLEST_STEP_SECONDS:
                logger.warning("The store's clock jumped %s by %.0f s.", "forward" if step > 0 else "back", abs(step))
                self._note_disturbance(step)
            elif elapsed > max(self._lease_seconds / 2, SMALLEST_STEP_SECONDS):  # the holders may have been paused too
                self._note_disturbance(0)
            self._looked_at, self._last_time = looked_at, now

    def spreads_since_disturbance(self) -> float:
        self.look()
        return (time.monotonic() - self._disturbed_at) / SPREAD_SECONDS

    def has_run_out(self, lease_ends_at: float, length: float = 0) -> bool:
        """Whether a lease has expired. After a clock jump or a pause, its holder first gets time to renew it.

        A lease that is never renewed gets its whole `length` again.
        """
        if lease_ends_at > self._now():
            return False
        self.look()
        return lease_ends_at <= self._time_before or not self._is_settling(length)

    def lease_seconds(self) -> float:
        """How long to make a lease now, so that it also holds for a process that has yet to see a step back."""
        is_spreading = self.spreads_since_disturbance() < 1
        return self._lease_seconds + (max(0, -self._net_step) if is_spreading else 0)

    def _is_settling(self, length: float = 0) -> bool:
        return time.monotonic() - self._disturbed_at < SPREAD_SECONDS + max(length, self._lease_seconds)

    def _note_disturbance(self, step: float) -> None:
        if not self._is_settling():
            self._time_before, self._net_step = math.inf, 0
        self._time_before = min(self._time_before, self._last_time + min(step, 0))
        self._net_step += step
        self._disturbed_at = time.monotonic()
        if step < 0:
            self.went_back_from = max(self.went_back_from, self._last_time)
