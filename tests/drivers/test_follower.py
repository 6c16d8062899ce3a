"""The follower, over an engine in memory. The harness replays after every recorded call, as after a crash at each."""

import inspect

import pytest
from pydantic import BaseModel

from durabridge import App, Context, Done, Expired, Hints, InvalidInput, Retry, SetupError
from durabridge.contract import Chunk
from durabridge.drivers import Refusal, RemoteFile, Unreachable, approval, question
from durabridge.testing import Harness
from tests.drivers.engine import Engine


@pytest.fixture
def serve(stack):
    async def serve(engine, arguments=None, **options):
        app = App("front")
        app.add(engine, name="job", **options)
        harness = await stack.enter_async_context(Harness(app))
        task = await harness.start("job", **(arguments or {}))
        task.app, task.harness, task.advance = app, harness, harness.advance
        return task

    return serve


async def events_of(task):
    return [it.body for it in await task.app.supervisor.events(task.key, after=0)]


async def test_text_streams_once_and_the_result_ends_it(serve):
    task = await serve(engine := Engine(), {"from": "x"})
    for word in ("one ", "two "):
        engine.text += word
        await task.advance(5)
    engine.text += "three"
    engine.shows(state="completed", files=(RemoteFile("a.bin", data=b"\xff"),))
    await task.advance(5)
    assert (task.state, task.result, task.artifacts["a.bin"]) == ("completed", "one two three", b"\xff")
    chunks = [it for it in await events_of(task) if isinstance(it, Chunk) and it.artifact.name == "reply"]
    assert [it.artifact.parts[0].text for it in chunks if it.artifact.parts[0].text] == ["one ", "two ", "three"]
    assert [it.arguments for it in engine.orders] == [{"from": "x"}]


@pytest.mark.parametrize("asks", [(), (question("q", "Well?"),), (approval("a", "Pay?", approvers=["maria"]),)])
async def test_a_long_wait_and_an_outage_make_no_event_and_no_record(serve, asks):
    engine = Engine()
    engine.shows(*asks, status="Busy")
    task = await serve(engine)
    await task.advance(10)
    store = task.app.supervisor.store
    before = await events_of(task), set(await store.records(task.key, "calls")), engine.looks
    engine.faults["observe"] = [OSError(), Unreachable("Down."), Refusal("No.")]
    await task.advance(60)
    assert (await events_of(task), set(await store.records(task.key, "calls"))) == before[:2]
    assert engine.looks > before[2] + 5
    assert (await store.get(task.key)).lease is None


async def test_a_start_in_doubt_is_repeated_only_if_that_finds_the_first(serve):
    engine = Engine()
    engine.faults["start"] = [Unreachable("Down."), [OSError()]]
    task = await serve(engine)
    await task.advance(10)
    assert (task.state, len(engine.orders), len({it.id for it in engine.orders})) == ("sleeping", 2, 1)

    engine = Engine(idempotent=False)
    engine.faults["start"] = [[OSError()]]
    task = await serve(engine)
    await task.advance(10)
    assert (task.state, len(engine.orders)) == ("blocked", 1)
    engine.shows(state="completed", result={"total": 3})
    await task.resolve("work", Done({"task_id": engine.orders[0].id}))
    assert task.result == {"total": 3}


async def test_each_answer_goes_down_by_itself_with_one_id_and_who_gave_it(serve):
    engine = Engine()
    engine.shows(question("size", "How many?", int), approval("pay", "Pay?", {"cents": 5}, approvers=["maria"]))
    task = await serve(engine)
    assert task.questions["work:pay"].approvers == ("maria",)
    engine.faults["answer"] = [[OSError()]]
    await task.approve("work:pay", by="maria")
    await task.advance(100)  # the engine still shows it, and it is not asked again
    assert list(task.questions) == ["work:size"]
    first, again = engine.answers
    assert (first, first.value, first.by) == (again, {"approved": True}, "maria")

    engine.faults["answer"] = [OSError(), Refusal("Too many.")]
    await task.answer("work:size", 99)
    await task.advance(5)
    assert task.questions["work:size~2"].prompt == "How many?\n(Too many.)"
    await task.answer("work:size~2", "3")
    assert (engine.answers[-1].value, engine.answers[-1].by) == (3, engine.orders[0].owner.actor_id)


async def test_an_approval_that_expires_goes_down_as_a_denial(serve):
    engine = Engine()
    engine.shows(approval("pay", "Pay?", timeout=30))
    task = await serve(engine)
    await task.advance(31)
    assert [(it.value["approved"], it.expired, it.by) for it in engine.answers] == [(False, True, None)]
    assert not task.questions


@pytest.mark.parametrize("takes_declines", [True, False])
@pytest.mark.parametrize("lack", ["declined", "expired"])
async def test_no_answer_goes_down_or_stops_the_work(serve, takes_declines, lack):
    engine = Engine(takes_declines=takes_declines)
    engine.shows(question("q", "Well?", timeout=30))
    task = await serve(engine)
    await (task.decline("work:q") if lack == "declined" else task.advance(31))
    if takes_declines:
        assert ([getattr(it, lack) for it in engine.answers], engine.cancels) == ([True], 0)
    else:
        assert (task.state, engine.answers, engine.cancels) == ("failed", [], 1)


@pytest.mark.parametrize("ending", ["canceled", "failed"])
async def test_the_task_does_not_end_before_the_work_has_stopped(serve, ending):
    engine = Engine(retry=Retry(2))
    engine.stops_at_once, engine.faults["cancel"] = False, [OSError()] * 4
    task = await serve(engine, timeout=30)
    assert engine.orders[0].timeout == pytest.approx(35, abs=1)
    await (task.cancel() if ending == "canceled" else task.advance(30))
    await task.advance(10)
    before = await events_of(task)
    await task.advance(30)
    assert (task.state, await events_of(task)) == ("sleeping", before)
    assert engine.cancels
    engine.shows(state="canceled")
    await task.advance(5)
    assert task.state == ending


async def test_a_call_in_a_task_times_out_even_while_text_flows(stack):
    app, engine = App("front"), Engine()

    @app.task
    async def mine(ctx: Context):
        with pytest.raises(Expired):
            await engine.call(ctx, "job", timeout=3, stream=True)

    harness = await stack.enter_async_context(Harness(app))
    task = await harness.start(mine)
    for _ in range(4):
        engine.text += "."
        await harness.advance(1)
    assert (task.state, engine.cancels) == ("completed", 1)


async def test_a_calls_timeout_bounds_an_outage(stack):
    app, engine = App("front"), Engine()
    engine.faults = {"observe": [OSError()] * 100, "cancel": [OSError()] * 100}

    @app.task
    async def mine(ctx: Context):
        with pytest.raises(Expired):
            await engine.call(ctx, "job", timeout=1)

    harness = await stack.enter_async_context(Harness(app))
    task = await harness.start(mine)
    await harness.advance(5)
    assert task.state == "completed"


async def test_a_retry_starts_new_work(serve):
    task = await serve(engine := Engine())
    await task.cancel()
    engine.shows()
    await task.harness.retry(task)
    await task.advance(1)
    assert len({it.id for it in engine.orders}) == 2


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ({"state": "failed", "status": "Sold out.", "problem": "MARKER"}, ("failed", "Sold out.")),
        ({"state": "failed", "problem": "MARKER"}, ("failed", "Internal error")),
        ({"state": "rejected", "status": "Not ours."}, ("rejected", "Not ours.")),
        ({"state": "canceled"}, ("failed", "The work ended as canceled.")),
    ],
)
async def test_clients_read_only_what_is_meant_for_them(serve, report, expected):
    engine = Engine()
    engine.shows(**report)
    task = await serve(engine)
    assert (task.state, task.status) == expected


class Parcel(BaseModel):
    grams: int


def ship(parcel: Parcel, rush: bool = False): ...


@pytest.mark.parametrize("input", [ship, inspect.signature(ship)])
async def test_types_are_served_as_a_functions_are(serve, input):
    engine = Engine()
    engine.shows(state="completed", result={"grams": "7"})
    task = await serve(engine, {"parcel": {"grams": 5}}, input=input, output=Parcel)
    assert engine.orders[0].arguments == {"parcel": Parcel(grams=5), "rush": False}
    assert task.result in (Parcel(grams=7), {"grams": 7})


async def test_a_schema_of_an_older_dialect_is_checked_by_its_own_rules(serve):
    pair = {"type": "array", "items": [{"type": "string"}, {"type": "integer"}]}
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "definitions": {"pair": pair}}
    schema |= {"properties": {"pair": {"$ref": "#/definitions/pair"}}, "additionalProperties": False}
    task = await serve(engine := Engine(), {"pair": ["a", 1]}, input=schema)
    assert engine.orders[0].arguments == {"pair": ["a", 1]}
    for wrong in ({"pair": "a"}, {"other": 1}):
        with pytest.raises(InvalidInput):
            await task.harness.start("job", **wrong)


async def test_schemas_are_served_as_they_are_and_checked(serve):
    schema = {"type": "object", "properties": {"ctx": {"type": "integer"}}, "required": ["ctx"]}
    options = {"input": schema, "output": {"type": "array"}, "description": "Counts.", "hints": Hints(read_only=True)}
    task = await serve(engine := Engine(), {"ctx": "4", "x-y": None}, **options)
    assert engine.orders[0].arguments == {"ctx": 4, "x-y": None}
    [spec] = task.app.site.gateway.catalogue()
    assert (spec.input_schema, spec.output_schema, spec.description, spec.hints) == tuple(options.values())
    with pytest.raises(InvalidInput, match="ctx"):
        await task.harness.start("job")
    with pytest.raises(SetupError, match="input_schema"):
        App("x").add(engine, name="job", input={"type": "string"})
    with pytest.raises(SetupError, match="name"):
        App("x").add(engine)
