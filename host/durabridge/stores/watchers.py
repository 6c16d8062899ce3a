"""Fans a store's change hints out to those who watch a task in this process."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from durabridge.contract import TaskKey


class Watchers:
    def __init__(self) -> None:
        # For each task, its watchers and the last version that each was told of.
        self._told: dict[TaskKey, dict[Callable[[int], None], int]] = {}
        self.any = asyncio.Event()

    def keys(self) -> tuple[TaskKey, ...]:
        return tuple(self._told)

    @contextmanager
    def watch(self, key: TaskKey, hint: Callable[[int], None]) -> Iterator[None]:
        watchers = self._told.setdefault(key, {})
        watchers[hint] = 0
        self.any.set()
        try:
            yield
        finally:
            del watchers[hint]
            if not watchers:
                del self._told[key]
            if not self._told:
                self.any.clear()

    def hint(self, key: TaskKey, version: int) -> None:
        watchers = self._told.get(key, {})
        for hint, told in watchers.items():
            if version > told:
                watchers[hint] = version
                hint(version)
