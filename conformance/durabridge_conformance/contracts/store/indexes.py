"""Listings, totals, inboxes, quotas and the due index."""

import asyncio
import threading
from collections.abc import Awaitable
from dataclasses import replace
from typing import Any

import pytest

from durabridge.contract import Query, State
from durabridge.stores import Origin, OverQuota, Owner, Queue, Quota, Row, Store
from durabridge_conformance.contracts.store import support
from durabridge_conformance.contracts.store.support import (
    ANN,
    BOB,
    CY,
    KEY,
    QUEUE,
    Clock,
    Connect,
    commit,
    create,
    due,
    listed,
    row,
)


class Indexes:
    async def test_listing_is_by_newest_status_with_filters_and_a_cursor(self, store: Store) -> None:
        await create(store, "aa1", updated_at=1, conversation="chat")
        await create(store, "aa2", updated_at=2, state="failed")
        await create(store, "aa3", updated_at=2, conversation="chat")
        await create(store, "bb1", updated_at=9, owner=BOB)
        await store.commit(commit(2, "aa1", updated_at=3, state="running"))
        assert await listed(store) == ["aa1", "aa3", "aa2"]
        assert await listed(store, limit=2) == ["aa1", "aa3"]
        assert await listed(store, before=(2, "aa3")) == ["aa2"]
        assert await listed(store, states=frozenset({State.QUEUED, State.FAILED})) == ["aa3", "aa2"]
        assert await listed(store, conversation_id="chat") == ["aa1", "aa3"]
        assert await listed(store, conversation_id="chat", states=frozenset({State.QUEUED})) == ["aa3"]
        assert await listed(store, BOB, conversation_id="chat") == []

    async def test_a_total_counts_all_pages_under_every_filter(self, store: Store) -> None:
        for index, state in enumerate(["queued", "queued", "failed", "auth_required"]):
            await create(store, f"aa{index}", state=state, updated_at=index + 1, conversation=f"chat{index % 2}")
        await create(store, "bb0", owner=BOB)
        await store.commit(commit(2, "aa0", state="failed", updated_at=9))
        filters: list[dict[str, Any]] = [
            {},
            {"states": frozenset({"failed"})},
            {"conversation_id": "chat1"},
            {"updated_since": 3},
        ]
        totals = [(await store.list(ANN, Query(limit=1, before=(9, ""), count=True, **it))).total for it in filters]
        assert totals == [4, 2, 2, 3]
        assert await listed(store, updated_since=3) == ["aa0", "aa3", "aa2"]

    async def test_an_inbox_holds_tasks_of_any_owner_while_they_ask(self, store: Store) -> None:
        await create(store, "aa1")
        await create(store, "bb1", owner=BOB)
        await store.commit(commit(2, "aa1", updated_at=2, inboxes={BOB, CY}))
        await store.commit(commit(2, "bb1", updated_at=3, inboxes={BOB}))
        assert await listed(store, BOB, inbox=True) == ["bb1", "aa1"]
        assert await listed(store, BOB, inbox=True, before=(3, "bb1")) == ["aa1"]
        assert await listed(store, ANN, inbox=True) == []
        await store.commit(commit(3, "aa1", updated_at=4, inboxes={CY}))
        await store.commit(commit(3, "bb1", updated_at=5, inboxes=()))
        assert (await listed(store, BOB, inbox=True), await listed(store, CY, inbox=True)) == ([], ["aa1"])

    async def test_the_due_index_follows_commits_and_the_clock(self, store: Store, clock: Clock) -> None:
        now = store.now()
        await create(store, "aa1", due_at=now + 60)
        await create(store, "aa2", due_at=now - 1)
        await create(store, "bb3", due_at=now - 2, owner=BOB)
        await create(store, "aa4", due_at=now - 3, queue="other")
        await create(store, "aa5", queue="parked")
        assert await store.queues() == {QUEUE: now - 2, Queue("task", "other"): now - 3}
        assert await due(store, 10) == ["bb3", "aa2"]
        assert await due(store, 1) == ["bb3"]
        await store.commit(commit(2, "bb3"))
        await store.commit(commit(2, "aa4", due_at=now + 30))
        clock.advance(61)
        assert await store.queues() == {QUEUE: now - 1}
        assert await due(store, 10) == ["aa2", "aa4", "aa1"]

    async def test_only_renewal_moves_the_due_time_of_a_lease(self, store: Store, clock: Clock) -> None:
        await create(store)
        held = commit(2, lease="mine", due_at=store.now() + 10)
        await store.commit(held)
        await asyncio.to_thread(store.renew, [(KEY, "mine"), ("aa-unknown", "mine")], 100)
        await asyncio.to_thread(store.renew, [(KEY, "theirs")], 1000)
        assert await store.commit(replace(held, version=3, expected_lease="mine"))
        clock.advance(99)
        assert not await due(store, 1)
        clock.advance(2)
        assert await due(store, 1) == [KEY]

    async def test_leases_are_renewed_while_the_event_loop_is_blocked(self, store: Store) -> None:
        await create(store, lease="mine", due_at=5)
        renewal = threading.Thread(target=store.renew, args=([(KEY, "mine")], 100), daemon=True)
        renewal.start()
        renewal.join(support.PATIENCE)
        assert not renewal.is_alive()
        assert (await row(store)).due_at == store.now() + 100

    async def test_a_released_lease_cannot_be_renewed(self, store: Store) -> None:
        await create(store)
        await store.commit(commit(2, lease="mine", due_at=5))
        await store.commit(commit(3, expected_lease="mine"))
        await asyncio.to_thread(store.renew, [(KEY, "mine")], 100)
        assert (await row(store)).due_at is None

    async def test_a_quota_counts_one_owners_tasks_in_its_states(self, store: Store, connect: Connect) -> None:
        stores, quota = [store, await connect()], Quota(3, {"queued", "sleeping"})

        def admit(key: str, owner: Owner = ANN, through: int = 0) -> Awaitable[str]:
            return stores[through].create(commit(key=key), Origin("task", owner, key, key), quota)

        outcomes = await asyncio.gather(*(admit(f"aa{i}", through=i % 2) for i in range(8)), return_exceptions=True)
        admitted = [it for it in outcomes if isinstance(it, str)]
        assert len(admitted) == 3
        assert sum(isinstance(it, OverQuota) for it in outcomes) == 5
        assert await admit(admitted[0]) == admitted[0]
        assert await admit("bb1", BOB) == "bb1"
        await store.commit(commit(2, admitted[0], state="sleeping"))
        with pytest.raises(OverQuota):
            await admit("aa9")
        await store.commit(commit(3, admitted[0], state="running"))
        assert await admit("aa9") == "aa9"

    async def test_what_is_due_can_be_read_in_pages_and_for_one_owner(self, store: Store, clock: Clock) -> None:
        for key, owner, due_at in [("aa1", ANN, 1), ("aa2", ANN, 2), ("bb1", BOB, 2), ("cc1", CY, 3), ("aa3", ANN, 4)]:
            await create(store, key, owner, due_at=due_at)
        await create(store, "bb2", BOB, due_at=clock.time + 1)
        first = await store.due(QUEUE, 2)
        assert list(first) == [(1, "aa1", ANN), (2, "aa2", ANN)]
        assert list(await store.due(QUEUE, 2, first[-1])) == [(2, "bb1", BOB), (3, "cc1", CY)]
        assert list(await store.due(QUEUE, 9, owner=BOB)) == [(2, "bb1", BOB)]
        assert list(await store.due(QUEUE, 9, first[0], ANN)) == [(2, "aa2", ANN), (4, "aa3", ANN)]
        await store.commit(commit(2, "aa2", due_at=0.5, queue="other"))
        await store.commit(commit(2, "aa1", due_at=1, lease="mine"))
        await asyncio.to_thread(store.renew, [("aa1", "mine")], 100)
        assert list(await store.due(QUEUE, 9, owner=ANN)) == [(4, "aa3", ANN)]

    async def test_kinds_of_row_have_queues_of_their_own_and_only_tasks_are_listed(self, store: Store) -> None:
        await create(store, due_at=2)
        await store.create(commit(key="aa-upload", state="", due_at=1), Origin("upload", ANN))
        assert await store.queues() == {QUEUE: 2, Queue("upload", "q"): 1}
        assert await due(store, 9) == await listed(store) == [KEY]
        assert list(await store.due(Queue("upload", "q"), 9)) == [(1, "aa-upload", ANN)]
        assert await store.get("aa-upload") == Row("aa-upload", "upload", 1, b"aa-upload v1", 1)
