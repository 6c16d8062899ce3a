"""What operators need, across all owners."""

import asyncio
from dataclasses import replace

from durabridge.stores import NOBODY, Commit, Origin, Owner, Records, Selection, Store
from durabridge_conformance.contracts.store.support import (
    ANN,
    BOB,
    CY,
    HOOK,
    KEY,
    Clock,
    OpenStore,
    all_keys,
    commit,
    create,
    delivery,
    events,
    listed,
    patiently,
    scanned,
)


class Admin:
    async def test_blocked_tasks_are_counted_across_owners(self, store: Store) -> None:
        await create(store, "aa1", state="blocked")
        await create(store, "bb1", owner=BOB)
        await create(store, "cc1", owner=CY)
        for version in (2, 3):
            await store.commit(commit(version, "bb1", state="blocked", updated_at=version))
        assert await store.admin.count("blocked") == 2
        await store.commit(commit(4, "bb1", state="running"))
        assert await store.admin.count("blocked") == 1

    async def test_a_scan_gives_each_row_in_the_states_once_whoever_owns_it(self, store: Store) -> None:
        states = ["failed"] * 600 + ["queued"] * 600 + ["sleeping"] * 3
        await asyncio.gather(
            *(create(store, f"aa{i}", state=state, updated_at=i) for i, state in enumerate(states)),
            create(store, "bb1", BOB, inboxes=[ANN], effects=[delivery("bb1.hook")]),
        )
        await store.commit(commit(2, "bb1", state="failed", updated_at=0.5, inboxes=[ANN]))
        assert await scanned(store, Selection("task", ["failed", "sleeping"])) == sorted(
            [(0.5, "bb1"), *((i, f"aa{i}") for i, state in enumerate(states) if state != "queued")]
        )
        assert not await scanned(store, Selection("task", ["running"]))

    async def test_a_scan_that_misses_none_finds_rows_that_move_between_its_states(self, store: Store) -> None:
        states = ["queued", "running", "sleeping"]
        keys = [f"aa{i}" for i in range(600)]
        await asyncio.gather(*(create(store, key, state="running") for key in keys))
        await create(store, "bb1", BOB, state="running")
        await create(store, "aa-ended", state="failed")
        seen: set[str] = set()
        async for batch in store.admin.scan(Selection("task", states, *ANN, misses_none=True)):
            is_first = not seen
            seen |= {it.key for it in batch}
            for i, key in enumerate(keys if is_first else ()):
                if key not in seen:  # to either side of the scan
                    assert await store.commit(commit(2, key, state=states[i % 2 * 2], updated_at=store.now() + 1))
        assert seen == set(keys)

    async def test_a_scan_selects_by_kind_tenant_and_actor(self, store: Store) -> None:
        await create(store, effects=[delivery()])
        await create(store, "bb1", BOB, state="failed")
        await create(store, "cc1", CY)
        await store.create(commit(key="aa-upload", state=""), Origin("upload", ANN))
        await store.create(commit(key="app", state=""), Origin("setting", NOBODY))
        assert await all_keys(store) == [KEY, HOOK, "aa-upload", "app", "bb1", "cc1"]
        assert await all_keys(store, Selection("upload")) == ["aa-upload"]
        assert await all_keys(store, Selection("task", tenant=ANN.tenant)) == [KEY, "bb1"]
        assert await all_keys(store, Selection("task", ["failed"], ANN.tenant)) == ["bb1"]
        assert await all_keys(store, Selection(tenant=ANN.tenant, actor=ANN.actor)) == [KEY, HOOK, "aa-upload"]
        for tenant, keys in ((None, [KEY, "bb1", "cc1"]), (ANN.tenant, [KEY, "bb1"]), ("nobody's", [])):
            assert await all_keys(store, Selection("task", ["queued", "failed"], tenant, misses_none=True)) == keys

    async def test_a_scan_tells_an_owner_from_those_whose_ids_start_alike(self, store: Store) -> None:
        """Erasure removes whatever it gives."""
        tails = ["", "2", "\0", ":", "|", "*", "%", "\U0010ffff"]
        for index, tail in enumerate(tails):
            await create(store, f"aa{index}", Owner("acme", f"ann{tail}"))
            await create(store, f"bb{index}", Owner(f"acme{tail}x", "ann"))
        assert await all_keys(store, Selection(tenant="acme")) == [f"aa{index}" for index in range(len(tails))]
        for index, tail in enumerate(tails):
            assert await all_keys(store, Selection(tenant="acme", actor=f"ann{tail}")) == [f"aa{index}"]
            assert await all_keys(store, Selection(tenant=f"acme{tail}x")) == [f"bb{index}"]

    async def test_a_dump_makes_the_same_row_again(self, store: Store) -> None:
        origin = Origin("task", ANN, "chat", "once")
        records: Records = {("about", "a"): b"1", ("files", "f"): b"\0"}
        await store.create(commit(events=events(1) + events(2, lasting=True), records=records), origin)
        await store.commit(commit(2, due_at=7, lease="l", events=events(3), inboxes=[BOB], effects=[delivery()]))
        journal = [*events(1), *events(2, lasting=True), *events(3)]
        whole = commit(2, due_at=7, lease="l", events=journal, records=records, inboxes=[BOB])
        assert await store.admin.dump(KEY) == (whole, origin)
        hook = Commit(HOOK, 1, b"new", 1, "", "out", 1, events=[], inboxes=[])
        assert await store.admin.dump(HOOK) == (hook, Origin("delivery", ANN, parent=KEY))

        # The rows of a copy come in any order.
        hook_copy = replace(hook, key="aa-copy.hook"), Origin("delivery", ANN, parent="aa-copy")
        copy = replace(whole, key="aa-copy"), replace(origin, idempotency_key="again")
        for row_copy in (hook_copy, copy):
            await store.create(*row_copy)
            assert await store.admin.dump(row_copy[0].key) == row_copy
        assert len(await listed(store, BOB, inbox=True)) == 2
        assert await store.remove("aa-copy", 2)
        assert await all_keys(store) == [KEY, HOOK]

    async def test_other_processes_are_counted_while_they_have_the_store_open(
        self, store: Store, open_store: OpenStore, clock: Clock
    ) -> None:
        async def count_becomes(number: int) -> None:
            async with patiently():
                while await store.admin.other_processes() != number:
                    await asyncio.sleep(0.005)

        assert await store.admin.other_processes() == 0
        async with open_store(clock):
            await count_becomes(1)
        await count_becomes(0)

    async def test_a_store_that_takes_writes_is_ready_and_its_upkeep_changes_no_row(self, store: Store) -> None:
        await create(store, records={("calls", "a"): b"1"})
        before = await store.admin.dump(KEY)
        await store.admin.check_ready()
        assert all(finding.text for finding in await store.admin.examine())
        assert await store.admin.scrub()
        assert await store.admin.dump(KEY) == before
