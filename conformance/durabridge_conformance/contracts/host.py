"""What the gateway counts on from a `DurableProtocolHost` and its `Supervisor`."""

import asyncio
import inspect
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import replace
from typing import Any, ClassVar, TypeAlias

import pytest
import pytest_asyncio

from durabridge.contract import (
    Admission,
    Answer,
    Bookmark,
    DurableProtocolHost,
    Event,
    FilePart,
    Identity,
    InvalidInput,
    KeepsBookmarks,
    KeepsFiles,
    KeepsSubscriptions,
    Message,
    NotFound,
    Query,
    State,
    Status,
    StreamsFiles,
    Subscription,
    Supervisor,
    Task,
    TaskKey,
    TextPart,
    content_of,
    fold,
)
from durabridge_conformance.jobs import ASK, COUNT, ECHO, FAIL, FIXTURES, PUBLIC_ERROR, WAIT

OpenHost: TypeAlias = Callable[[], AbstractAsyncContextManager[DurableProtocolHost]]


class Bench:
    """Uses a host as the gateway does."""

    host: DurableProtocolHost

    def __init__(self, open_host: OpenHost, owner: Identity, patience: float) -> None:
        self.stack = AsyncExitStack()
        self._open_host = open_host
        self._owner = owner
        self._patience = patience

    @property
    def supervisor(self) -> Supervisor:
        return self.host.supervisor

    async def reopen(self) -> None:
        await self.stack.aclose()
        self.host = await self.stack.enter_async_context(self._open_host())

    async def admit(self, request: Admission, owner: Identity | None = None, *, wake: bool = True) -> TaskKey:
        fingerprint = json.dumps([request.name, request.arguments])
        key = await self.host.admit(owner or self._owner, replace(request, fingerprint=fingerprint))
        if wake:
            await self.host.wake(key)
        return key

    async def start(self, name: str, **arguments: Any) -> TaskKey:
        return await self.admit(Admission(name, arguments))

    async def get(self, key: TaskKey) -> Task:
        task = await self.supervisor.get(key)
        assert task, "The task is gone."
        return task

    async def answer(self, key: TaskKey, id: str, value: str, message: Message | None = None) -> bool:
        taken = await self.supervisor.answer(key, {id: Answer(value, by=self._owner.actor_id)}, message)
        await self.host.wake(key)
        return taken

    async def until(self, key: TaskKey, condition: Callable[[Status], object]) -> Task:
        async with asyncio.timeout(self._patience):
            while True:
                task = await self.get(key)
                if condition(task.status):
                    return task
                assert not task.status.state.is_terminal, task.status
                await self.supervisor.events(key, task.revision, wait=1)

    async def reaches(self, key: TaskKey, state: State) -> Task:
        return await self.until(key, lambda status: status.state == state)

    async def asked(self, key: TaskKey, prompt: str) -> str:
        """The question's id."""
        task = await self.until(key, lambda status: [it.prompt for it in status.questions] == [prompt])
        assert task.status.state == State.INPUT_REQUIRED
        return task.status.questions[0].id

    async def reply(self, key: TaskKey) -> str:
        reply = (await content_of(self.supervisor, await self.reaches(key, State.COMPLETED))).reply
        assert isinstance(reply, TextPart)
        return reply.text

    async def journal(self, key: TaskKey) -> list[Event]:
        events: list[Event] = []
        while batch := await self.supervisor.events(key, events[-1].id if events else 0):
            assert not events or batch[0].id > events[-1].id
            events += batch
        return events


def said(text: str, id: str = "m1") -> Message:
    return Message(id, "user", (TextPart(text),))


@pytest.mark.asyncio
class HostContract:
    """Subclass this as `TestMyHost`, with a fixture `open_host`.

    That gives a function which opens the host, with its workers running and the conformance fixtures in its
    catalogue. Within a test, all that it opens share their data, which starts out empty. Set the three identities to
    ones that the host admits.
    """

    owner: ClassVar[Identity] = Identity("acme", "ann")
    colleague: ClassVar[Identity] = Identity("acme", "bob")
    namesake: ClassVar[Identity] = Identity("globex", "ann")
    patience: ClassVar[float] = 30

    @pytest_asyncio.fixture
    async def bench(self, open_host: OpenHost) -> AsyncIterator[Bench]:
        bench = Bench(open_host, self.owner, self.patience)
        async with bench.stack:
            await bench.reopen()
            yield bench

    async def test_the_catalogue_has_the_fixtures_and_no_name_twice(self, bench: Bench) -> None:
        names = [spec.name for spec in bench.supervisor.catalogue()]
        assert set(FIXTURES) <= set(names)
        assert len(set(names)) == len(names)

    async def test_an_unknown_key_has_no_task(self, bench: Bench) -> None:
        for key in ("0" * 34, "", "../x", "a' OR '1'='1"):
            assert await bench.supervisor.get(key) is None

    async def test_an_admitted_task_can_be_read_at_once(self, bench: Bench) -> None:
        key = await bench.admit(Admission(WAIT, {"seconds": 600}, said("hi"), conversation_id="chat"))
        task = await bench.get(key)
        assert key.isascii() and 16 <= len(key) <= 128  # noqa: PT018
        assert key in [it.key for it in (await bench.supervisor.list(self.owner, Query())).items], "A list may not lag."
        assert (task.key, task.manifest.name, task.conversation_id) == (key, WAIT, "chat")
        assert task.owner.is_same_actor(self.owner)
        assert (await content_of(bench.supervisor, task)).messages == (said("hi"),)
        assert await bench.host.authorize(self.owner, task, "read") is True

    async def test_the_policy_revision_and_the_grants_are_kept(self, bench: Bench) -> None:
        if len(inspect.signature(bench.supervisor.create).parameters) == 2:
            pytest.skip("The supervisor's create takes no options, which only a host of one's own would pass.")
        request = Admission(ECHO, {"text": "x"})
        key = await bench.supervisor.create(self.owner, request, policy_revision="7", grants=["a", "b"])
        await bench.host.wake(key)
        task = await bench.reaches(key, State.COMPLETED)
        assert (task.policy_revision, task.grants) == ("7", ("a", "b"))

    async def test_a_task_runs_although_its_wake_is_lost(self, bench: Bench) -> None:
        assert await bench.reply(await bench.admit(Admission(ECHO, {"text": "hi"}), wake=False)) == "hi"

    async def test_wakes_may_repeat_and_come_late(self, bench: Bench) -> None:
        key = await bench.start(COUNT, to=3)
        await asyncio.gather(*(bench.host.wake(key) for _ in range(3)))
        assert [line.split()[0] for line in (await bench.reply(key)).splitlines()] == ["1", "2", "3"]
        ended = await bench.get(key)
        await bench.host.wake(key)
        assert not await bench.supervisor.events(key, ended.revision, wait=0.2)

    async def test_events_have_no_gaps_and_add_up_to_the_task(self, bench: Bench) -> None:
        task = await bench.reaches(await bench.admit(Admission(COUNT, {"to": 5}, said("go"))), State.COMPLETED)
        events = await bench.journal(task.key)
        assert [event.id for event in events] == list(range(1, task.revision + 1))
        assert events[-1].body == task.status
        for revision in range(1, task.revision + 1):
            assert await content_of(bench.supervisor, replace(task, revision=revision)) == fold(events[:revision])

    async def test_a_reader_waits_for_the_next_event(self, bench: Bench) -> None:
        key = await bench.start(ASK)
        id = await bench.asked(key, "Word 1?")
        revision = (await bench.get(key)).revision
        reading = asyncio.create_task(bench.supervisor.events(key, revision, wait=2 * self.patience))
        assert not await bench.supervisor.events(key, revision, wait=0.05)
        await bench.answer(key, id, "red")
        assert [event.id for event in await asyncio.wait_for(reading, self.patience)][:1] == [revision + 1]

    async def test_an_idempotency_key_makes_one_task_for_each_owner(self, bench: Bench) -> None:
        request = Admission(ECHO, {"text": "x"}, idempotency_key="once")
        assert len(set(await asyncio.gather(*(bench.admit(request) for _ in range(5))))) == 1
        assert len({await bench.admit(request, it) for it in (self.owner, self.colleague, self.namesake)}) == 3
        with pytest.raises(InvalidInput):
            await bench.admit(replace(request, arguments={"text": "y"}))
        assert await bench.start(ECHO, text="x") != await bench.start(ECHO, text="x")

    async def test_a_conversation_belongs_to_its_first_user(self, bench: Bench) -> None:
        conversation = (await bench.get(await bench.start(ECHO, text="x"))).conversation_id
        request = Admission(ECHO, {"text": "y"}, conversation_id=conversation)
        assert (await bench.get(await bench.admit(request))).conversation_id == conversation
        for other in (self.colleague, self.namesake):
            with pytest.raises(InvalidInput):
                await bench.admit(request, other)

    async def test_an_answer_is_taken_once_and_never_by_the_next_question(self, bench: Bench) -> None:
        key = await bench.start(ASK, questions=2)
        first = await bench.asked(key, "Word 1?")
        assert not await bench.answer(key, "no-such-question", "x", said("x", "m0"))
        assert sorted(await asyncio.gather(*(bench.answer(key, first, "red", said("red")) for _ in "12"))) == [0, 1]
        second = await bench.asked(key, "Word 2?")
        assert not await bench.answer(key, first, "blue")
        assert await bench.answer(key, second, "green")
        assert await bench.reply(key) == "red green"
        messages = (await content_of(bench.supervisor, await bench.get(key))).messages
        assert [it for it in messages if it.role == "user"] == [said("red")]

    async def test_only_a_tasks_own_error_is_public(self, bench: Bench) -> None:
        own = (await bench.reaches(await bench.start(FAIL, public=True), State.FAILED)).status
        assert (own.text, own.internal) == (PUBLIC_ERROR, False)
        assert (await bench.reaches(await bench.start(FAIL, public=False), State.FAILED)).status.internal

    async def test_a_cancel_ends_a_task_whatever_it_is_doing(self, bench: Bench) -> None:
        keys = [
            await bench.start(COUNT, to=600, pause=0.1),
            await bench.start(ASK),
            await bench.start(WAIT, seconds=600),
        ]
        await bench.asked(keys[1], "Word 1?")
        for key in (*keys, await bench.admit(Admission(ASK, {}), wake=False)):
            await bench.supervisor.cancel(key)
            await bench.host.wake(key)
            task = await bench.reaches(key, State.CANCELED)
            assert not task.status.questions
        assert not await bench.supervisor.events(keys[0], (await bench.get(keys[0])).revision, wait=0.3)

    async def test_an_ending_is_final(self, bench: Bench) -> None:
        key = await bench.start(ASK)
        id = await bench.asked(key, "Word 1?")
        await bench.answer(key, id, "red")
        task = await bench.reaches(key, State.COMPLETED)
        await bench.supervisor.cancel(key)  # the gateway's check can lose a race with the ending
        assert not await bench.answer(key, id, "blue")
        assert not await bench.supervisor.events(key, task.revision, wait=0.2)
        assert await bench.get(key) == task

    async def test_a_listing_has_one_owners_tasks_by_newest_status(self, bench: Bench) -> None:
        async def listed(**query: Any) -> list[TaskKey]:
            return [task.key for task in (await bench.supervisor.list(self.owner, Query(**query))).items]

        asking = await bench.start(ASK)
        await bench.asked(asking, "Word 1?")
        old, new = [await bench.reaches(await bench.start(ECHO, text=it), State.COMPLETED) for it in "ab"]
        for other in (self.colleague, self.namesake):
            await bench.admit(Admission(ASK, {}), other)
        page = await bench.supervisor.list(self.owner, Query(limit=2, count=True))
        assert ([task.key for task in page.items], page.total) == ([new.key, old.key], 3)
        last = await bench.supervisor.list(self.owner, Query(limit=2, before=page.next))
        assert ([task.key for task in last.items], last.next) == ([asking], None)
        assert await listed(states=frozenset({State.COMPLETED})) == [new.key, old.key]
        assert await listed(conversation_id=old.conversation_id) == [old.key]
        assert await listed(updated_since=new.updated_at) == [new.key]
        assert await listed(inbox=True) == [asking]

    async def test_everything_outlives_the_process(self, bench: Bench) -> None:
        request = Admission(ECHO, {"text": "x"}, idempotency_key="once")
        done = await bench.reaches(await bench.admit(request), State.COMPLETED)
        events = await bench.journal(done.key)
        asking = await bench.start(ASK)
        id = await bench.asked(asking, "Word 1?")
        counting = await bench.start(COUNT, to=10, pause=0.05)
        unwoken = await bench.admit(Admission(ECHO, {"text": "y"}), wake=False)
        await bench.reopen()
        assert (await bench.get(done.key), await bench.journal(done.key)) == (done, events)
        assert await bench.admit(request) == done.key
        assert await bench.answer(asking, id, "red")
        assert (await bench.reply(asking), await bench.reply(unwoken)) == ("red", "y")
        assert [int(line.split()[0]) for line in (await bench.reply(counting)).splitlines()] == list(range(1, 11))

    async def test_a_messages_file_is_kept_with_its_task(self, bench: Bench) -> None:
        files = bench.supervisor
        if not isinstance(files, KeepsFiles):
            pytest.skip("The supervisor keeps no files, which is optional.")
        file = FilePart.of("a.bin", "application/octet-stream", bytes(range(256)))
        key = await bench.admit(Admission(ECHO, {"text": "x"}, Message("m1", "user", (file,))))
        assert await files.file(key, file.id) == file.data
        assert await files.file(await bench.start(ECHO, text="x"), file.id) is None
        assert await files.upload(self.owner, file) != await files.upload(self.colleague, file)

    async def test_files_in_pieces_are_the_same_files(self, bench: Bench) -> None:
        files = bench.supervisor
        if not isinstance(files, StreamsFiles):
            pytest.skip("The supervisor streams no files, which is optional.")
        data = bytes(range(256)) * 4000
        file = FilePart.of("a.bin", "application/octet-stream", data)
        key = await bench.admit(Admission(ECHO, {"text": "x"}, Message("m1", "user", (file,))))
        assert b"".join([piece async for piece in files.file_pieces(key, file.id)]) == data
        with pytest.raises(NotFound):
            await anext(files.file_pieces(await bench.start(ECHO, text="x"), file.id))

        async def cut_off() -> AsyncIterator[bytes]:
            yield data
            raise ConnectionError

        with pytest.raises(ConnectionError):
            await files.upload_pieces(self.owner, file.filename, file.media_type, cut_off())

    async def test_subscriptions_are_set_replaced_and_removed(self, bench: Bench) -> None:
        kept = bench.supervisor
        if not isinstance(kept, KeepsSubscriptions):
            pytest.skip("The supervisor keeps no subscriptions, which is optional.")
        first = Subscription("a", "no-such-sink", "here", {"n": 1})
        key = await bench.admit(Admission(WAIT, {"seconds": 600}, subscriptions=(first,)))
        assert list(await kept.subscriptions(key)) == [first]
        second = replace(first, config={"n": 2})
        await kept.subscribe(key, "a", second)
        assert list(await kept.subscriptions(key)) == [second]
        for _ in range(2):
            await kept.subscribe(key, "a", None)
        assert not await kept.subscriptions(key)

    async def test_a_bookmark_is_due_while_it_is_behind_and_is_moved_by_one_caller(self, bench: Bench) -> None:
        kept = bench.supervisor
        if not isinstance(kept, KeepsBookmarks):
            pytest.skip("The supervisor keeps no bookmarks, which is optional.")
        now = time.time()
        near, far = Subscription("a", "no-such-sink", "near", {"n": 1}), Subscription("b", "no-such-sink", "far", {})
        key = await bench.admit(Admission(ASK, {}, subscriptions=(near,)))
        id = await bench.asked(key, "Word 1?")
        [first] = await kept.due_bookmarks(now, (), 10)
        assert first == Bookmark(key, near)

        moves = [replace(first, cursor=1, due_at=now + 60, note=note) for note in "xy"]
        won = await asyncio.gather(*(kept.move_bookmark(first, it) for it in moves))
        assert sorted(won) == [False, True]
        moved = moves[won.index(True)]
        await kept.subscribe(key, "b", far)
        late = Bookmark.joining(await bench.get(key), far)

        await bench.reopen()
        kept = bench.supervisor
        assert isinstance(kept, KeepsBookmarks)
        assert list(await kept.due_bookmarks(now, (), 10)) == [late]
        assert list(await kept.due_bookmarks(now + 60, (), 10)) == [late, moved]
        assert list(await kept.due_bookmarks(now + 60, (), 1)) == [late]
        assert list(await kept.due_bookmarks(now + 60, {"far"}, 1)) == [moved]

        caught_up = replace(late, cursor=(await bench.get(key)).revision, note="z")
        assert await kept.move_bookmark(late, caught_up)
        given_up = replace(moved, due_at=None, note="w")
        assert await kept.move_bookmark(moved, given_up)
        assert not await kept.due_bookmarks(now + 60, (), 10)
        await bench.answer(key, id, "red")
        assert list(await kept.due_bookmarks(now + 60, (), 10)) == [caught_up]

        await kept.subscribe(key, "b", None)
        again = replace(near, config={"n": 2})
        await kept.subscribe(key, "a", again)
        assert not await kept.move_bookmark(caught_up, late)
        assert not await kept.move_bookmark(given_up, moved)
        assert list(await kept.due_bookmarks(now, (), 10)) == [Bookmark(key, again, cursor=1)]
