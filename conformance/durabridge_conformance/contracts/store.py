"""What every `Store` must do."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, replace
from typing import Any, Final, TypeAlias

import pytest
import pytest_asyncio

from durabridge.contract import Query, State
from durabridge.stores import Commit, ConversationTaken, Origin, OverQuota, Records, Row, Store, StoredEvent

KEY: Final = "aa-task"


@dataclass(slots=True)
class Clock:
    time: float = 1_800_000_000

    def __call__(self) -> float:
        return self.time

    def advance(self, seconds: float) -> None:
        self.time += seconds


OpenStore: TypeAlias = Callable[[Callable[[], float]], AbstractAsyncContextManager[Store]]
Connect: TypeAlias = Callable[[], Awaitable[Store]]


def commit(version: int = 1, key: str = KEY, **fields: Any) -> Commit:
    defaults: dict[str, Any] = {
        "header": f"{key} v{version}".encode(),
        "state": "queued",
        "updated_at": 1.0,
        "queue": "q",
        "due_at": None,
    }
    return Commit(key=key, version=version, **defaults | fields)


async def create(
    store: Store,
    key: str = KEY,
    owner: str = "ann",
    conversation: str | None = None,
    idempotency_key: str | None = None,
    **fields: Any,
) -> str:
    return await store.create(commit(key=key, **fields), Origin(owner, conversation or key, idempotency_key))


def events(*ids: int, lasting: bool = False) -> list[StoredEvent]:
    return [StoredEvent(id, b"e%d" % id, lasting) for id in ids]


async def row(store: Store) -> Row:
    found = await store.get(KEY)
    assert found
    return found


async def listed(store: Store, owner: str = "ann", **query: Any) -> list[str]:
    return [row.header.decode().split()[0] for row in (await store.list(owner, Query(**query))).rows]


async def eventually(condition: Callable[[], bool]) -> None:
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


@pytest.mark.asyncio
class StoreContract:
    """Subclass this as `TestMyStore`, with a fixture `open_store`.

    That gives a function which takes a clock and opens a store. Within a test, all that it opens share their
    data, which starts out empty.
    """

    @pytest.fixture
    def clock(self) -> Clock:
        return Clock()

    @pytest_asyncio.fixture
    async def connect(self, open_store: OpenStore, clock: Clock) -> AsyncIterator[Connect]:
        async with AsyncExitStack() as stack:
            yield lambda: stack.enter_async_context(open_store(clock))

    @pytest_asyncio.fixture
    async def store(self, connect: Connect) -> Store:
        return await connect()

    async def test_an_unknown_task_has_nothing(self, store: Store) -> None:
        assert await store.get(KEY) is None
        assert not await store.records(KEY, "calls")
        assert not await store.events(KEY, 0, 10)
        assert not await store.lasting_events(KEY, 10)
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
        assert (await row(store))[:2] == (payload, 1800000000.654321)
        assert await store.records(KEY, "files") == {"a\0b": payload}
        assert list(await store.events(KEY, 0, 10)) == [payload]

    @pytest.mark.parametrize("version", [1, 3])
    async def test_a_commit_at_the_wrong_version_writes_nothing(self, store: Store, version: int) -> None:
        await create(store)
        assert not await store.commit(commit(version, due_at=5, events=events(1), records={("calls", "a"): b"x"}))
        assert (await row(store))[:2] == (b"aa-task v1", None)
        assert not await store.events(KEY, 0, 10)
        assert not await store.records(KEY, "calls")
        assert not await store.queues()

    @pytest.mark.parametrize("expected", [None, "theirs"])
    async def test_a_commit_under_another_lease_writes_nothing(self, store: Store, expected: str | None) -> None:
        await create(store)
        await store.commit(commit(2, lease="mine", due_at=5))
        assert not await store.commit(commit(3, expected_lease=expected))
        assert await store.commit(commit(3, expected_lease="mine"))

    async def test_repeating_a_write_is_harmless(self, store: Store) -> None:
        assert [await create(store, events=events(1)) for _ in range(2)] == [KEY, KEY]
        second = commit(2, events=events(2))
        assert [await store.commit(second) for _ in range(2)] == [True, False]
        assert list(await store.events(KEY, 0, 10)) == [b"e1", b"e2"]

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
        assert await create(store, "bb0", owner="bob", idempotency_key="once") == "bb0"

    async def test_owners_and_keys_with_separators_do_not_collide(self, store: Store) -> None:
        pairs = [("a:b", "c"), ("a", "b:c"), ("a\0b", "c"), ("a", "b\0c"), ("a", "b\0d"), ("{a}", "c"), ("я", "c")]
        for index, (owner, idempotency_key) in enumerate(pairs):
            assert await create(store, f"aa{index}", owner, idempotency_key=idempotency_key) == f"aa{index}"

    async def test_a_conversation_belongs_to_its_first_owner(self, store: Store) -> None:
        await create(store, "aa1", conversation="chat")
        await create(store, "aa2", conversation="chat")
        with pytest.raises(ConversationTaken):
            await create(store, "bb1", owner="bob", conversation="chat")
        assert await store.get("bb1") is None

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
        assert list(await store.events(KEY, 1, 4)) == [b"e2", b"e3", b"e4", b"e5"]
        assert list(await store.events(KEY, 8, 9)) == [b"e9", b"e10", b"e11"]
        assert not await store.events(KEY, 11, 4)
        assert list(await store.lasting_events(KEY, 6)) == [b"e3", b"e5", b"e6"]

    async def test_one_commit_can_be_large(self, store: Store) -> None:
        await create(store)
        records: Records = {("calls", str(i)): b"x" for i in range(10_000)}
        assert await store.commit(commit(2, events=events(*range(1, 10_001)), records=records))
        assert len(await store.records(KEY, "calls")) == len(await store.events(KEY, 0, 20_000)) == 10_000

    async def test_listing_is_by_newest_status_with_filters_and_a_cursor(self, store: Store) -> None:
        await create(store, "aa1", updated_at=1, conversation="chat")
        await create(store, "aa2", updated_at=2, state="failed")
        await create(store, "aa3", updated_at=2, conversation="chat")
        await create(store, "bb1", updated_at=9, owner="bob")
        await store.commit(commit(2, "aa1", updated_at=3, state="running"))
        assert await listed(store) == ["aa1", "aa3", "aa2"]
        assert await listed(store, limit=2) == ["aa1", "aa3"]
        assert await listed(store, before=(2, "aa3")) == ["aa2"]
        assert await listed(store, states=frozenset({State.QUEUED, State.FAILED})) == ["aa3", "aa2"]
        assert await listed(store, conversation_id="chat") == ["aa1", "aa3"]
        assert await listed(store, conversation_id="chat", states=frozenset({State.QUEUED})) == ["aa3"]
        assert await listed(store, "bob", conversation_id="chat") == []

    async def test_the_due_index_follows_commits_and_the_clock(self, store: Store, clock: Clock) -> None:
        now = store.now()
        await create(store, "aa1", due_at=now + 60)
        await create(store, "aa2", due_at=now - 1)
        await create(store, "bb3", due_at=now - 2, owner="bob")
        await create(store, "aa4", due_at=now - 3, queue="other")
        await create(store, "aa5", queue="parked")
        assert await store.queues() == {"q": now - 2, "other": now - 3}
        assert list(await store.due("q", 10)) == ["bb3", "aa2"]
        assert list(await store.due("q", 1)) == ["bb3"]
        await store.commit(commit(2, "bb3"))
        await store.commit(commit(2, "aa4", due_at=now + 30))
        clock.advance(61)
        assert await store.queues() == {"q": now - 1}
        assert list(await store.due("q", 10)) == ["aa2", "aa4", "aa1"]

    async def test_only_renewal_moves_the_due_time_of_a_lease(self, store: Store, clock: Clock) -> None:
        await create(store)
        held = commit(2, lease="mine", due_at=store.now() + 10)
        await store.commit(held)
        await asyncio.to_thread(store.renew, [(KEY, "mine"), ("aa-unknown", "mine")], 100)
        await asyncio.to_thread(store.renew, [(KEY, "theirs")], 1000)
        assert await store.commit(replace(held, version=3, expected_lease="mine"))
        clock.advance(99)
        assert not await store.due("q", 1)
        clock.advance(2)
        assert list(await store.due("q", 1)) == [KEY]

    async def test_a_released_lease_cannot_be_renewed(self, store: Store) -> None:
        await create(store)
        await store.commit(commit(2, lease="mine", due_at=5))
        await store.commit(commit(3, expected_lease="mine"))
        await asyncio.to_thread(store.renew, [(KEY, "mine")], 100)
        assert (await row(store)).due_at is None

    async def test_a_watcher_hears_of_commits_from_anywhere(self, store: Store, connect: Connect) -> None:
        other = await connect()
        await create(store)
        await create(store, "aa-unwatched")
        heard: list[int] = []
        with store.watch(KEY, heard.append):
            await store.commit(commit(2))
            await eventually(lambda: 2 in heard)
            await other.commit(commit(3))
            await other.commit(commit(4))
            await eventually(lambda: 4 in heard)
        later: list[int] = []
        with store.watch(KEY, later.append):
            await other.commit(commit(5))
            await eventually(lambda: 5 in later)
        assert max(heard) == 4

    async def test_old_events_are_dropped_unless_they_are_lasting(self, store: Store) -> None:
        await create(store, events=events(1) + events(2, lasting=True) + events(3, 4))
        await store.commit(commit(2, events=events(5), first_event=4))
        assert list(await store.events(KEY, 3, 10)) == [b"e4", b"e5"]
        assert not {b"e1", b"e3"} & set(await store.events(KEY, 0, 10))
        assert list(await store.lasting_events(KEY, 5)) == [b"e2"]

    async def test_an_inbox_holds_tasks_of_any_owner_while_they_ask(self, store: Store) -> None:
        await create(store, "aa1")
        await create(store, "bb1", owner="bob")
        await store.commit(commit(2, "aa1", updated_at=2, inboxes={"bob", "cy"}))
        await store.commit(commit(2, "bb1", updated_at=3, inboxes={"bob"}))
        assert await listed(store, "bob", inbox=True) == ["bb1", "aa1"]
        assert await listed(store, "bob", inbox=True, before=(3, "bb1")) == ["aa1"]
        assert await listed(store, "ann", inbox=True) == []
        await store.commit(commit(3, "aa1", updated_at=4, inboxes={"cy"}))
        await store.commit(commit(3, "bb1", updated_at=5, inboxes=()))
        assert (await listed(store, "bob", inbox=True), await listed(store, "cy", inbox=True)) == ([], ["aa1"])

    async def test_a_quota_counts_one_owners_unfinished_tasks(self, store: Store) -> None:
        def admit(key: str, owner: str = "ann") -> Awaitable[str]:
            return store.create(commit(key=key), Origin(owner, key, idempotency_key=key, quota=3))

        outcomes = await asyncio.gather(*(admit(f"aa{i}") for i in range(5)), return_exceptions=True)
        admitted = [it for it in outcomes if isinstance(it, str)]
        assert len(admitted) == 3
        assert sum(isinstance(it, OverQuota) for it in outcomes) == 2
        assert await admit(admitted[0]) == admitted[0]
        assert await admit("bb1", "bob") == "bb1"
        await store.commit(commit(2, admitted[0], state="sleeping"))
        with pytest.raises(OverQuota):
            await admit("aa9")
        await store.commit(commit(3, admitted[0], state="completed"))
        assert await admit("aa9") == "aa9"

    async def test_a_total_counts_all_pages_under_every_filter(self, store: Store) -> None:
        for index, state in enumerate(["queued", "queued", "failed", "auth_required"]):
            await create(store, f"aa{index}", state=state, updated_at=index + 1, conversation=f"chat{index % 2}")
        await create(store, "bb0", owner="bob")
        await store.commit(commit(2, "aa0", state="failed", updated_at=9))
        filters: list[dict[str, Any]] = [
            {},
            {"states": frozenset({"failed"})},
            {"conversation_id": "chat1"},
            {"updated_since": 3},
        ]
        totals = [(await store.list("ann", Query(limit=1, before=(9, ""), count=True, **it))).total for it in filters]
        assert totals == [4, 2, 2, 3]
        assert await listed(store, updated_since=3) == ["aa0", "aa3", "aa2"]

    async def test_a_commit_makes_its_outbox_rows_due_and_leaves_their_backoff_alone(self, store: Store) -> None:
        hook, now = f"{KEY}.hook", store.now()
        await create(store, updated_at=now, outbox={hook: "out"})
        assert await store.get(hook) == (b"", now, 1, None)
        assert await store.commit(commit(2, hook, header=b"cursor", state="outbox", queue="out"))
        assert not await store.queues()
        await store.commit(commit(2, updated_at=now, outbox={hook: "moved"}))
        assert (await store.get(hook), await store.queues()) == ((b"cursor", now, 3, None), {"moved": now})
        assert await store.commit(
            commit(4, hook, header=b"cursor", state="outbox", queue="moved", due_at=now + 60, lease="l")
        )
        await store.commit(commit(3, updated_at=now, outbox={hook: "moved"}))
        assert await store.get(hook) == (b"cursor", now + 60, 5, "l")
        assert await listed(store) == [KEY]

    async def test_blocked_tasks_are_counted_across_owners(self, store: Store) -> None:
        await create(store, "aa1", state="blocked")
        await create(store, "bb1", owner="bob")
        await create(store, "cc1", owner="cy")
        for version in (2, 3):
            await store.commit(commit(version, "bb1", state="blocked", updated_at=version))
        assert await store.count_blocked() == 2
        await store.commit(commit(4, "bb1", state="running"))
        assert await store.count_blocked() == 1

    async def test_a_scan_gives_each_row_in_the_states_once_whoever_owns_it(self, store: Store) -> None:
        states = ["failed"] * 600 + ["queued"] * 600 + ["sleeping"] * 3
        await asyncio.gather(
            *(create(store, f"aa{i}", state=state, updated_at=i) for i, state in enumerate(states)),
            create(store, "bb1", owner="bob", inboxes=["ann"], outbox={"bb1.hook": "out"}),
            store.create(commit(key="cc1.file", state="upload"), Origin("cy")),
        )
        await store.commit(commit(2, "bb1", state="failed", updated_at=0.5, inboxes=["ann"]))

        async def scanned(*states: str) -> list[tuple[float, str]]:
            return sorted([it async for batch in store.scan(states) for it in batch])

        assert await scanned("failed", "sleeping") == sorted(
            [(0.5, "bb1"), *((i, f"aa{i}") for i, state in enumerate(states) if state != "queued")]
        )
        assert (await scanned("upload"), await scanned("running")) == ([(1, "cc1.file")], [])

    async def test_a_dump_makes_the_same_row_again(self, store: Store) -> None:
        origin = Origin("ann", "chat", "once")
        records: Records = {("about", "a"): b"1", ("files", "f"): b"\0"}
        await store.create(commit(events=events(1) + events(2, lasting=True), records=records), origin)
        await store.commit(
            commit(2, due_at=7, lease="l", events=events(3), inboxes=["bob"], outbox={f"{KEY}.hook": "out"})
        )
        assert sorted(await store.all_keys()) == [KEY, f"{KEY}.hook"]
        whole = commit(
            2,
            due_at=7,
            lease="l",
            events=[*events(1), *events(2, lasting=True), *events(3)],
            records=records,
            inboxes=["bob"],
        )
        assert await store.dump(KEY) == (whole, origin)
        assert (await store.dump(f"{KEY}.hook"))[0] == Commit(
            f"{KEY}.hook", 1, b"", "outbox", 1, "out", 1, events=[], inboxes=[]
        )
        copy = replace(whole, key="aa-copy"), replace(origin, idempotency_key="again")
        await store.create(*copy)
        assert await store.dump("aa-copy") == copy
        assert len(await listed(store, "bob", inbox=True)) == 2

    async def test_removing_a_task_leaves_nothing_of_it(self, store: Store) -> None:
        hook, records = f"{KEY}.hook", {("calls", "a"): b"1", ("files", "f"): b"2"}
        content = {"events": events(1) + events(2, lasting=True), "records": records, "inboxes": ["ann"]}
        await create(store, KEY, "ann", "chat", "once", state="completed", due_at=1, outbox={hook: "out"}, **content)
        await store.commit(commit(2, hook, state="outbox"))
        await create(store, f"{KEY}2", state="completed")
        assert [await store.remove(KEY, version) for version in (2, 1, 1)] == [False, True, False]
        assert list(await store.all_keys()) == [f"{KEY}2"]
        assert (await store.queues(), await listed(store), await listed(store, inbox=True)) == ({}, [f"{KEY}2"], [])
        assert (await store.list("ann", Query(count=True))).total == 1
        assert await create(store, "aa-again", idempotency_key="once") == "aa-again"
        await create(store, KEY, "bob", "chat")
        assert not [
            *await store.events(KEY, 0, 9),
            *await store.records(KEY, "calls"),
            *await store.records(KEY, "files"),
        ]

    async def test_a_task_is_kept_for_its_webhooks_and_for_an_unfinished_turn(self, store: Store) -> None:
        await create(store, conversation="chat", state="completed", outbox={f"{KEY}.hook": "out"})
        assert not await store.remove(KEY, 1)
        await store.commit(commit(2, f"{KEY}.hook", state="outbox"))
        await create(store, "aa-turn", conversation="chat")
        assert not await store.remove(KEY, 1)
        await store.commit(commit(2, "aa-turn", state="failed"))
        assert await store.remove(KEY, 1)
        with pytest.raises(ConversationTaken):
            await create(store, "bb1", owner="bob", conversation="chat")
