"""Short ways to say what the store's tests write and read."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

from durabridge.contract import Query
from durabridge.stores import Commit, Effect, Listed, Origin, Owner, Queue, Row, Selection, Store, StoredEvent

KEY: Final = "aa-task"
HOOK: Final = f"{KEY}.hook"
QUEUE: Final = Queue("task", "q")
ANN: Final = Owner("acme", "ann")
BOB: Final = Owner("acme", "bob")
CY: Final = Owner("other", "cy")
EVERYTHING: Final = Selection()
PATIENCE: Final = 30


@dataclass(slots=True)
class Clock:
    time: float = 1_800_000_000

    def __call__(self) -> float:
        return self.time

    def advance(self, seconds: float) -> None:
        self.time += seconds


OpenStore: TypeAlias = Callable[[Callable[[], float]], AbstractAsyncContextManager[Store]]
Connect: TypeAlias = Callable[[], Awaitable[Store]]
Disconnect: TypeAlias = Callable[[], Awaitable[None]]


def commit(version: int = 1, key: str = KEY, **fields: Any) -> Commit:
    header = f"{key} v{version}".encode()
    defaults: dict[str, Any] = {"header": header, "state": "queued", "updated_at": 1.0, "queue": "q"}
    return Commit(key=key, version=version, **defaults | fields)


async def create(
    store: Store,
    key: str = KEY,
    owner: Owner = ANN,
    conversation: str | None = None,
    idempotency_key: str | None = None,
    **fields: Any,
) -> str:
    return await store.create(commit(key=key, **fields), Origin("task", owner, conversation or key, idempotency_key))


def events(*ids: int, lasting: bool = False) -> list[StoredEvent]:
    return [StoredEvent(id, b"e%d" % id, lasting) for id in ids]


async def row(store: Store) -> Row:
    found = await store.get(KEY)
    assert found
    return found


async def listed(store: Store, owner: Owner = ANN, **query: Any) -> list[str]:
    return [row.key for row in (await store.list(owner, Query(**query))).rows]


def patiently() -> asyncio.Timeout:
    return asyncio.timeout(PATIENCE)


async def eventually(condition: Callable[[], bool]) -> None:
    async with patiently():
        while not condition():
            await asyncio.sleep(0.005)


def delivery(key: str = HOOK, queue: str = "out", due_at: float = 1) -> Effect:
    return Effect(key, "delivery", queue, b"new", due_at)


async def read_events(store: Store, after: int, limit: int, lasting_only: bool = False) -> list[bytes]:
    return list((await store.events(KEY, after, limit, lasting_only)).values())


async def due(store: Store, limit: int) -> list[str]:
    return [it.key for it in await store.due(QUEUE, limit)]


async def scanned(store: Store, selection: Selection) -> list[Listed]:
    return sorted([it async for batch in store.admin.scan(selection) for it in batch])


async def all_keys(store: Store, selection: Selection = EVERYTHING) -> list[str]:
    return sorted(it.key for it in await scanned(store, selection))
