"""The Temporal driver, against a real server and a worker with the sandbox."""

import re
import uuid
from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import Client, Interceptor, OutboundInterceptor, WorkflowExecutionStatus
from temporalio.common import RetryPolicy
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.worker import Worker

from durabridge import Context, State
from durabridge.drivers import Lost, Order, Refusal, Report, Unreachable
from durabridge_adapters.temporal import Ask, TemporalService, reader
from durabridge_adapters.temporal.channel import PAGE_CHARACTERS
from tests.engines.support import (
    all_that_clients_see,
    answer,
    answers_of_a_quiz_where_all_is_sent_twice,
    asked,
    asked_of_bob,
    failure,
    look_until,
    workflow_id,
)
from tests.engines.temporal_workflows import WORKFLOWS, Book, Chapters, Fails, PlanTrip, Quiz, SignIn
from tests.redises import free_ports
from tests.support import ANN, BOB, Caller, eventually

pytestmark = pytest.mark.install

SAY = Ask(Quiz.pending, signal=Quiz.say)
RETRIED = {"retry_policy": RetryPolicy(initial_interval=timedelta(milliseconds=10))}


class Reversing(PayloadCodec):
    """Stands for encryption: whatever goes round it cannot be read."""

    async def encode(self, payloads):
        return [Payload(metadata={"encoding": b"reversed"}, data=it.SerializeToString()[::-1]) for it in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(it.data[::-1]) for it in payloads]


class Counting(Interceptor):
    def __init__(self):
        self.calls = Counter()

    def intercept_client(self, next):
        return Counted(next, self.calls)


class Counted(OutboundInterceptor):
    def __init__(self, next, calls):
        super().__init__(next)
        self.calls = calls

    async def query_workflow(self, input):
        self.calls["query"] += 1
        return await super().query_workflow(input)

    async def describe_workflow(self, input):
        self.calls["describe"] += 1
        return await super().describe_workflow(input)

    async def signal_workflow(self, input):
        self.calls["signal"] += 1
        return await super().signal_workflow(input)


class Engine:
    def __init__(self, client, calls):
        self.client, self.calls, self.queue = client, calls, uuid.uuid4().hex

    def workflow(self, run, **options):
        return TemporalService(self.client).workflow(run, task_queue=self.queue, poll_seconds=0.05, **options)

    def worker(self):
        return Worker(self.client, task_queue=self.queue, workflows=WORKFLOWS)

    def handle(self, key):
        return self.client.get_workflow_handle(workflow_id(key))


@pytest.fixture
async def idle(temporal_address):
    """With no worker. Its client has a converter, a codec and an interceptor of its own."""
    counting, converter = Counting(), replace(pydantic_data_converter, payload_codec=Reversing())
    client = await Client.connect(temporal_address, data_converter=converter, interceptors=[counting])
    return Engine(client, counting.calls)


@pytest.fixture
async def engine(idle):
    async with idle.worker():
        yield idle


async def test_arguments_and_results_go_through_the_clients_converter(app, launch, engine):
    app.add(engine.workflow(PlanTrip.run))
    app.add(engine.workflow(Book.run))
    caller = await launch(app)
    assert await caller.run("plan_trip", city="Rome") == {"city": "ROME", "stops": ["home"]}
    assert await caller.run("book", day="2027-03-09") == {"day": "2027-03-01", "code": "A"}
    with pytest.raises(Refusal, match="day: Input should be a valid date"):
        await engine.workflow(Book.run).start(Order("id", {"day": "soon"}, ANN))


@pytest.mark.filterwarnings("ignore:The `parse_obj` method", "ignore:If you.re using Pydantic")
@pytest.mark.parametrize("converter", [DataConverter.default, pydantic_data_converter], ids=["default", "pydantic"])
async def test_secrets_arrive_as_their_values_and_no_client_sees_them(app, launch, temporal_address, converter):
    engine = Engine(await Client.connect(temporal_address, data_converter=converter), None)
    app.add(engine.workflow(SignIn.run, asks=[Ask(SignIn.pending, signal=SignIn.enter, prompt="Code?")]))
    caller = await launch(app)
    async with engine.worker():
        key = await caller.start(login={"token": "hush"}, spare={"token": ""})
        await answer(caller, key, "Code?", {"token": "sesame"})
        assert await caller.result(key) == ["HUSH", "", "SESAME"]
    assert not re.search("hush|sesame", await all_that_clients_see(caller, key))


async def test_a_task_queue_that_nobody_polls_is_named_in_the_log(idle, caplog, monkeypatch):
    monkeypatch.setattr(reader, "UNTAKEN", timedelta(0))
    quiz = idle.workflow(Quiz.run)
    started = await quiz.start(Order(uuid.uuid4().hex, {"rounds": 1}, ANN))
    for _ in range(5):
        await quiz.observe(started)
    assert caplog.text.count(f"Does one poll the task queue {idle.queue}?") in (1, 2)  # a new minute may have begun


async def test_a_workflow_that_its_workers_cannot_run_is_named_in_the_log(engine, caplog, monkeypatch):
    monkeypatch.setattr(reader, "FAILING_FROM", 2)  # the third attempt takes ten seconds
    unknown = engine.workflow("Quizz")
    started = await unknown.start(Order(uuid.uuid4().hex, {}, ANN))
    await look_until(unknown, started, lambda _: f"task queue {engine.queue} fail to run Quizz" in caplog.text)
    await engine.client.get_workflow_handle(started.task_id).terminate()


async def test_a_workflow_is_named_by_strings(app, launch, engine):
    app.add(engine.workflow("another-name"), name="trip")
    ask = Ask("pending", signal="say-it", arguments=lambda it: [f"{it.value} by {it.by}"])
    app.add(engine.workflow("Quiz", asks=[ask], arguments=lambda order: [order.arguments["n"]], result=" ".join))
    caller = await launch(app)
    assert (await caller.run("trip", city="Oslo"))["city"] == "OSLO"
    key = await caller.start("quiz", n=1)
    await answer(caller, key, "Round 1?", "red")
    assert await caller.result(key) == "red by ann"
    assert await failure(caller, await caller.start("quiz")) == "The workflow could not be started."


async def test_bindings_answer_by_signal(app, launch, engine):
    def rounds(*numbers):
        return lambda shown: shown if shown in [f"Round {it}?" for it in numbers] else None

    asks = [
        Ask(Quiz.pending, prompt=rounds(1), signal=Quiz.place),
        Ask(
            Quiz.pending,
            prompt=rounds(2, 3),
            signal=Quiz.accept,
            deny=Quiz.reject,
            approval=True,
        ),
    ]
    app.add(engine.workflow(Quiz.run, asks=asks))
    caller = await launch(app)
    key = await caller.start(rounds=3)
    assert (await asked(caller, key, "Round 1?")).schema["required"] == ["city", "nights"]
    await answer(caller, key, "Round 1?", {"city": "Rome", "nights": 2})
    await answer(caller, key, "Round 2?", {"approved": False})
    await answer(caller, key, "Round 3?", {"approved": True})
    assert await caller.result(key) == ["Rome 2", "rejected", "accepted"]
    assert engine.calls["signal"] == 3


async def test_a_question_that_stays_open_holds_up_no_other(app, launch, engine):
    always = Ask(Quiz.stage, prompt=lambda _: "Give up?", signal=Quiz.say)
    app.add(engine.workflow(Quiz.run, asks=[SAY, always]))
    caller = await launch(app)
    key = await caller.start(rounds=2)
    await answer(caller, key, "Round 1?", "red")
    await answer(caller, key, "Round 2?", "green")
    assert await caller.result(key) == ["red", "green"]


async def test_a_task_calls_a_workflow_through_a_client_that_is_made_on_first_use(app, launch, engine):
    async def connect():
        return engine.client

    work = TemporalService(connect).workflow(PlanTrip.run, task_queue=engine.queue)

    @app.task
    async def holiday(ctx: Context) -> str:
        return (await work.call(ctx, "plan", {"city": "Rome"})).result["city"]

    assert await (await launch(app)).run() == "ROME"


async def test_an_update_that_is_rejected_is_asked_again(app, launch, engine):
    app.add(engine.workflow(Quiz.run, asks=[Ask(Quiz.pending, update=Quiz.guess)], public_errors=["Unlucky"]))
    caller = await launch(app)
    key = await caller.start()
    await answer(caller, key, "Round 1?", 13)
    await answer(caller, key, "(Not 13.)", -1)
    await answer(caller, key, "(The workflow did not accept this answer.)", 7)
    assert await caller.result(key) == ["7"]


@pytest.mark.parametrize("ask", [SAY, Ask("pending", update="guess", arguments=lambda it: [len(it.value)])])
async def test_a_start_or_an_answer_that_is_sent_again_counts_once(engine, ask):
    answers = await answers_of_a_quiz_where_all_is_sent_twice(engine.workflow(Quiz.run, asks=[ask]), engine.queue)
    assert answers == (["3", "5"] if ask.update else ["red", "green"])


async def test_a_wait_makes_no_query_no_history_and_no_event(app, launch, engine):
    app.add(engine.workflow(Quiz.run, asks=[SAY]))
    caller = await launch(app)
    key = await caller.start()

    async def after_more_looks():
        looks = engine.calls["describe"]
        await eventually(lambda: engine.calls["describe"] > looks + 5)
        return engine.calls["query"], (await engine.handle(key).describe()).history_length, await caller.get(key)

    await asked(caller, key, "Round 1?")
    assert await after_more_looks() == await after_more_looks()


async def test_status_comes_from_a_query(app, launch, engine):
    app.add(engine.workflow(Quiz.run, status=Quiz.stage))
    caller = await launch(app)
    await caller.until(await caller.start(), lambda status: status.text == "0 answered")


async def test_the_channel_is_followed_through_continue_as_new_and_retries(app, launch, engine):
    app.add(engine.workflow(Chapters.run, channel=True, start=RETRIED))
    caller = await launch(app)
    size = PAGE_CHARACTERS + 1
    key = await caller.start(size=size)
    await answer(caller, key, "Ticket?", {"day": "2027-01-02", "code": "small"})
    await answer(caller, key, "should match pattern", {"day": "2027-01-02", "code": "BIG"})
    question = await asked_of_bob(caller, key)
    assert question.approval.details == {"day": "2027-01-02"}
    await Caller(caller.running, BOB).answer(key, question.id, {"approved": True})
    assert await caller.result(key) == "".join(it * size for it in "12234") + " 2027 True bob"


async def test_a_task_is_canceled_once_the_workflow_has_cleaned_up(app, launch, idle):
    """We are away while the workflow moves on, so the cancel comes with a cursor in a run that is long over."""
    app.add(idle.workflow(Chapters.run, channel=True, start=RETRIED))
    caller = await launch(app)
    key = await caller.start()
    await eventually(lambda: idle.calls["describe"])
    await caller.stop()
    async with idle.worker():
        await eventually(lambda: has_question(idle.handle(key)))
        caller = await launch(app, worker=False)
        await caller.cancel(key)
        await caller.stop()
        caller = await launch(app)
        await caller.reaches(key, State.CANCELED)
    assert (await idle.handle(key).describe()).status == WorkflowExecutionStatus.CANCELED


async def has_question(handle):
    return (await handle.query("durabridge_read", 0))["questions"]


async def test_a_deadline_cancels_the_workflow_and_leaves_it_time_to_clean_up(app, launch, engine):
    app.add(engine.workflow(Quiz.run, cleanup_seconds=100), timeout=2)
    caller = await launch(app)
    await failure(caller, key := await caller.start())
    about = await engine.handle(key).describe()
    assert about.status == WorkflowExecutionStatus.CANCELED
    assert 100 < about.raw_description.execution_config.workflow_execution_timeout.seconds < 110


async def test_a_failure_is_private_unless_its_type_is_listed(app, launch, engine):
    app.add(engine.workflow(Fails.run, public_errors=["OutOfStock"]))
    app.add(engine.workflow(Quiz.run, asks=[SAY]))
    caller = await launch(app)
    assert await failure(caller, await caller.start("fails", kind="OutOfStock")) == "Out of tea."
    assert "Internal error" in await failure(caller, key := await caller.start("fails", kind="KeyError"))
    assert "KeyError: Out of tea." in await caller.supervisor.problem(key)

    await asked(caller, key := await caller.start("quiz"), "Round 1?")
    await engine.handle(key).terminate(reason="a private reason")
    assert "Internal error" in await failure(caller, key)


async def test_a_missing_query_is_named_in_the_log(app, launch, engine, caplog):
    app.add(engine.workflow(Quiz.run, status="nothing"))
    await (await launch(app)).start()
    await eventually(lambda: "The query nothing of durabridge-" in caplog.text)


async def test_only_a_workflow_that_is_gone_is_lost(idle, temporal_address):
    elsewhere = TemporalService(temporal_address, namespace="none").workflow("Quiz", task_queue="q")
    last = Report("nothing", cursor=["", 0])
    with pytest.raises(Lost):
        await idle.workflow("Quiz").observe(last)
    with pytest.raises(Exception, match="Namespace none is not found") as raised:
        await elsewhere.observe(last)
    assert not isinstance(raised.value, Lost)
    with pytest.raises(Refusal):
        await elsewhere.start(Order("id", {}, ANN))


async def test_a_server_that_is_down_has_certainly_started_nothing():
    down = TemporalService(f"127.0.0.1:{free_ports(1)[0]}").workflow("Quiz", task_queue="q")
    with pytest.raises(Unreachable):
        await down.start(Order("id", {}, ANN))
