"""Change hints and wakes."""

import asyncio
from contextlib import suppress

from durabridge.contract import Unavailable
from durabridge.stores import ANYTHING_DUE, Store
from durabridge_conformance.contracts.store.support import (
    KEY,
    Connect,
    Disconnect,
    commit,
    create,
    eventually,
    patiently,
)


class Hints:
    async def test_a_watcher_hears_of_commits_from_anywhere(self, store: Store, connect: Connect) -> None:
        other = await connect()
        await create(store)
        await create(store, "aa-unwatched")
        heard: list[int] = []
        with store.hints.watch(KEY, heard.append):
            await store.commit(commit(2))
            await eventually(lambda: 2 in heard)
            await other.commit(commit(3))
            await other.commit(commit(4))
            await eventually(lambda: 4 in heard)
        later: list[int] = []
        with store.hints.watch(KEY, later.append):
            await other.commit(commit(5))
            await eventually(lambda: 5 in later)
        assert max(heard) == 4

    async def test_a_watcher_hears_of_the_latest_commit_after_a_broken_connection(
        self, store: Store, connect: Connect, disconnect: Disconnect
    ) -> None:
        await create(store)
        heard: list[int] = []
        with store.hints.watch(KEY, heard.append):
            await (await connect()).commit(commit(2))
            await eventually(lambda: 2 in heard)
            await disconnect()
            await (await connect()).commit(commit(3))
            await eventually(lambda: 3 in heard)

    async def test_a_wake_ends_a_wait_for_one(self, store: Store) -> None:
        await _be_woken(store)

    async def test_wakes_come_again_after_a_broken_connection(self, store: Store, disconnect: Disconnect) -> None:
        await _be_woken(store)
        await disconnect()
        await _be_woken(store)

    async def test_an_idle_worker_is_told_to_look_now_and_then(self, store: Store) -> None:
        assert 0 < store.hints.poll_seconds <= 60


async def _be_woken(store: Store) -> None:
    """A wake may be lost, as before the wait has begun, so this sends them until one comes."""

    async def wait() -> None:
        while not {KEY, ANYTHING_DUE} & set(await store.hints.wakes(8)):
            await asyncio.sleep(0)

    async with patiently(), asyncio.TaskGroup() as group:
        waiting = group.create_task(wait())
        while not waiting.done():
            with suppress(Unavailable):
                await store.hints.wake(KEY)
            await asyncio.wait([waiting], timeout=0.05)
