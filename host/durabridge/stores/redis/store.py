"""The `Store` operations as Redis commands. `layout.py` has the format."""

import asyncio
import contextvars
import json
import time
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, Final, TypeVar, get_args

from durabridge.contract import Query, SetupError, TaskKey, Unavailable
from durabridge.stores.interface import (
    ANYTHING_DUE,
    Access,
    Clock,
    Commit,
    Listed,
    Listing,
    Origin,
    Row,
    Section,
    Store,
    StoredEvent,
)
from durabridge.stores.redis import listing, scripts, writes
from durabridge.stores.redis.hints import Changes, Wakes
from durabridge.stores.redis.layout import CLUSTER_PARTITIONS, FORMAT, Layout, stamp, unstamp
from durabridge.stores.redis.renewer import Renewer
from durabridge.stores.redis.topology import FAILURES, Topology
from durabridge.stores.redis_url import RedisUrl
from durabridge.stores.watchers import Watchers

T = TypeVar("T")

CHORE_SECONDS: Final = 5
BATCH_ROWS: Final = 2_000
BATCH_BYTES: Final = 4 * 1024 * 1024


@asynccontextmanager
async def open_redis(url: RedisUrl, clock: Clock | None, access: Access) -> AsyncIterator[Store]:
    if access == "read":  # an operator must be able to look at a Redis that has lost its settings or its replicas
        url = replace(url, checks_durability=False, min_replicas=None)
    async with AsyncExitStack() as stack:
        store = RedisStore(url, clock)
        stack.push_async_callback(store.close)
        try:
            await store.start(access)
        except SetupError:
            raise
        except (*FAILURES, Unavailable) as error:
            raise SetupError(f"Cannot open the store {url.shown}: {error.__cause__ or error}") from error
        yield store


class RedisStore:
    poll_seconds = 1.0

    def __init__(self, url: RedisUrl, clock: Clock | None) -> None:
        self._url = url
        self._layout = Layout(url.prefix, CLUSTER_PARTITIONS if url.mode == "cluster" else 1)
        self._topology = Topology(url, self._layout)
        self._renewer = Renewer(url, self._layout)
        self._wakes = Wakes(url, self._layout, self._topology)
        self._watchers = Watchers()
        self._changes = Changes(url, self._layout, self._topology, self._watchers)
        self._offset = 0.0
        self._listens = False
        self._background: set[asyncio.Task[None]] = set()
        self.now = clock or (lambda: time.monotonic() + self._offset)
        self.watch = self._watchers.watch
        self.wake = self._wakes.send
        self.wakes = self._wakes.receive

    async def start(self, access: Access) -> None:
        await self._topology.start()
        home = self._layout.home
        found = await self._topology.call(home, "GET", home.key("format"))
        if found is None and access != "create":
            raise SetupError(
                f"There is no store at {self._url.shown}: no tasks were ever kept there. "
                "Check the database number and the prefix."
            )
        if access != "read" and int(found or 0) < FORMAT:
            found = await self._topology.call(home, *scripts.RAISE_FORMAT([home.key("format")], FORMAT))
        if int(found) > FORMAT:
            raise SetupError(
                f"{self._url.shown} is in store format {int(found)}, and this durabridge reads up to format {FORMAT}. "
                "Upgrade durabridge."
            )
        await self._set_clock()
        if access != "read":
            self._begin(self._changes.hear(self._catch_up))
            self._listens = True
        self._begin(self._do_chores())

    async def close(self) -> None:
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        await self._wakes.close()
        await asyncio.to_thread(self._renewer.close)
        await self._topology.close()

    async def create(self, commit: Commit, origin: Origin) -> TaskKey:
        key = await writes.create(self._topology, self._layout, commit, origin)
        self._wake_for_deliveries(commit)
        return key

    async def commit(self, commit: Commit) -> bool:
        applied = await writes.update(self._topology, self._layout, commit)
        if applied:
            self._watchers.hint(commit.key, commit.version)
            self._wake_for_deliveries(commit)
        return applied

    async def remove(self, key: TaskKey, version: int) -> bool:
        return await writes.remove(self._topology, self._layout, key, version)

    async def get(self, key: TaskKey) -> Row | None:
        return (await self._get(key))[0]

    async def records(self, key: TaskKey, section: Section, name: str | None = None) -> Mapping[str, bytes]:
        if name is None:
            return await self._hash(section, key, bytes.decode)
        data = await self._read("HGET", section, key, name)
        return {} if data is None else {name: data}

    async def events(self, key: TaskKey, after: int, limit: int) -> Sequence[bytes]:
        partition = self._layout.of(key)
        keys = [partition.key(kind, key) for kind in ("row", "events", "lasting")]
        return list(await self._topology.call(partition, *scripts.EVENTS(keys, after + 1, after + limit)))

    async def lasting_events(self, key: TaskKey, through: int) -> Sequence[bytes]:
        events = await self._hash("lasting", key, int)
        return [events[id] for id in sorted(events) if id <= through]

    async def list(self, owner: str, query: Query) -> Listing:
        for _ in range(3):  # the index and the rows are two reads, and a task can move between them
            entries = await listing.page(self._topology, self._layout, owner, query)
            found = await asyncio.gather(*(self._get(key) for _, key in entries))
            if [at for at, _ in entries] == [at for _, at in found]:
                break
        total = await listing.total(self._topology, self._layout, owner, query) if query.count else None
        return Listing([row for row, _ in found if row], total)

    async def queues(self) -> Mapping[str, float]:
        reads = (self._topology.call(it, *scripts.QUEUES([it.key("due")])) for it in self._layout.partitions)
        heads = sorted(
            (head.split(b"|", 2) for head in _reachable(await asyncio.gather(*reads, return_exceptions=True))),
            reverse=True,
        )
        return {queue.decode(): unstamp(at) for queue, at, _ in heads}

    async def due(self, queue: str, limit: int) -> Sequence[TaskKey]:
        span = (f"[{queue}|", f"({queue}|{stamp(self.now())}}}", "BYLEX", "LIMIT", 0, limit)
        reads = (self._topology.call(it, "ZRANGE", it.key("due"), *span) for it in self._layout.partitions)
        entries = sorted(_reachable(await asyncio.gather(*reads, return_exceptions=True)))
        return [entry.split(b"|", 2)[2].decode() for entry in entries[:limit]]

    def renew(self, leases: Collection[tuple[TaskKey, str]], seconds: float) -> None:
        self._renewer.renew(leases, self.now() + seconds)

    async def count_blocked(self) -> int:
        return await listing.count_blocked(self._topology, self._layout)

    def scan(self, states: Collection[str]) -> AsyncIterator[Sequence[Listed]]:
        return listing.scan(self._topology, self._layout, states)

    async def other_processes(self) -> int:
        return await (self._changes.other_listeners() if self._listens else self._changes.listeners())

    async def all_keys(self) -> Sequence[str]:
        keys: set[str] = set()
        for partition in self._layout.partitions:
            start, cursor = partition.key("row", ""), b""
            while cursor != b"0":
                cursor, found = await self._topology.call(
                    partition, "SCAN", cursor or 0, "MATCH", f"{start}*", "COUNT", 1000
                )
                keys.update(key.decode().removeprefix(start) for key in found)
        return sorted(keys)

    async def dump(self, key: str) -> tuple[Commit, Origin]:
        row = await self._hash("row", key, bytes.decode)
        events = [
            StoredEvent(id, data, kind == "lasting")
            for kind in ("events", "lasting")
            for id, data in (await self._hash(kind, key, int)).items()
        ]
        commit = Commit(
            key,
            int(row["version"]),
            row.get("header", b""),
            row.get("state", b"outbox").decode(),
            unstamp(row.get("updated") or row["due"]),
            row["queue"].decode(),
            unstamp(row["due"]) if row["due"] else None,
            row.get("lease", b"").decode() or None,
            events=sorted(events),
            records={
                (it, name): data for it in get_args(Section) for name, data in (await self.records(key, it)).items()
            },
            inboxes=json.loads(row.get("inbox_owners", b"[]")),
        )
        return commit, Origin(*json.loads(row.get("origin", b'[""]')))

    def _wake_for_deliveries(self, commit: Commit) -> None:
        async def wake() -> None:
            with suppress(Unavailable):
                await self.wake(ANYTHING_DUE)

        if commit.outbox:
            self._begin(wake())

    async def _get(self, key: TaskKey) -> tuple[Row | None, bytes | None]:
        version, header, due, lease, updated = await self._read(
            "HMGET", "row", key, "version", "header", "due", "lease", "updated"
        )
        row = version and Row(
            header or b"", unstamp(due) if due else None, int(version), (lease or b"").decode() or None
        )
        return row, updated

    async def _read(self, command: str, kind: str, key: TaskKey, *arguments: str) -> Any:
        partition = self._layout.of(key)
        return await self._topology.call(partition, command, partition.key(kind, key), *arguments)

    async def _hash(self, kind: str, key: TaskKey, read_name: Callable[[bytes], T]) -> dict[T, bytes]:
        """In batches: one huge reply would hold up every command behind it, and could outlast the timeout."""
        partition = self._layout.of(key)
        found: dict[T, bytes] = {}
        cursor = b"0"
        while True:
            command = scripts.FIELDS([partition.key(kind, key)], cursor, BATCH_ROWS, BATCH_BYTES)
            reply = await self._topology.call(partition, *command)
            if reply is None:  # removed meanwhile, and a part must not pass for the whole
                return {}
            cursor, flat = reply
            found.update(zip(map(read_name, flat[::2]), flat[1::2], strict=True))
            if cursor == b"0":
                return found

    async def _set_clock(self) -> None:
        before = time.monotonic()
        seconds, microseconds = await self._topology.call(self._layout.home, "TIME")
        if (after := time.monotonic()) - before < 0.25 or not self._offset:  # a slow reply says little of the time
            self._offset = int(seconds) + int(microseconds) / 1e6 - (before + after) / 2

    async def _catch_up(self) -> None:
        async def one(key: TaskKey) -> None:
            with suppress(Unavailable):
                self._watchers.hint(key, int(await self._read("HGET", "row", key, "version") or 0))

        await asyncio.gather(*map(one, self._watchers.keys()))

    async def _do_chores(self) -> None:
        while True:
            await asyncio.sleep(CHORE_SECONDS)
            with suppress(Unavailable):
                await self._set_clock()
            await self._catch_up()  # a Cluster's bus can drop a message with no connection of ours breaking

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        self._background.add(task := asyncio.create_task(work, context=contextvars.Context()))
        task.add_done_callback(self._background.discard)


def _reachable(outcomes: Sequence[Any]) -> list[bytes]:
    """One shard that is down must not stop the work on the others."""
    if all(isinstance(outcome, BaseException) for outcome in outcomes):
        raise outcomes[0]
    return [entry for outcome in outcomes if not isinstance(outcome, BaseException) for entry in outcome]
