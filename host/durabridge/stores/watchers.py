"""Fans a store's change hints out to those who watch a task in this process."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from durabridge.contract import TaskKey
from durabridge.stores.model import Commit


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

    def committed(self, commit: Commit) -> None:
        """By this process. One that only adds records is no news to a watcher that knows of the one before."""
        watchers = self._told.get(commit.key, {})
        for hint, told in watchers.items():
            if commit.version > told:
                watchers[hint] = commit.version
                if not commit.only_adds_records or told < commit.version - 1:
                    hint(commit.version)

    def hint(self, key: TaskKey, version: int) -> None:
        watchers = self._told.get(key, {})
        for hint, told in watchers.items():
            if version > told:
                watchers[hint] = version
                hint(version)
