"""A machine on which a minute passes in a millisecond: an event loop, threads and a store, all on one fake clock.

How long each thing takes is drawn by chance, anew in every process, so a replay never has the first run's timing.
"""

import asyncio
import concurrent.futures
import selectors
import sys
from contextlib import ExitStack, contextmanager
from contextvars import Context
from types import SimpleNamespace
from unittest.mock import patch

from durabridge.stores import ANYTHING_DUE, NOBODY, Due, Queue, Row
from durabridge.stores.watchers import Watchers


class Clock:
    time = 1_000.0

    def __call__(self):
        self.time += 1e-7
        return self.time


class Loop(asyncio.SelectorEventLoop):
    """Moves the clock where another loop would sleep."""

    def __init__(self, clock, chance):
        def select(timeout):
            assert timeout is not None, "Nothing will ever happen"
            clock.time += timeout
            return []

        selector = selectors.SelectSelector()
        selector.select = select
        super().__init__(selector)
        self.time, self.chance = clock, chance
        self.set_default_executor(Threads())
        self.set_exception_handler(self._note)
        self.errors = []

    def _note(self, _, context):
        if "never retrieved" not in context["message"]:  # programs leave failed branches behind
            self.errors.append(context)

    def call_soon_threadsafe(self, callback, *args, context=None):
        return asyncio.SelectorEventLoop.call_soon(self, callback, *args, context=context)


class Threads(concurrent.futures.ThreadPoolExecutor):
    def submit(self, fn, *args):
        def finish():
            try:
                future.set_result(fn(*args))
            except Exception as error:
                future.set_exception(error)

        loop, future = asyncio.get_running_loop(), concurrent.futures.Future()
        future.set_running_or_notify_cancel()
        loop.call_later(loop.chance.choice((0, 0.01, 0.3)) * loop.chance.random(), finish, context=Context())
        return future


class NoRenewals:
    """Leases here last until their process is killed."""

    def __init__(self, *arguments):
        pass

    async def close(self):
        pass


@contextmanager
def engine_on(clock):
    with ExitStack() as stack:
        stack.enter_context(patch("durabridge.engine.workers.runner.LeaseKeeper", NoRenewals))
        stack.enter_context(patch("durabridge.engine.workers.runner.ThreadPoolExecutor", Threads))
        for name, module in list(sys.modules.items()):
            if name.startswith("durabridge.engine.") and hasattr(getattr(module, "time", None), "monotonic"):
                stack.enter_context(patch.object(module, "time", SimpleNamespace(monotonic=clock)))
        yield


class Disk:
    """One task's row, records and events."""

    def __init__(self):
        self.last, self.due_at, self.records, self.events = None, None, {}, []

    def write(self, commit):
        if not (self.last and commit.lease and commit.lease == self.last.lease):
            self.due_at = commit.due_at
        self.last = commit
        self.records |= commit.records
        self.events += commit.events


class Store:
    """One process's way to the disk. `before_commit` is called with each commit that is about to be applied."""

    poll_seconds = 1000

    def __init__(self, disk, clock, chance, before_commit):
        self.now, self._disk, self._chance, self._before_commit = clock, disk, chance, before_commit
        self._watchers, self.changed = Watchers(), asyncio.Event()
        self.watch = self._watchers.watch
        self._woken = asyncio.Event()
        self.hints = self

    async def create(self, commit, origin, quota):
        self._disk.write(commit)
        return commit.key

    async def commit(self, commit):
        await self._a_while()
        last = self._disk.last
        if (last.version + 1, last.lease) != (commit.version, commit.expected_lease):
            return False
        await self._before_commit(commit)
        self._disk.write(commit)
        self._watchers.hint(commit.key, commit.version)
        self.changed.set()
        self._woken.set()
        await self._a_while()
        return True

    async def get(self, key):
        last = self._disk.last
        return Row(key, "task", last.version, last.header, self._disk.due_at, last.lease)

    async def records(self, key, section, name=None):
        await self._a_while()
        return {it: data for (where, it), data in self._disk.records.items() if where == section and name in (None, it)}

    async def events(self, key, after, limit, lasting_only):
        return {it.id: it.data for it in self._disk.events[after : after + limit] if it.lasting or not lasting_only}

    async def queues(self):
        return {Queue("task", self._disk.last.queue): self._disk.due_at} if self._disk.due_at else {}

    async def due(self, queue, limit, after=None):
        return [Due(self._disk.due_at, self._disk.last.key, NOBODY)] if queue.kind == "task" else []

    async def wake(self, key):
        self._woken.set()

    async def wakes(self, limit):
        await self._woken.wait()
        self._woken.clear()
        return [ANYTHING_DUE]

    async def _a_while(self):
        if self._chance.random() < 0.3:
            await asyncio.sleep(self._chance.choice((0.001, 0.03)))
