"""What is stored grows in line with what happened, and reads back as it was."""

import asyncio
import random
from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from durabridge import Admission, State
from durabridge.contract import Event, Manifest, Question, Status, Subscription, Task
from durabridge.engine.operating.inspection import read_events
from durabridge.engine.task import conversations, events
from durabridge.engine.task.conversations import note_past
from durabridge.engine.task.events import read_batch
from durabridge.engine.task.header import Change, Header, owner_of, to_commit
from durabridge.engine.task.records import INPUT, Input
from durabridge.stores import Origin, open_store
from tests.support import ANN, eventually, said

OWNER = owner_of(ANN)


@pytest.fixture
async def store(store_url, clock, stack):
    return await stack.enter_async_context(open_store(store_url, clock))


class Scribe:
    """Writes one task's events with no run, and remembers them."""

    def __init__(self, store, key="aa1", max_events=100_000):
        self.store, self.key, self.max_events = store, key, max_events
        self.header = None
        self.written = []
        now = store.now()
        self.task = Task(key, ANN, Manifest("job", "1", ""), "talk", Status(State.QUEUED), 0, now, now)

    async def write(self, *bodies, at=None, in_format_1=False):
        at = at or self.store.now()
        new = tuple(Event(id, at, body) for id, body in enumerate(bodies, len(self.written) + 1))
        self.written += new
        first_event = max(1, len(self.written) - self.max_events + 1)
        self.task = replace(self.task, revision=len(self.written), first_event=first_event)
        if isinstance(bodies[-1], Status):
            self.task = replace(self.task, status=bodies[-1], updated_at=at)
        before, self.header = self.header, Header(self.task, self.header.version + 1 if self.header else 1)
        commit = to_commit(Change(self.header, new), before)
        if in_format_1:
            whole = map(TypeAdapter(Event).dump_json, new)
            commit = replace(commit, events=[it._replace(data=next(whole)) for it in commit.events])
        assert await (self.store.commit(commit) if before else self.store.create(commit, Origin("task", OWNER, "talk")))
        return self


def asking(numbers, text=""):
    questions = tuple(Question(f"q{number}", f"Item {number}?", {"type": "string"}) for number in numbers)
    return Status(State.INPUT_REQUIRED, text, questions)


async def size_of(store, key):
    commit, _ = await store.admin.dump(key)
    return len(commit.header) + sum(len(it.data) for it in commit.events) + sum(map(len, commit.records.values()))


def count_rows_read(store):
    counts, read = [], store.events

    async def counting(*arguments):
        rows = await read(*arguments)
        counts.append(len(rows))
        return rows

    store.events = counting
    return counts


# Questions.


async def test_questions_that_are_answered_singly_take_linear_space(store):
    sizes = []
    for count in (30, 300):
        scribe = Scribe(store, f"aa{count}")
        for answered in range(count + 1):
            await scribe.write(asking(range(answered, count)))
        sizes.append(await size_of(store, scribe.key))
    assert sizes[1] < 13 * sizes[0]


@pytest.mark.parametrize(("seed", "max_events"), [(1, 100_000), (2, 100_000), (3, 25), (4, 1)])
async def test_events_read_as_they_were_made_from_any_cursor(store, monkeypatch, seed, max_events):
    monkeypatch.setattr(events, "LOOK_AHEAD", 7)
    rng, scribe, numbers = random.Random(seed), Scribe(store, max_events=max_events), list(range(9))
    for turn in range(100):
        match rng.choice(["open", "open", "close", "close", "shuffle", "progress", "reword", "message"]):
            case "open":
                numbers.insert(rng.randint(0, len(numbers)), 100 + turn)
            case "close":
                numbers = [it for it in numbers if rng.random() > 0.15]
            case "shuffle":
                rng.shuffle(numbers)
            case "reword":
                status = asking(numbers)
                changed = [replace(it, expires_at=float(turn)) for it in status.questions[:1]]
                await scribe.write(replace(status, questions=(*changed, *status.questions[1:])))
            case "message":
                await scribe.write(said("hello", f"m{turn}"))
        # It begins as a task that an earlier release left waiting.
        await scribe.write(asking(numbers, f"turn {turn}"), in_format_1=turn == 0)
        assert await read_batch(store, scribe.key, scribe.task.revision - 1, 5) == scribe.written[-1:]

    for last in (asking(range(20)), said("bye"), Status(State.CANCELED)):
        await scribe.write(last)
        for after in range(scribe.task.first_event - 1, scribe.task.revision + 1):
            limit = rng.choice([1, 3, 32])
            assert await read_batch(store, scribe.key, after, limit) == scribe.written[after : after + limit]


async def test_a_reader_that_is_far_behind_does_not_read_to_the_end(store, monkeypatch):
    monkeypatch.setattr(events, "LOOK_AHEAD", 10)
    scribe = Scribe(store)
    for first in range(200):
        await scribe.write(asking(range(first, first + 6)))
    counts = count_rows_read(store)
    assert await read_batch(store, scribe.key, 0, 1) == scribe.written[:1]
    assert sum(counts) < 40


async def test_an_event_that_is_dropped_while_it_is_read_is_not_given_wrong_questions(store):
    scribe = await Scribe(store, max_events=2).write(asking(range(10)))
    get = store.get

    async def after_more_events(key):
        for answered in (1, 2, 3):
            await scribe.write(asking(range(answered, 10)))
        return await get(key)

    store.get = after_more_events
    assert await read_batch(store, scribe.key, 0, 1) == []


async def test_clients_webhooks_and_operators_see_every_open_question(app, launch):
    @app.task
    async def survey(ctx):
        return await asyncio.gather(*(ctx.ask(f"q{number}", "Well?") for number in range(12)))

    async def sink(delivery):
        delivered.append(delivery.event)

    delivered = []
    caller = await launch(app)
    caller.supervisor.outbox.sinks = {"hook": sink}
    hook = Subscription("news", "hook", "nowhere", {})
    key = (await caller.gateway.start(ANN, Admission("survey", {}, subscriptions=(hook,)))).key
    shown = {}
    for answered in range(12):
        view = await caller.asked(key, *(f"q{number}" for number in range(answered, 12)))
        shown[view.revision] = view.status
        await caller.answer(key, f"q{answered}", "yes")
    await caller.result(key)

    streamed = await caller.events(key)
    for revision, status in shown.items():
        assert [it.body for it in streamed[:revision] if isinstance(it.body, Status)][-1] == status
    assert [it async for it in read_events(caller.store, await caller.supervisor.get(key), 0)] == streamed
    await eventually(lambda: len(delivered) >= len(streamed))
    assert delivered == streamed


# Conversations.

RUNNING, COMPLETED = Status(State.RUNNING), Status(State.COMPLETED)


async def turns_in(store, *statuses):
    return [await Scribe(store, f"aa{99 - number}").write(status) for number, status in enumerate(statuses)]


def as_they_stand(turns):
    return [(turn.key, turn.task.revision) for turn in turns]


async def earlier_turns(*arguments):
    return [(turn.key, turn.revision) for turn in await conversations.earlier_turns(*arguments)]


async def admitted(store, limit=1000):
    past = await note_past(store, OWNER, "talk", limit)
    input = Input.model_validate_json(Input(arguments="{}", fingerprint="", **past._asdict()).encode())
    return await Scribe(store, "aa-new").write(RUNNING), input


async def test_a_turn_takes_no_more_space_late_in_a_conversation(app, launch):
    @app.task
    async def chat(ctx):
        return "hi"

    caller = await launch(app)
    turns, inputs = [], []
    for _ in range(12):
        key = (await caller.gateway.start(ANN, Admission("chat", {}, conversation_id="talk"))).key
        turns.append((key, (await caller.reaches(key, State.COMPLETED)).revision))
        inputs.append((await caller.store.records(key, "about", INPUT))[INPUT])
    assert len(inputs[-1]) < len(inputs[1]) + 20
    task = await caller.supervisor.get(key)
    assert await earlier_turns(caller.store, task, Input.model_validate_json(inputs[-1]), 1000) == turns[:-1]


@pytest.mark.parametrize("limit", [1000, 7, 5, 3])
async def test_earlier_turns_stay_as_they_stood_at_admission(store, monkeypatch, limit):
    monkeypatch.setattr(conversations, "PAGE", 2)
    turns = await turns_in(store, *[COMPLETED] * 4, RUNNING, RUNNING, COMPLETED)
    expected = as_they_stand(turns)[-limit:]
    new, input = await admitted(store, limit)
    assert list(input.earlier) == expected[-3:]
    assert await earlier_turns(store, new.task, input, limit) == expected

    await turns[4].write(COMPLETED, at=turns[3].task.updated_at + 1e-6)  # by a process whose clock is behind
    await turns[5].write(COMPLETED)
    await Scribe(store, "aa-later").write(COMPLETED)
    await new.write(COMPLETED)
    assert await earlier_turns(store, new.task, input, limit) == expected


async def test_turns_are_in_the_order_in_which_they_began(store):
    turns = await turns_in(store, *[RUNNING] * 4)
    for index in (2, 0, 1):
        await turns[index].write(COMPLETED)
    new, input = await admitted(store)
    assert await earlier_turns(store, new.task, input, 1000) == as_they_stand(turns)


@pytest.mark.parametrize("first", [COMPLETED, RUNNING])
@pytest.mark.parametrize("queries", [1, 2])
async def test_turns_that_end_during_an_admission_count_once(store, first, queries):
    turns = await turns_in(store, first, RUNNING, RUNNING)
    listings, list_ = [], store.list

    async def ending_two_turns(*arguments):
        listings.append(await list_(*arguments))
        if len(listings) == queries:
            for turn in turns[1:]:
                await turn.write(COMPLETED)
        return listings[-1]

    store.list = ending_two_turns
    new, input = await admitted(store)
    assert await earlier_turns(store, new.task, input, 1000) == as_they_stand(turns)


async def test_an_input_that_names_every_turn_gives_just_those(store):
    *_, new = await turns_in(store, COMPLETED, COMPLETED, COMPLETED, RUNNING)
    input = Input.model_validate_json('{"arguments":"{}","fingerprint":"","earlier":[["aa98",1],["aa97",0]]}')
    assert await earlier_turns(store, new.task, input, 1000) == [("aa98", 1), ("aa97", 0)]
