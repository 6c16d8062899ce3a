"""What the runs of one process know of their store's failures."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from durabridge.contract import Unavailable
from durabridge.logs import logger, type_and_message
from durabridge.stores import Damaged


class Outages:
    """Remembers when the store last failed, and logs an outage once and not once for every task."""

    def __init__(self) -> None:
        self._last = -math.inf

    def note(self, error: Unavailable) -> None:
        if isinstance(error, Damaged):  # that is one row's trouble, and is logged where it is found
            return
        if not self.within(10):
            cause = error.__cause__ or error
            logger.error("The store is failing, and tasks wait until it is back. %s", type_and_message(cause))
        self._last = time.monotonic()

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            self.note(error)
            raise

    def within(self, seconds: float) -> bool:
        return time.monotonic() - self._last < seconds
