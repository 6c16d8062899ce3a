"""Writing, reading and removing a row."""

import asyncio
from typing import Any

import pytest

from durabridge.contract import Query
from durabridge.stores import (
    NOBODY,
    Commit,
    ConversationTaken,
    GuardRow,
    Origin,
    Overtaken,
    Owner,
    Queue,
    Records,
    Row,
    Selection,
    Store,
    StoredEvent,
)
from durabridge.stores.interface import require_members
from durabridge_conformance.contracts.store.support import (
    ANN,
    BOB,
    HOOK,
    KEY,
    QUEUE,
    Clock,
    Connect,
    OpenStore,
    all_keys,
    commit,
    create,
    delivery,
    events,
    listed,
    patiently,
    read_events,
    row,
)


class Rows:
    async def test_it_has_every_member_and_the_clock_that_it_was_given(self, store: Store, clock: Clock) -> None:
        require_members(store)
        clock.advance(5)
        assert store.now() == clock.time

    async def test_an_unknown_task_has_nothing(self, store: Store) -> None:
        assert await store.get(KEY) is None
        assert not await store.records(KEY, "calls")
        assert not await store.events(KEY, 0, 10)
        assert not await store.events(KEY, 0, 10, lasting_only=True)
        assert not await store.commit(commit(2))
        assert await store.get(KEY) is None

    async def test_what_was_written_is_there_after_reopening(
        self, open_store: OpenStore, clock: Clock, connect: Connect
    ) -> None:
        payload = bytes(range(256))
        async with open_store(clock) as first:
            await create(first, header=payload, due_at=1800000000.123456, records={("files", "a\0b"): payload})
            await first.commit(
                commit(2, header=payload, due_at=1800000000.654321, events=[StoredEvent(1, payload, True)])
            )
        store = await connect()
        assert (await row(store))[3:5] == (payload, 1800000000.654321)
        assert await store.records(KEY, "files") == {"a\0b": payload}
        assert await read_events(store, 0, 10) == [payload]

    @pytest.mark.parametrize("version", [1, 3])
    async def test_a_commit_at_the_wrong_version_writes_nothing(self, store: Store, version: int) -> None:
        await create(store)
        assert not await store.commit(commit(version, due_at=5, events=events(1), records={("calls", "a"): b"x"}))
        assert (await row(store))[3:5] == (b"aa-task v1", None)
        assert not await store.events(KEY, 0, 10)
        assert not await store.records(KEY, "calls")
        assert not await store.queues()

    @pytest.mark.parametrize("expected", [None, "theirs"])
    async def test_a_commit_under_another_lease_writes_nothing(self, store: Store, expected: str | None) -> None:
        await create(store)
        await store.commit(commit(2, lease="mine", due_at=5))
        assert not await store.commit(commit(3, expected_lease=expected))
        assert await store.commit(commit(3, expected_lease="mine"))

    @pytest.mark.parametrize("names", ["", "a", "ab"])
    async def test_a_commit_that_only_adds_records_is_a_commit_like_any_other(self, store: Store, names: str) -> None:
        await create(store, header=b"same", lease="mine", due_at=5, records={("calls", "a"): b"old"})
        records = {("calls", name): b"new" for name in names}

        def adding(version: int, lease: str) -> Commit:
            same: dict[str, Any] = {"header": b"same", "lease": lease, "expected_lease": lease, "due_at": 5}
            return commit(version, records=records, only_adds_records=True, **same)

        assert not await store.commit(adding(2, "theirs"))
        assert not await store.commit(adding(3, "mine"))
        assert await store.records(KEY, "calls") == {"a": b"old"}
        assert [await store.commit(adding(2, "mine")) for _ in range(2)] == [True, False]
        assert await store.records(KEY, "calls") == {"a": b"old"} | dict.fromkeys(names, b"new")
        assert await store.get(KEY) == Row(KEY, "task", 2, b"same", 5, "mine")

    async def test_repeating_a_write_is_harmless(self, store: Store) -> None:
        assert [await create(store, events=events(1)) for _ in range(2)] == [KEY, KEY]
        second = commit(2, events=events(2))
        assert [await store.commit(second) for _ in range(2)] == [True, False]
        assert await read_events(store, 0, 10) == [b"e1", b"e2"]

    async def test_of_racing_creations_of_one_key_only_the_first_writes(self, store: Store, connect: Connect) -> None:
        stores, origin = [store, await connect()], Origin("setting", NOBODY)
        commits = [commit(key="app", state="", header=b"%d" % i, records={("about", str(i)): b""}) for i in range(8)]
        keys = await asyncio.gather(*(stores[i % 2].create(it, origin) for i, it in enumerate(commits)))
        winner = await store.get("app")
        assert winner
        assert (keys, list(await store.records("app", "about"))) == (["app"] * 8, [winner.header.decode()])
        assert await store.commit(commit(2, "app", state=""))
        assert await store.remove("app", 2)

    async def test_kinds_and_states_are_only_words(self, store: Store) -> None:
        kind: Any = "parcel"
        await store.create(commit(state="", due_at=1), Origin(kind, ANN))
        await create(store, "aa-other", state="wrapping")
        assert ((await row(store)).kind, await store.queues()) == (kind, {Queue(kind, "q"): 1})
        assert await all_keys(store, Selection(kind)) == [KEY]
        assert await store.admin.count("wrapping") == 1

    async def test_one_of_many_racing_commits_wins(self, store: Store, connect: Connect) -> None:
        stores = [store, await connect()]
        await create(store)
        outcomes = await asyncio.gather(*(stores[i % 2].commit(commit(2, header=b"%d" % i)) for i in range(20)))
        assert outcomes.count(True) == 1
        assert (await row(store)).header == b"%d" % outcomes.index(True)

    async def test_an_idempotency_key_makes_one_task_for_each_owner(self, store: Store, connect: Connect) -> None:
        stores = [store, await connect()]
        keys = await asyncio.gather(*(create(stores[i % 2], f"aa{i}", idempotency_key="once") for i in range(10)))
        assert len(set(keys)) == 1
        assert await listed(store) == keys[:1]
        assert await create(store, "bb0", owner=BOB, idempotency_key="once") == "bb0"

    async def test_a_conversation_belongs_to_its_first_owner(self, store: Store) -> None:
        await create(store, "aa1", conversation="chat")
        await create(store, "aa2", conversation="chat")
        with pytest.raises(ConversationTaken):
            await create(store, "bb1", owner=BOB, conversation="chat")
        assert await store.get("bb1") is None

    async def test_a_repeated_request_gets_its_row_whatever_conversation_it_names(self, store: Store) -> None:
        await create(store, "aa1", idempotency_key="once")
        await create(store, "bb1", BOB, conversation="bb1")
        assert await create(store, "aa2", conversation="bb1", idempotency_key="once") == "aa1"

    async def test_a_row_is_created_only_while_its_guard_is_unchanged(self, store: Store) -> None:
        await create(store)
        assert await create(store, "aa1", guard=GuardRow(KEY, 1)) == "aa1"
        await store.commit(commit(2))
        assert await create(store, "aa1", guard=GuardRow(KEY, 1)) == "aa1"
        for guard in (GuardRow(KEY, 1), GuardRow("aa-missing", 1)):
            with pytest.raises(Overtaken):
                await create(store, "aa2", guard=guard)
        assert await store.get("aa2") is None

    async def test_records_are_kept_by_section_and_replaced_by_name(self, store: Store) -> None:
        await create(store, records={("calls", "a"): b"1", ("calls", "b"): b"", ("mail", "a"): b"3"})
        await store.commit(commit(2, records={("calls", "a"): b"4"}))
        assert await store.records(KEY, "calls") == {"a": b"4", "b": b""}
        assert await store.records(KEY, "calls", "b") == {"b": b""}
        assert await store.records(KEY, "mail", "a") == {"a": b"3"}
        assert await store.records(KEY, "mail", "b") == {}

    async def test_events_are_read_in_order_from_a_cursor(self, store: Store) -> None:
        await create(store, events=events(1, 2) + events(3, lasting=True))
        await store.commit(commit(2, events=events(4) + events(*range(5, 12), lasting=True)))
        assert await read_events(store, 1, 4) == [b"e2", b"e3", b"e4", b"e5"]
        assert await read_events(store, 8, 9) == [b"e9", b"e10", b"e11"]
        assert not await store.events(KEY, 11, 4)
        assert await store.events(KEY, 3, 3, lasting_only=True) == {5: b"e5", 6: b"e6"}
        assert await read_events(store, 0, 6, lasting_only=True) == [b"e3", b"e5", b"e6"]

    async def test_one_commit_can_be_large(self, store: Store) -> None:
        await create(store)
        records: Records = {("calls", str(i)): b"x" for i in range(10_000)}
        assert await store.commit(commit(2, events=events(*range(1, 10_001)), records=records))
        assert len(await store.records(KEY, "calls")) == len(await store.events(KEY, 0, 20_000)) == 10_000

    async def test_a_record_can_be_a_piece_of_a_file(self, store: Store) -> None:
        piece = bytes(range(256)) * 4096
        await create(store, records={("files", "0"): piece})
        assert await store.records(KEY, "files", "0") == {"0": piece}

    async def test_old_events_are_dropped_unless_they_are_lasting(self, store: Store) -> None:
        await create(store, events=events(1) + events(2, lasting=True) + events(3, 4))
        await store.commit(commit(2, events=events(5), first_event=4))
        assert await read_events(store, 3, 10) == [b"e4", b"e5"]
        assert not {b"e1", b"e3"} & set(await read_events(store, 0, 10))
        assert await read_events(store, 0, 5, lasting_only=True) == [b"e2"]

    async def test_owners_and_keys_with_separators_do_not_collide(self, store: Store) -> None:
        names = [("a:b", "c", "d"), ("a", "b:c", "d"), ("a", "b", "c:d"), ("a\0b", "c", "d"), ("a", "b\0c", "d")]
        names += [("a", "b", "c\0d"), ("a", "b", "c\0e"), ("{a}", "b|c", "d"), ("я", "c", "d"), ("Я", "c", "d")]
        names += [("long" * 2000, "er" * 2000, "".join(map(str, range(2000))))]
        for index, (tenant, actor, text) in enumerate(names):
            owner, key = Owner(tenant, actor), f"aa{index}"
            assert await create(store, key, owner, f"{text}{index}", text, records={("calls", text): b"1"}) == key
            assert await listed(store, owner, conversation_id=f"{text}{index}") == [key]
            assert await store.records(key, "calls") == await store.records(key, "calls", text) == {text: b"1"}

    async def test_a_commit_makes_its_effects_due_and_leaves_their_backoff_alone(self, store: Store) -> None:
        now, moved = store.now(), Queue("delivery", "moved")
        await create(store, effects=[delivery(due_at=now)])
        assert await store.get(HOOK) == Row(HOOK, "delivery", 1, b"new", now, None, KEY)
        assert await store.commit(commit(2, HOOK, header=b"cursor", state="", queue="out"))
        assert not await store.queues()
        assert not await store.commit(commit(3, effects=[delivery(due_at=now)]))
        assert not await store.queues()
        await store.commit(commit(2, effects=[delivery(queue="moved", due_at=now)]))
        assert await store.get(HOOK) == Row(HOOK, "delivery", 3, b"cursor", now, None, KEY)
        assert (await store.queues(), list(await store.due(moved, 9))) == ({moved: now}, [(now, HOOK, ANN)])
        held = commit(4, HOOK, header=b"cursor", state="", queue="moved", due_at=now + 60, lease="l")
        assert await store.commit(held)
        await store.commit(commit(3, effects=[delivery(queue="moved", due_at=now)]))
        assert await store.get(HOOK) == Row(HOOK, "delivery", 5, b"cursor", now + 60, "l", KEY)
        assert await listed(store) == [KEY]

    async def test_no_reader_sees_a_commit_without_its_effects(self, store: Store, connect: Connect) -> None:
        other, last = await connect(), 20
        await create(store, effects=[delivery()])

        async def write() -> None:
            for version in range(2, last + 1):
                assert await store.commit(commit(version, effects=[delivery()]))

        async def read() -> None:
            version = 1
            while version < last:
                version = (await row(other)).version
                effect = await other.get(HOOK)
                assert effect
                assert effect.version >= version
                await asyncio.sleep(0)

        async with patiently(), asyncio.TaskGroup() as group:
            group.create_task(write())
            group.create_task(read())

    async def test_a_read_that_meets_a_removal_gives_all_or_nothing(self, store: Store, connect: Connect) -> None:
        other, count = await connect(), 3000
        records: Records = {("calls", str(i)): b"x" for i in range(count)}
        await create(store, events=events(*range(1, count + 1)), records=records)
        reads = (store.records(KEY, "calls"), store.events(KEY, 0, count))
        _, calls, journal = await asyncio.gather(other.remove(KEY, 1), *reads)
        assert {len(calls), len(journal)} <= {0, count}

    async def test_removing_a_task_leaves_nothing_of_it(self, store: Store) -> None:
        records = {("calls", "a"): b"1", ("files", "f"): b"2"}
        content = {"events": events(1) + events(2, lasting=True), "records": records, "inboxes": [ANN]}
        await create(store, KEY, ANN, "chat", "once", due_at=1, effects=[delivery()], **content)
        await store.commit(commit(2, HOOK, state="", due_at=1, records=records))
        await create(store, f"{KEY}2")
        assert [await store.remove(KEY, version) for version in (2, 1, 1)] == [False, True, False]
        assert await all_keys(store) == [f"{KEY}2"]
        assert (await store.queues(), await listed(store), await listed(store, inbox=True)) == ({}, [f"{KEY}2"], [])
        assert (await store.list(ANN, Query(count=True))).total == await store.admin.count("queued") == 1
        assert not await store.due(QUEUE, 9, owner=ANN)
        assert await create(store, "aa-again", idempotency_key="once") == "aa-again"
        await create(store, KEY, BOB, "chat", effects=[delivery()])
        assert not await store.events(KEY, 0, 9)
        assert not [*await store.records(KEY, "calls"), *await store.records(KEY, "files")]
        assert not await store.records(HOOK, "calls")

    async def test_a_removal_can_depend_on_the_conversation(self, store: Store) -> None:
        await create(store, conversation="chat", state="completed")
        await create(store, "aa-turn", conversation="chat")
        assert not await store.remove(KEY, 1, {"queued", "running"})
        assert await store.remove(KEY, 1, {"running"})
        with pytest.raises(ConversationTaken):
            await create(store, "bb1", BOB, "chat")
