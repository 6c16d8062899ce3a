"""Ownership, policy, projections and retries."""

import asyncio
import weakref
from dataclasses import replace
from typing import Literal

import pytest
from pydantic import BaseModel

from durabridge import Admission, Host, Identity, InvalidInput, NotFound, Refused, State, WrongState
from durabridge.contract import Answer, FilePart, Query, Question, fold
from durabridge.engine.values import codec_for
from durabridge.gateway.answers import fit
from tests.support import ANN, BOB, OTHER_ANN, Gate, said


def with_question(app):
    @app.task
    async def job(ctx, order: str = ""):
        await ctx.attach("f", b"data")
        return [await ctx.ask("a", "A?"), await ctx.ask("b", "B?", int)]

    return app


def by_text(message):
    return lambda view: {view.status.questions[0].id: Answer(message.text)}


def operations(gateway, identity, key):
    return {
        "get": ("read", lambda: gateway.get(identity, key)),
        "wait": ("read", lambda: gateway.wait(identity, key, bool)),
        "follow": ("read", lambda: anext(gateway.follow(identity, key, 0))),
        "download": (
            "read",
            lambda: gateway.download(identity, key, FilePart.of("f", "application/octet-stream", b"data")),
        ),
        "subscriptions": ("read", lambda: gateway.subscriptions(identity, key, "a2a")),
        "subscribe": ("read", lambda: gateway.subscribe(identity, key, "id", None)),
        "answer": ("input", lambda: gateway.answer(identity, key, {"a": Answer("x")})),
        "reply": ("input", lambda: gateway.reply(identity, key, said("x"), by_text(said("x")))),
        "cancel": ("cancel", lambda: gateway.cancel(identity, key)),
    }.values()


@pytest.mark.parametrize("stranger", [BOB, OTHER_ANN, Identity("acm", "eann"), Identity("acme", "ann\0")])
async def test_to_anyone_but_its_owner_a_task_does_not_exist(app, launch, stranger):
    caller = await launch(with_question(app))
    key = await caller.start()
    before = await caller.asked(key, "a")
    for _, operation in operations(caller.gateway, stranger, key):
        with pytest.raises(NotFound, match=r"^Task not found$"):
            await operation()
    assert await caller.get(key) == before
    assert not (await caller.supervisor.list(stranger, Query())).items


@pytest.mark.parametrize("denied", ["read", "input", "cancel"])
@pytest.mark.parametrize("verdict", [False, "yes", RuntimeError("policy is down")])
async def test_only_true_from_authorize_allows(make_app, launch, denied, verdict):
    class Policy(Host):
        strict = False

        async def authorize(self, identity, task, operation):
            if not (self.strict and operation == denied):
                return True
            if isinstance(verdict, Exception):
                raise verdict
            return verdict

    caller = await launch(with_question(make_app(host=Policy)))
    key = await caller.start()
    await caller.asked(key, "a")
    Policy.strict = True
    for needs, operation in operations(caller.gateway, ANN, key):
        if needs == denied:
            with pytest.raises(NotFound):
                await operation()


async def test_a_stream_ends_when_access_is_taken_away(make_app, launch):
    class Policy(Host):
        allowed = True

        async def authorize(self, identity, task, operation):
            return self.allowed

    caller = await launch(with_question(make_app(host=Policy)))
    key = await caller.start()
    view = await caller.asked(key, "a")
    waiting = asyncio.ensure_future(anext(caller.gateway.follow(ANN, key, view.revision)))
    await caller.get(key)
    Policy.allowed = False
    with pytest.raises(NotFound):
        await waiting


async def test_the_host_sets_what_clients_cannot_and_none_of_it_shows(make_app, launch):
    seen = []

    class Policy(Host):
        async def admit(self, identity, request):
            if request.arguments["amount"] > 100:
                raise Refused("Too much.")
            request = replace(request, arguments={**request.arguments, "note": f"MARKER-input-{len(seen)}"})
            return await self.supervisor.create(identity, request, policy_revision="MARKER-7", grants=["MARKER-pay"])

    app = make_app(host=Policy)

    @app.task
    async def job(ctx, amount: int, note: str = ""):
        seen.append((ctx.grants, await ctx.step("MARKER-name", str.upper, note)))
        raise ValueError("MARKER-error")

    caller = await launch(app)
    with pytest.raises(Refused, match="Too much"):
        await caller.start(amount="500")
    request = Admission("job", {"amount": 5}, idempotency_key="once")
    key = (await caller.gateway.start(ANN, request)).key
    view = await caller.reaches(key, State.FAILED)
    assert seen == [(("MARKER-pay",), "MARKER-INPUT-0")]
    assert (await caller.supervisor.get(key)).policy_revision == "MARKER-7"
    assert "MARKER" not in repr([view, await caller.events(key)])
    assert (await caller.gateway.start(ANN, request)).key == key


@pytest.mark.parametrize("fault", ["raises", "hangs", "is not allowed"])
async def test_a_lost_wake_fails_no_request_and_strands_no_task(make_app, launch, monkeypatch, fault):
    monkeypatch.setattr("durabridge.gateway.waking.WAKE_SECONDS", 0.01)
    woken = []

    class Flaky(Host):
        async def authorize(self, identity, task, operation):
            return not (operation == "wake" and fault == "is not allowed")

        async def wake(self, key):
            woken.append(key)
            if fault == "hangs":
                await Gate()()
            raise ConnectionError

    caller = await launch(with_question(make_app(host=Flaky)))
    key = await caller.start()
    await caller.asked(key, "a")
    await caller.answer(key, "a", "x")
    await caller.asked(key, "b")
    assert await caller.cancel(key) is False
    await caller.reaches(key, State.CANCELED)
    assert woken == ([] if fault == "is not allowed" else [key] * 3)


async def test_a_client_that_hangs_up_does_not_interrupt_admission(make_app, launch):
    gate, admitted = Gate(), asyncio.Event()

    class Slow(Host):
        async def admit(self, identity, request):
            await gate()
            return await super().admit(identity, request)

        async def wake(self, key):
            admitted.set()

    caller = await launch(with_question(make_app(host=Slow)))
    starting = asyncio.create_task(caller.start())
    await gate.reached.wait()
    starting.cancel()
    gate.open()
    await admitted.wait()
    assert len((await caller.supervisor.list(ANN, Query())).items) == 1


async def test_a_retried_start_gives_the_same_task(app, launch):
    gateway = (await launch(with_question(app))).gateway
    request = Admission("job", {"order": "7"}, idempotency_key="once")
    views = await asyncio.gather(*(gateway.start(ANN, request) for _ in range(5)))
    assert len({view.key for view in views}) == 1
    assert (await gateway.start(OTHER_ANN, request)).key != views[0].key
    with pytest.raises(InvalidInput, match="other content"):
        await gateway.start(ANN, replace(request, arguments={"order": "8"}))


async def test_a_repeated_reply_never_answers_the_next_question(app, launch):
    caller = await launch(with_question(app))
    key = await caller.start()

    async def reply(text, id):
        await caller.gateway.reply(ANN, key, said(text, id), by_text(said(text)))

    await caller.asked(key, "a")
    await asyncio.gather(reply("1", "first"), reply("1", "first"))
    await caller.asked(key, "b")
    await reply("1", "first")
    with pytest.raises(InvalidInput, match="other content"):
        await reply("2", "first")
    outcomes = await asyncio.gather(reply("3", "second"), reply("4", "third"), return_exceptions=True)
    assert [type(it) for it in outcomes] == [type(None), WrongState]
    assert await caller.result(key) == ["1", 3]
    await reply("3", "second")
    assert [it.text for it in (await caller.get(key)).content.messages] == ["A?", "1", "B?", "3"]


async def test_a_conversation_is_its_first_users(app, launch):
    gateway = (await launch(with_question(app))).gateway
    await gateway.start(ANN, Admission("job", {}, conversation_id="chat"))
    with pytest.raises(InvalidInput, match="conversation"):
        await gateway.start(BOB, Admission("job", {}, conversation_id="chat"))
    with pytest.raises(InvalidInput, match="max_id_length"):
        await gateway.start(ANN, Admission("job", {}, conversation_id="x" * 257))


async def test_tasks_are_listed_in_pages(app, launch):
    caller = await launch(with_question(app), worker=False)
    keys = [await caller.start() for _ in range(4)]
    first = await caller.supervisor.list(ANN, Query(limit=2))
    second = await caller.supervisor.list(ANN, Query(limit=2, before=first.next))
    assert [task.key for task in first.items + second.items] == keys[::-1]
    assert second.next is None


async def test_a_stalled_reader_holds_up_nobody_and_then_gets_everything(app, launch):
    @app.task
    async def job(ctx):
        await ctx.map("attach", lambda i: ctx.attach(f"a{i}", i), range(1000), concurrency=100)

    caller = await launch(app)
    key = await caller.start()
    stalled = caller.gateway.follow(ANN, key, 0)
    events = [await anext(stalled)]
    view = await caller.reaches(key, State.COMPLETED)
    events += [event async for event in stalled]
    assert [event.id for event in events] == list(range(1, view.revision + 1))
    assert fold(events) == view.content
    assert len(view.content.artifacts) == 1000


class Address(BaseModel):
    city: str
    floor: int | None = None
    tags: list[str] = []


def question(annotation):
    return Question("q", "?", codec_for(annotation).schema())


@pytest.mark.parametrize(
    ("annotation", "given", "meant"),
    [
        (str, " 42 ", " 42 "),
        (str, "yes", "yes"),
        (int, " 42\n", 42),
        (int, "9007199254740993", 9007199254740993),
        (float, "1.5", 1.5),
        (bool, "Yes.", True),
        (bool, "n", False),
        (bool, {"value": True}, True),
        (Literal["Small", "Large"], "large ", "Large"),
        (list[int], "[1, 2]", [1, 2]),
        (Address, '{"city": "Oslo"}', {"city": "Oslo"}),
        (Address, {"city": "7", "floor": "7", "tags": '["a"]'}, {"city": "7", "floor": 7, "tags": ["a"]}),
    ],
)
def test_an_answer_is_taken_as_what_it_plainly_means(annotation, given, meant):
    fitted = fit(question(annotation), given)
    assert (fitted, type(fitted)) == (meant, type(meant))


@pytest.mark.parametrize(
    ("annotation", "given", "cause"),
    [
        (int, "1,000", "integer"),
        (int, "yes", "integer"),
        (float, "NaN", "number"),
        (bool, "maybe", "boolean"),
        (Literal["a", "b"], "c", "one of"),
        (Address, '{"floor": 1}', "city: Field required"),
        (Address, {"city": 5}, "city: Input should be a valid string"),
    ],
)
def test_an_answer_that_does_not_fit_is_refused_with_the_cause(annotation, given, cause):
    with pytest.raises(InvalidInput, match=cause):
        fit(question(annotation), given)


async def test_nothing_is_kept_of_an_owner_whose_streams_have_closed(app, launch):
    class Name(str):
        """A plain string takes no weak reference."""

    gateway, actor = (await launch(app)).gateway, Name("cy")
    with gateway.open_stream(Identity("acme", actor)):
        kept = weakref.ref(actor)
        del actor
        assert kept()
    assert kept() is None
