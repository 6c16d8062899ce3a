"""The DBOS driver, against an application in a process of its own, on PostgreSQL."""

import os
import re
import subprocess
import sys
import uuid
from functools import partial

import pytest
from dbos import WorkflowSerializationFormat

from durabridge import State
from durabridge.drivers import Answer, Order, Reply, Unreachable
from durabridge_adapters.dbos import Ask, DBOSApplication, asks, driver
from tests.engines import dbos_workflows as workflows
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
from tests.postgreses import Postgreses
from tests.processes import ROOT
from tests.redises import free_ports
from tests.support import ANN, BOB, Caller, eventually

pytestmark = pytest.mark.install

WORD = Ask("pending", topic="word")
CONSENT = Ask("pending", topic="decision", approval=True)


@pytest.fixture(scope="module")
def application():
    with Postgreses() as postgreses:
        url = postgreses.server().url
        command = [sys.executable, "-c", f"from {workflows.__name__} import main; main()"]
        env = os.environ | {"DBOS_SYSTEM_DATABASE_URL": url}
        with subprocess.Popen(command, cwd=ROOT, env=env, stdout=subprocess.PIPE) as process:
            application = DBOSApplication(url)
            try:
                assert process.stdout.readline()
                yield application
            finally:
                process.kill()
                application.client.destroy()


@pytest.fixture
def workflow(application):
    return partial(application.workflow, poll_seconds=0.05)


@pytest.fixture
def client(application):
    return application.client


async def status_of(client, key):
    [status] = await client.list_workflows_async(workflow_ids=[workflow_id(key)])
    return status


async def test_arguments_and_results_keep_their_types(app, launch, workflow):
    app.add(workflow(workflows.plan))
    caller = await launch(app)
    assert await caller.run("plan_trip", city="Rome", day="2027-03-09") == {"city": "ROME", "day": "2027-03-01"}


async def test_a_method_runs_on_a_queue_of_the_applications(app, launch, workflow, client):
    await client.register_queue_async("counters", polling_interval_sec=0.1)
    instance = {"class_name": "Counter", "instance_name": "north"}
    app.add(workflow(workflows.NORTH.greet, queue="counters", enqueue=instance), name="greet")
    caller = await launch(app)
    assert await caller.result(key := await caller.start(guest="Ann")) == "Ann at north"
    assert (await status_of(client, key)).queue_name == "counters"


async def test_a_workflow_is_named_by_strings_and_its_own_stream_and_event_are_shown(app, launch, workflow, client):
    portable = {"serialization_type": WorkflowSerializationFormat.PORTABLE}
    app.add(workflow("shout", enqueue=portable, stream="words", status="stage"))
    app.add(workflow("quiz"))
    caller = await launch(app)
    assert await caller.run("quiz", rounds=0) == []
    key = await caller.start("shout", text="tea ")
    await caller.streamed(key, "tea ")
    await caller.until(key, lambda status: status.text == "Listening.")
    for topic in ("word", "payment"):
        await client.send_async(workflow_id(key), "milk", topic)
    assert await caller.result(key) == "tea MILK"
    assert (await status_of(client, key)).input["args"] == ({"text": "tea "},)


async def test_the_same_words_are_asked_again_in_each_round(app, launch, workflow):
    app.add(workflow(workflows.quiz, asks=[Ask("pending", "word", lambda it: f"{it.value} by {it.by}")]))
    caller = await launch(app)
    key = await caller.start(rounds=2, prompt="Word?")
    first = await asked(caller, key, "Word?")
    await caller.answer(key, first.id, "red")
    await caller.until(key, lambda status: status.questions and status.questions[0].id != first.id)
    await answer(caller, key, "Word?", "green")
    assert await caller.result(key) == ["red by ann", "green by ann"]


async def test_an_event_that_stays_set_is_not_asked_again(app, launch, workflow, client):
    patient = workflow(workflows.patient, asks=[WORD])
    app.add(patient)
    caller = await launch(app)
    key = await caller.start()

    async def steps():
        return await client.list_workflow_steps_async(workflow_id(key))

    async def has_timed_out():
        return any(it["function_name"] == "DBOS.recv" for it in await steps())

    async def waits_for_payment():
        return "red" in [it["output"] for it in (await steps())[:-2]]

    question = await asked(caller, key, "Word?")
    await eventually(has_timed_out)
    await caller.answer(key, question.id, "red")
    await eventually(waits_for_payment)
    assert WORD.open_in(client, workflow_id(key), 1) is None
    await client.send_async(workflow_id(key), True, "payment")
    assert await caller.result(key) == "red"


async def decide(work, shown, approved):
    decision = Answer(uuid.uuid4().hex, shown.questions[0], {"approved": approved})
    await work.answer(Reply(decision.id, shown, (decision,)))


async def comes_between(work, client, started):
    """Until `pays_twice` waits for something else, when it must show no question."""

    async def waits():
        steps = await client.list_workflow_steps_async(started.task_id)
        return [it["function_name"] for it in steps[3:]] == ["DBOS.setEvent", "DBOS.sleep"]

    await eventually(waits)
    assert not (await work.observe(started)).questions


async def denies_the_second(work, client, started, first):
    """Returns what the workflow got. An approval of the first question comes once more before the denial."""
    await client.send_async(started.task_id, True, "go")
    second = await look_until(work, started, lambda it: it.questions or it.has_ended)
    assert second.questions[0].id != first.questions[0].id
    await decide(work, first, True)
    await decide(work, second, False)
    return (await look_until(work, started, lambda it: it.has_ended)).result


@pytest.mark.parametrize(("seconds", "got"), [(600, True), (3, None)], ids=["answered", "timed-out"])
async def test_an_approval_that_is_over_is_not_shown_or_sent(workflow, client, monkeypatch, caplog, seconds, got):
    monkeypatch.setattr(asks, "MARGIN_SECONDS", 0)
    work = workflow(workflows.pays_twice, asks=[CONSENT])
    started = await work.start(Order(uuid.uuid4().hex, {"seconds": seconds}, ANN))
    first = await look_until(work, started, lambda it: it.questions)
    if got:
        await decide(work, first, True)
    await comes_between(work, client, started)
    await decide(work, first, True)
    assert await denies_the_second(work, client, started, first) == [got, False]
    assert ("its recv has run out of time" in caplog.text) == (got is None)


async def test_an_approval_closes_shortly_before_its_recv_times_out(workflow, client, monkeypatch):
    work = workflow(workflows.pays_twice, asks=[CONSENT])
    started = await work.start(Order(uuid.uuid4().hex, {"seconds": 600}, ANN))
    first = await look_until(work, started, lambda it: it.questions)
    assert first.questions[0].approval.tool == "workflow"
    with monkeypatch.context() as late:
        late.setattr(asks, "MARGIN_SECONDS", 600)
        assert not (await work.observe(started)).questions
        await decide(work, first, True)
    await client.send_async(started.task_id, False, "decision")
    await comes_between(work, client, started)
    assert await denies_the_second(work, client, started, first) == [False, False]


async def test_a_question_does_not_come_back_when_another_event_is_set(workflow, client):
    work = workflow(workflows.pays_twice, asks=[Ask("pending", topic="decision")])
    started = await work.start(Order(uuid.uuid4().hex, {"seconds": 600}, ANN))
    await client.send_async(started.task_id, "yes", "decision")
    await comes_between(work, client, started)


@pytest.mark.parametrize("form", [WorkflowSerializationFormat.DEFAULT, WorkflowSerializationFormat.PORTABLE])
async def test_secrets_arrive_as_their_values_and_no_client_sees_them(app, launch, workflow, form):
    app.add(workflow(workflows.sign_in, enqueue={"serialization_type": form}))
    caller = await launch(app)
    assert await caller.result(key := await caller.start(login={"token": "hush"}, pin="sesame")) == ["HUSH", "SESAME"]
    assert not re.search("hush|sesame", await all_that_clients_see(caller, key))


async def test_a_start_or_an_answer_that_is_sent_again_counts_once(workflow):
    quiz = workflow(workflows.quiz, asks=[WORD])
    assert await answers_of_a_quiz_where_all_is_sent_twice(quiz, uuid.uuid4().hex) == ["red", "green"]


async def test_the_channel_streams_and_asks(app, launch, workflow, monkeypatch):
    monkeypatch.setattr(driver, "PAGE_ENTRIES", 2)
    app.add(workflow(workflows.talks, channel=True))
    caller = await launch(app)
    key = await caller.start(lines=5)
    await answer(caller, key, "Ticket?", {"code": "small"})
    await answer(caller, key, "should match pattern", {"code": "BIG"})
    question = await asked_of_bob(caller, key)
    await Caller(caller.running, BOB).answer(key, question.id, {"approved": False, "reason": "No."})
    assert await caller.result(key) == "0 1 2 3 4 late BIG False bob No."


async def test_questions_that_are_open_together_survive_a_recovery(app, launch, workflow, client):
    app.add(workflow(workflows.asks_together, channel=True))
    caller = await launch(app)
    key = await caller.start()
    await answer(caller, key, "Second?", "b")
    await caller.until(key, lambda status: [it.prompt for it in status.questions] == ["First?"])
    await caller.stop()
    await client.cancel_workflow_async(workflow_id(key))
    await client.resume_workflow_async(workflow_id(key))  # which replays it from its start
    caller = await launch(app)
    await answer(caller, key, "First?", "a")
    assert await caller.result(key) == ["a", "b"]


async def test_a_failure_is_private_unless_its_class_is_listed(app, launch, workflow):
    app.add(workflow(workflows.fails, public_errors=["OutOfStock"]))
    caller = await launch(app)
    assert await failure(caller, await caller.start(public=True)) == "Out of tea."
    assert "Internal error" in await failure(caller, key := await caller.start(public=False))
    assert "KeyError: 'private'" in await caller.supervisor.problem(key)


async def test_a_scripts_result_and_errors_that_build_their_message_are_read_as_they_were(app, launch, workflow):
    app.add(workflow(workflows.buys, public_errors=["TooFew", "Unknown"]))
    caller = await launch(app)
    assert await caller.run(ware="tea", count=2) == {"count": 2}
    assert await failure(caller, await caller.start(ware="tea", count=9)) == "Only 3 of tea."
    assert await failure(caller, await caller.start(ware="milk", count=1)) == "There is no milk."


async def test_a_workflow_that_no_application_takes_is_named_in_the_log(workflow, caplog, monkeypatch):
    monkeypatch.setattr(driver, "UNTAKEN_SECONDS", -60)
    work = workflow("old", enqueue={"app_version": "gone"})
    await work.observe(await work.start(Order(uuid.uuid4().hex, {}, ANN)))
    assert "No application takes the workflow old." in caplog.text


async def test_a_result_that_cannot_be_unpickled_is_waited_for_and_not_shown(app, launch, workflow, caplog):
    app.add(workflow(workflows.unreadable))
    caller = await launch(app)
    key = await caller.start()
    await eventually(lambda: "its outcome could not be read (ModuleNotFoundError)" in caplog.text)
    assert not (await caller.get(key)).status.state.is_terminal


async def test_a_step_outlives_the_cancel_and_a_resume_changes_no_task(app, launch, workflow, client, tmp_path):
    app.add(workflow(workflows.holds))
    caller = await launch(app)
    key = await caller.start(folder=str(tmp_path))
    await eventually((tmp_path / "began").exists)
    await caller.cancel(key)
    canceled = await caller.reaches(key, State.CANCELED)
    assert (await status_of(client, key)).status == "CANCELLED"
    (tmp_path / "go").touch()
    await eventually((tmp_path / "returned").exists)

    resumed = await client.resume_workflow_async(workflow_id(key))
    assert await resumed.get_result(polling_interval_sec=0.05) == "done"
    assert await caller.get(key) == canceled


async def test_a_deadline_goes_down(app, launch, workflow, client):
    app.add(workflow(workflows.quiz), timeout=2)
    caller = await launch(app)
    await failure(caller, key := await caller.start())
    status = await status_of(client, key)
    assert status.status == "CANCELLED"
    assert 5000 < status.workflow_timeout_ms <= 7000


async def test_a_workflow_that_is_canceled_or_deleted_there_fails_its_task(app, launch, workflow, client):
    app.add(workflow(workflows.quiz, asks=[WORD]))
    caller = await launch(app)
    for end, told in [(client.cancel_workflow_async, "was canceled"), (client.delete_workflow_async, "not available")]:
        await asked(caller, key := await caller.start(), "Round 1?")
        await end(workflow_id(key))
        assert told in await failure(caller, key)


async def test_a_database_that_is_down_has_certainly_started_nothing():
    down = DBOSApplication(f"postgresql://app@127.0.0.1:{free_ports(1)[0]}/app")
    with pytest.raises(Unreachable):
        await down.workflow("quiz").start(Order("id", {}, ANN))
    down.client.destroy()
