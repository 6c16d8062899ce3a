"""Opens a Redis store, and puts its parts together as a `Store`. `layout.py` has the format."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Collection, Coroutine, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

from durabridge.contract import Query, SetupError, Unavailable
from durabridge.stores.clock import SYNC_SECONDS, ServerClock
from durabridge.stores.interface import ANYTHING_DUE, Access, Clock, Store
from durabridge.stores.model import Commit, Due, Listing, Origin, Owner, Queue, Quota, Row, Section
from durabridge.stores.redis.admin import RedisAdmin
from durabridge.stores.redis.connection import FAILURES
from durabridge.stores.redis.hints import RedisHints
from durabridge.stores.redis.indexes import Indexes
from durabridge.stores.redis.layout import Layout
from durabridge.stores.redis.marks import Marks
from durabridge.stores.redis.reads import Reads
from durabridge.stores.redis.renewer import Renewer
from durabridge.stores.redis.topology import Topology
from durabridge.stores.redis.upgrade import make_current
from durabridge.stores.redis.url import RedisUrl
from durabridge.stores.redis.writes import Writes


@asynccontextmanager
async def open_redis(url: RedisUrl, clock: Clock | None, access: Access) -> AsyncIterator[Store]:
    async with aclosing(RedisStore(url, clock, access)) as store:
        try:
            await store.start()
        except SetupError:
            raise
        except (*FAILURES, Unavailable) as error:
            raise SetupError(f"Cannot open the store {url.shown}: {error.__cause__ or error}") from error
        yield store


class RedisStore:
    def __init__(self, url: RedisUrl, clock: Clock | None, access: Access) -> None:
        # An operator must be able to look at a Redis that has lost its settings or its replicas.
        self._url = replace(url, checks_durability=False, min_replicas=None) if access == "read" else url
        self._access = access
        self._layout = layout = Layout(url)
        self._topology = topology = Topology(self._url, layout)
        self._renewer = Renewer(self._url, layout)
        self._marks = Marks(url.shown, layout, topology)
        self._reads = Reads(layout, topology)
        self._indexes = Indexes(layout, topology)
        self._writes = Writes(layout, topology, self._marks, self._reads)
        self._server_clock = ServerClock()
        self._clock = clock or self._server_clock
        self._background: set[asyncio.Task[None]] = set()
        self.hints = RedisHints(self._url, layout, topology)
        changes = self.hints.changes
        count_others = changes.listeners if access == "read" else changes.other_listeners  # a reader does not listen
        self.admin = RedisAdmin(url, layout, topology, self._marks, self._reads, self._indexes, count_others)

    async def start(self) -> None:
        await self._topology.start()
        await make_current(self._url, self._layout, self._topology, self._access)
        await self._server_clock.sync(self._server_time)
        if self._access != "read":
            await self._marks.learn()
            self._begin(self.hints.changes.hear())
        self._begin(self._do_chores())

    async def aclose(self) -> None:
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        await self.hints.close()
        await asyncio.to_thread(self._renewer.close)
        await self._topology.close()

    def now(self) -> float:
        return self._clock()

    async def create(self, commit: Commit, origin: Origin, quota: Quota | None = None) -> str:
        key = await self._writes.create(commit, origin, quota)
        self._wake_for_effects(commit)
        return key

    async def commit(self, commit: Commit) -> bool:
        applied = await self._writes.commit(commit)
        if applied:
            self.hints.watchers.committed(commit)
            self._wake_for_effects(commit)
        return applied

    async def remove(self, key: str, version: int, unless_conversation_has: Collection[str] = ()) -> bool:
        return await self._writes.remove(key, version, unless_conversation_has)

    async def get(self, key: str) -> Row | None:
        row, _ = await self._reads.row(key)
        return row

    async def records(self, key: str, section: Section, name: str | None = None) -> Mapping[str, bytes]:
        return await self._reads.records(key, section, name)

    async def events(self, key: str, after: int, limit: int, lasting_only: bool = False) -> Mapping[int, bytes]:
        return {it.id: it.data for it in await self._reads.events(key, after, limit, lasting_only)}

    async def list(self, owner: Owner, query: Query) -> Listing:
        for _ in range(3):  # the index and the rows are two reads, and a task can move between them
            entries = await self._indexes.page(owner, query)
            found = await asyncio.gather(*(self._reads.row(key) for _, key in entries))
            if [at for at, _ in entries] == [at for _, at in found]:
                break
        total = await self._indexes.total(owner, query) if query.count else None
        return Listing([row for row, _ in found if row], total)

    async def queues(self) -> Mapping[Queue, float]:
        return await self._indexes.queues()

    async def due(
        self, queue: Queue, limit: int, after: Due | None = None, owner: Owner | None = None
    ) -> Sequence[Due]:
        return await self._indexes.due(queue, self.now(), limit, after, owner)

    def renew(self, leases: Collection[tuple[str, str]], seconds: float) -> None:
        self._renewer.renew(leases, self.now() + seconds)

    def _wake_for_effects(self, commit: Commit) -> None:
        async def wake() -> None:
            with suppress(Unavailable):
                await self.hints.wake(ANYTHING_DUE)

        if commit.effects:
            self._begin(wake())

    async def _server_time(self) -> float:
        seconds, microseconds = await self._topology.call(self._layout.home, "TIME")
        return int(seconds) + int(microseconds) / 1e6

    async def _do_chores(self) -> None:
        while True:
            await asyncio.sleep(SYNC_SECONDS)
            with suppress(Unavailable):
                await self._server_clock.sync(self._server_time)
                await self._marks.check()  # This reaches every primary, so their settings are checked too.
            await self.hints.changes.catch_up()  # a Cluster's bus can drop a message with no connection breaking

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work, context=contextvars.Context())
        self._background.add(task)
        task.add_done_callback(self._background.discard)
