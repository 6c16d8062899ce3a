"""Hides damaged rows from `due` for a while. They stay due, and would otherwise hold up the rows behind them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from durabridge.logs import logger
from durabridge.stores.interface import Clock
from durabridge.stores.model import Damaged

QUARANTINE_SECONDS: Final = 30


class Quarantine:
    def __init__(self, now: Clock) -> None:
        self._now = now
        self._until: dict[str, float] = {}

    def __contains__(self, key: str) -> bool:
        return self._now() < self._until.get(key, -math.inf)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """If the block raises `Damaged`, quarantines that row and logs it, unless it is in quarantine already."""
        try:
            yield
        except Damaged as error:
            if error.key not in self:
                self._until[error.key] = self._now() + QUARANTINE_SECONDS
                logger.error("%s It is kept as it is. Restore it from a backup.", error)
            raise
