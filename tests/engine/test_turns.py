"""Conversational tasks: turns run one at a time, and each remembers those before it."""

import asyncio
from collections import Counter

import pytest

from durabridge import Admission, Approval, Budget, Context, SetupError, State, TaskError
from durabridge.contract import FilePart, Message, TextPart, TooMany
from durabridge.engine.turns import waiting
from durabridge.engine.upkeep.retention import prune
from durabridge.stores.encryption import new_key_text
from tests.support import ANN, Gate, all_keys


def with_chat(app, begun=None, broken=()):
    """Each turn gives what it remembers. One whose text begins with `ask` or `approve` waits for that first."""

    @app.task(conversational=True)
    async def chat(ctx: Context, message: Message) -> list[str]:
        text = message.text
        if begun is not None:
            begun.append(text)
        remembered = await ctx.earlier("said", str)
        await ctx.step("said", lambda *_: text, remembered)  # a replay with another memory would be blocked
        if text.startswith("ask"):
            await ctx.ask("go", "Go on?")
        if text.startswith("approve"):
            await ctx.approve("go", Approval("Go on?"))
        if text in broken:
            raise TaskError("Broken.")
        return remembered

    return app


async def say(caller, text, *parts, name="chat", **options):
    message = Message(text, "user", (TextPart(text), *parts))
    request = Admission(name, {"message": text}, message, "talk", **options)
    return (await caller.gateway.start(ANN, request)).key


async def waits_for(caller, key, other, standing):
    text = f"Waiting for task {other}, an earlier turn of this conversation, which {standing}."
    await caller.until(key, lambda status: (status.state, status.text) == (State.SLEEPING, text))
    await caller.parked(key)


@pytest.mark.parametrize("key", [None, new_key_text()], ids=["plain", "encrypted"])
async def test_turns_that_overlap_run_in_order_on_any_replica(make_app, launch, key):
    begun = []
    replicas = [await launch(with_chat(make_app(encryption_key=key), begun)) for _ in range(2)]
    texts = ["approve", *"abcde"]
    keys = [await say(replicas[number % 2], text) for number, text in enumerate(texts)]
    await waits_for(replicas[1], keys[1], keys[0], "is waiting for an approval")
    await waits_for(replicas[1], keys[-1], keys[-2], "has not ended yet")
    assert set(begun) == {"approve"}

    await replicas[1].answer_later(keys[0], "go", {"approved": True})
    assert [await replicas[0].result(it) for it in keys] == [texts[:number] for number in range(6)]
    assert (await replicas[0].get(keys[1])).status.text == ""


async def test_the_status_follows_what_the_earlier_turn_waits_for(app, launch, gate):
    @app.task(conversational=True)
    async def chat(ctx: Context, message: Message):
        await ctx.step("work", gate)
        await ctx.ask("go", "Go on?")

    caller = await launch(app)
    first, second = await say(caller, "a"), await say(caller, "b")
    await waits_for(caller, second, first, "has not ended yet")
    gate.open()
    await waits_for(caller, second, first, "is waiting for an answer")


async def test_a_waiting_turn_takes_no_slot_and_is_woken_without_polling(make_app, launch):
    caller = await launch(with_chat(make_app(concurrency=1, poll_seconds=3600)))
    first = await say(caller, "ask")
    await caller.asked(first, "go")
    await caller.parked(first)
    second = await say(caller, "b")
    await waits_for(caller, second, first, "is waiting for an answer")
    assert (await caller.store.get(second)).due_at is None
    await caller.answer(first, "go", "")
    assert await caller.result(second) == ["ask"]


async def test_a_turn_goes_on_however_those_before_it_ended(app, launch, clock):
    begun = []
    caller = await launch(with_chat(app, begun, broken=["fails"]))
    first = await say(caller, "ask")
    await caller.asked(first, "go")
    await say(caller, "fails")
    canceled, late, last = await say(caller, "canceled"), await say(caller, "late", timeout=5), await say(caller, "z")
    await waits_for(caller, last, late, "has not ended yet")
    clock.advance(6)
    await caller.reaches(late, State.FAILED)
    await waits_for(caller, last, canceled, "has not ended yet")
    await caller.cancel(canceled)
    await caller.reaches(canceled, State.CANCELED)
    assert set(begun) == {"ask"}

    await caller.cancel(first)
    assert await caller.result(last) == ["ask", "fails"]
    assert set(begun) == {"ask", "fails", "z"}


async def test_the_next_turn_begins_though_no_worker_saw_the_last_one_end(make_app, launch):
    caller = await launch(with_chat(make_app()))
    first, second = await say(caller, "ask"), await say(caller, "b")
    await waits_for(caller, second, first, "is waiting for an answer")
    await caller.parked(first)
    await caller.stop()
    server = await launch(with_chat(make_app()), worker=False)
    await server.cancel(first)
    await server.stop()
    assert await (await launch(with_chat(make_app()))).result(second) == ["ask"]


@pytest.mark.parametrize("younger_has_begun", [False, True])
async def test_two_turns_admitted_at_the_same_instant_never_overlap(make_app, launch, monkeypatch, younger_has_begun):
    one, other = [await launch(with_chat(make_app())) for _ in range(2)]
    storing, beginning, create, try_to_begin = Gate(), Gate(), one.store.create, waiting.try_to_begin

    async def create_late(*arguments):
        await storing()
        return await create(*arguments)

    async def begin_late(store, header):
        if store is other.store and not younger_has_begun:
            await beginning()  # it has looked at the line, and found itself first
        await try_to_begin(store, header)

    monkeypatch.setattr(one.store, "create", create_late)
    monkeypatch.setattr(waiting, "try_to_begin", begin_late)
    admitting = asyncio.create_task(say(one, "ask older"))
    await storing.reached.wait()
    younger = await say(other, "ask younger")
    await (other.asked(younger, "go") if younger_has_begun else beginning.reached.wait())
    storing.open()
    older = await admitting
    first, second = (younger, older) if younger_has_begun else (older, younger)
    await one.asked(first, "go")
    beginning.open()

    await waits_for(one, second, first, "is waiting for an answer")
    await one.answer_later(first, "go")
    await one.answer_later(second, "go")
    assert (await one.result(first), len(await one.result(second))) == ([], 1)


async def test_a_burst_of_turns_from_two_replicas_is_one_chain(make_app, launch):
    replicas = [await launch(with_chat(make_app())) for _ in range(2)]
    keys = await asyncio.gather(*(say(replicas[number % 2], str(number)) for number in range(10)))
    memories = {str(number): await replicas[0].result(key) for number, key in enumerate(keys)}
    order = sorted(memories, key=lambda text: len(memories[text]))
    assert [memories[text] for text in order] == [order[:number] for number in range(10)]


async def test_turns_keep_their_order_when_the_clock_goes_back(app, launch, clock, gate):
    @app.task(conversational=True)
    async def chat(ctx: Context, message: Message):
        await ctx.step("said", lambda: message.text)
        if message.text == "a":
            await gate()
            clock.advance(4)
            await ctx.progress("Late")
            await caller.until(ctx.key, lambda status: status.text == "Late")
            clock.advance(-2)
        return await ctx.earlier("said")

    caller = await launch(app)
    first, second = await say(caller, "a"), await say(caller, "b")
    await waits_for(caller, second, first, "has not ended yet")
    gate.open()
    await caller.result(second)
    assert await caller.result(await say(caller, "c")) == ["a", "b"]


async def test_history_and_files_are_of_the_turns_before_as_they_ended_in_every_replay(make_app, launch):
    app, seen = make_app(), []

    @app.task(conversational=True)
    async def chat(ctx: Context, message: Message):
        history = await ctx.history()
        files = [await ctx.read(part) for it in history for part in it.parts if isinstance(part, FilePart)]
        seen.append((message.text, [it.text for it in history], files))
        await ctx.ask("go", "Go on?")
        return f"after {message.text}"

    caller = await launch(app)
    first = await say(caller, "a", FilePart.of("a.txt", "text/plain", b"bytes"))
    before, mine, behind, last = [await say(caller, text) for text in ("before", "mine", "behind", "last")]
    for key in (behind, before):
        await caller.cancel(key)
        await caller.reaches(key, State.CANCELED)
    await caller.answer_later(first, "go")
    await caller.asked(mine, "go")
    await caller.cancel(last)
    await caller.answer_later(mine, "go")
    await caller.result(mine)
    expected = ("mine", ["a", "Go on?", "after a", "before"], [b"bytes"])
    assert [it for it in seen if it[0] == "mine"] == [expected, expected]


async def test_only_conversational_turns_are_waited_for(app, launch):
    @app.task
    async def job(ctx: Context, message: Message):
        await ctx.ask("go", "Go on?")

    @app.task(conversational=True)
    async def helper(ctx: Context):
        return await ctx.earlier("said")

    @app.task(conversational=True)
    async def parent(ctx: Context, message: Message):
        await ctx.step("said", lambda: message.text)
        return await asyncio.gather(ctx.run(helper), ctx.run(helper))

    caller = await launch(with_chat(app))
    await caller.asked(await say(caller, "job", name="job"), "go")
    assert await caller.result(await say(caller, "parent", name="parent")) == [[], []]
    await caller.asked(await say(caller, "ask"), "go")
    await caller.asked(await say(caller, "another job", name="job"), "go")


async def test_a_retry_waits_its_turn_keeps_its_memory_and_takes_the_old_turns_place(app, launch):
    broken = ["b"]
    caller = await launch(with_chat(app, broken=broken))
    await say(caller, "a")
    await caller.reaches(failed := await say(caller, "b"), State.FAILED)
    await caller.asked(third := await say(caller, "ask"), "go")
    broken.clear()
    retry = await app.retry(failed)
    await waits_for(caller, retry, third, "is waiting for an answer")
    await caller.answer_later(third, "go")
    assert await caller.result(third) == ["a", "b"]
    assert await caller.result(retry) == ["a"]
    assert await caller.result(await say(caller, "d")) == ["a", "ask", "b"]


async def test_the_retry_of_a_turn_that_never_began_remembers_all_before_it(app, launch):
    caller = await launch(with_chat(app))
    first, canceled, third = await say(caller, "ask"), await say(caller, "b"), await say(caller, "c")
    await caller.cancel(canceled)
    await caller.reaches(canceled, State.CANCELED)
    await caller.answer_later(first, "go")
    await caller.result(third)
    assert await caller.result(await app.retry(canceled)) == ["ask", "c"]


async def test_erasing_an_owner_leaves_nothing_of_a_line(app, launch):
    begun = []
    caller = await launch(with_chat(app, begun))
    first, second = await say(caller, "ask"), await say(caller, "ask b")
    await waits_for(caller, second, first, "is waiting for an answer")
    await app.erase(owner=ANN)
    assert await all_keys(caller.store) == []


async def test_a_conversation_goes_on_without_a_turn_that_was_erased(app, launch):
    caller = await launch(with_chat(app))
    keys = [await say(caller, text) for text in "abc"]
    await caller.result(keys[-1])
    await app.erase(task=keys[1])
    assert await caller.result(await say(caller, "d")) == ["a", "c"]


async def test_retention_counts_from_a_conversations_last_turn(app, launch, clock):
    caller = await launch(with_chat(app))
    for text in "abc":
        await caller.result(await say(caller, text))
        clock.advance(60)
        foreseen = await prune(caller.store, 100, is_dry=True)
        assert await prune(caller.store, 100) == foreseen
    assert await caller.result(await say(caller, "d")) == ["a", "b", "c"]
    clock.advance(101)
    assert await prune(caller.store, 100) == {"tasks": 4}


async def test_back_to_reads_no_further_than_it_must_and_the_limit_is_an_error(make_app, launch, monkeypatch):
    app = make_app(max_history_turns=12)

    @app.task(conversational=True)
    async def chat(ctx: Context, message: Message) -> list[int]:
        stop = {"all": None, "latest": lambda _: True}.get(message.text, lambda it: it % 4 == 0)
        remembered = await ctx.earlier("number", int, back_to=stop)
        await ctx.step("number", lambda: remembered[-1] + 1 if remembered else 0)
        return remembered

    caller = await launch(app)
    for _ in range(11):
        last = await caller.result(await say(caller, "fours"))
    assert last == [8, 9]
    assert await caller.result(await say(caller, "all")) == list(range(11))
    assert await caller.result(await say(caller, "all")) == list(range(12))

    read, records = Counter(), caller.store.records

    async def counted(key, section, name=None):
        read[name] += 1
        return await records(key, section, name)

    monkeypatch.setattr(caller.store, "records", counted)
    assert await caller.result(await say(caller, "latest")) == [12]
    assert read["number"] == 1
    view = await caller.reaches(await say(caller, "all"), State.FAILED)
    assert "over the limit of 12 (max_history_turns). Begin a new conversation." in view.status.text


async def test_a_conversation_takes_only_so_many_unfinished_turns(make_app, launch):
    caller = await launch(with_chat(make_app(max_unfinished_turns=2)))
    await say(caller, "ask")
    second = await say(caller, "b", idempotency_key="b")
    with pytest.raises(TooMany, match="max_unfinished_turns"):
        await say(caller, "c")
    assert await say(caller, "b", idempotency_key="b") == second


def test_a_conversational_task_has_no_parameter_for_its_conversation(app):
    async def chat(conversation_id: str): ...

    with pytest.raises(SetupError, match=r"ctx\.conversation_id"):
        app.task(conversational=True)(chat)


async def test_a_task_knows_the_units_of_all_budgets_over_it(make_app, launch):
    app = make_app(tenant_budget=lambda tenant: Budget(usd=5, per="day"))

    @app.task(budget=Budget(calls=3))
    async def child(ctx: Context):
        return sorted(ctx.budgeted_units)

    @app.task(budget=Budget(tokens=10))
    async def parent(ctx: Context):
        return [sorted(ctx.budgeted_units), await ctx.run(child)]

    caller = await launch(app)
    assert await caller.run("parent") == [["tokens", "usd"], ["calls", "tokens", "usd"]]
