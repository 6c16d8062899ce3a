"""Each of the checker's rules fails on a history that breaks it, and short runs hold up."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pytest

from tests.chaos.checker import RULES_AT_ANY_TIME, RULES_OF_THE_FLEET, RULES_ONCE_ENDED, check, every_task_ends
from tests.chaos.faults import KILLS, OTHERS, schedule
from tests.chaos.fleet import COMMANDS
from tests.chaos.history import History
from tests.chaos.report import summary
from tests.chaos.workload import Plan, plans
from tests.processes import ROOT
from tests.redises import until

REPLY = "<b b>stream0=b;pay1=paid;ask2=ask2-of-0;"
JOURNAL = [
    {"id": 1, "message": "m0"},
    {"id": 2, "state": "working"},
    {"id": 3, "text": "<a ", "append": False},
    {"id": 4, "text": "<b b>", "append": False},
    {"id": 5, "text": "stream0=b;pay1=paid;", "append": True},
    {"id": 6, "state": "input_required"},
    {"id": 7, "text": "ask2=ask2-of-0;", "append": True},
    {"id": 8, "state": "completed"},
]


@pytest.fixture
def history():
    """Sound, with a crash in it: a retraction, a reconciled action, a resumed stream and a repeated webhook."""
    history = History([Plan(0, ("stream", "pay", "ask"), webhook=True)])
    history.fleet.note("fault", fault="kill worker", target="worker 1", in_flight=1)
    history.fleet.note("listed", keys=["k"], children={"c": "completed"})
    for tick in (10, 11, 11, 12):
        history.fleet.note("tick", tick=tick, key=f"t{tick}")
    history.fleet.note("calm", at=12.5)
    [task] = history.tasks
    task.note("acknowledged", key="k")
    task.note("acknowledged", key="k")
    task.note("read", via="a2a", state="working", text="<a ")
    task.note("dispatched", action="pay1", paid=True)
    task.note("child", index=3, depth=1, key="c")
    task.note("child", index=3, depth=1, key="c")
    task.note("reconciled", action="pay1", paid=True)
    updates = [{name: value for name, value in event.items() if name != "id"} for event in JOURNAL[3:]]
    task.note("stream", via="a2a", start={"state": "working", "text": "<a "}, events=updates)
    for events in (JOURNAL[:3], JOURNAL[3:]):
        task.note("stream", via="control", start=None, events=deepcopy(events))
    for event in (*JOURNAL[1:4], *JOURNAL[2:]):
        task.note("webhook", event=dict(event))
    task.note("audit", state="completed", text=REPLY, events=deepcopy(JOURNAL))
    return history


def broken_rules(history):
    return {violation.rule for violation in check(history)}


def rewrite(task, old, new):
    """Everywhere at once, so that all who saw the task still agree."""
    task.facts = json.loads(json.dumps(task.facts).replace(old, new))


def swap_webhooks(task):
    first, second = task.of("webhook")[:2]
    first["event"], second["event"] = second["event"], first["event"]


def replan(task, **changes):
    task.plan = replace(task.plan, **changes)


def decide_and_pay(task, approved):
    task.note("deciding", action="approve3", approved=approved)
    task.note("dispatched", action="approve3", paid=True)


def crowd(history):
    [task] = history.tasks
    for word in "xyz":
        task.note("enter", word=word, at=1)
        task.note("leave", word=word, at=2)
        task.audit["text"] += f"limited={word};"


BREACHES_OF_THE_FLEET = [
    ("no_child_is_left_running", lambda history: history.fleet.of("listed")[0]["children"].update(c="sleeping")),
    ("one_task_for_each_tick", lambda history: history.fleet.note("tick", tick=11, key="other")),
    ("one_task_for_each_tick", lambda history: history.fleet.note("tick", tick=8, key="t8")),
    ("one_task_for_each_tick", lambda history: history.fleet.of("calm")[0].update(at=13)),
    ("limits_are_kept", crowd),
]
BREACHES = {
    "every_task_ends": {
        "still working": lambda task: rewrite(task, "completed", "working"),
        "gone": lambda task: task.facts.remove(task.audit),
        "its client was left waiting": lambda task: task.note("gave up"),
    },
    "nothing_unexpected": {"an internal error": lambda task: task.note("surprise", what="500")},
    "retries_give_one_task": {"two ids": lambda task: task.note("acknowledged", key="other")},
    "no_action_repeats": {"twice": lambda task: task.note("dispatched", action="pay1", paid=True)},
    "approval_comes_first": {
        "undecided": lambda task: task.note("dispatched", action="approve3", paid=True),
        "denied": lambda task: decide_and_pay(task, approved=False),
    },
    "children_start_once": {"two ids": lambda task: task.note("child", index=3, depth=1, key="d")},
    "terminal_states_are_final": {
        "another in a read": lambda task: task.note("read", via="mcp", state="canceled", text=None),
        "another in a webhook": lambda task: task.of("webhook")[-1]["event"].update(state="failed"),
        "another in a stream": lambda task: task.of("stream")[0]["events"][-1].update(state="failed"),
        "alive again": lambda task: task.audit.update(state="working"),
        "an event after the end": lambda task: task.audit["events"].append({"id": 9, "message": "late"}),
    },
    "streams_equal_reads": {
        "a gap in the ids": lambda task: rewrite(task, '"id": 8', '"id": 9'),
        "the last read differs": lambda task: task.audit.update(text=REPLY.replace("b", "c")),
        "a read of what was never stored": lambda task: task.of("read")[0].update(text="<c "),
        "an A2A stream skips": lambda task: task.of("stream")[0]["events"].pop(1),
        "an A2A stream starts elsewhere": lambda task: task.of("stream")[0]["start"].update(text=""),
        "a resumed stream repeats": lambda task: task.of("stream")[2]["events"].insert(0, JOURNAL[2]),
    },
    "webhooks_arrive_in_order": {
        "swapped": swap_webhooks,
        "the last is missing": lambda task: task.facts.remove(task.of("webhook")[-1]),
        "a repeat differs": lambda task: task.of("webhook")[3]["event"].update(text="<c "),
        "other content": lambda task: task.of("webhook")[-2]["event"].update(text="?"),
        "not asked for": lambda task: replan(task, webhook=False),
    },
    "tasks_end_as_planned": {
        "failed": lambda task: rewrite(task, "completed", "failed"),
        "canceled unasked": lambda task: rewrite(task, "completed", "canceled"),
        "spliced text": lambda task: rewrite(task, "<b b>", "<a b>"),
        "doubled text": lambda task: rewrite(task, "<b b>", "<b b><b b>"),
        "the result of another attempt": lambda task: rewrite(task, "stream0=b", "stream0=a"),
        "the answer to another question": lambda task: rewrite(task, "ask2-of-0", "ask1-of-0"),
        "paid, and said not to be": lambda task: rewrite(task, "=paid", "=unpaid"),
        "said to be paid, and not": lambda task: task.facts.remove(task.of("dispatched")[0]),
    },
    "stopped_tasks_are_undone": {"a completed task's": lambda task: task.note("undone", action="pay1")},
}


def test_a_sound_history_passes(history):
    assert check(history) == []


def test_every_rule_has_a_breach():
    assert set(BREACHES) == {rule.__name__ for rule in (every_task_ends, *RULES_AT_ANY_TIME, *RULES_ONCE_ENDED)}
    assert {rule for rule, _ in BREACHES_OF_THE_FLEET} == {rule.__name__ for rule in RULES_OF_THE_FLEET}


@pytest.mark.parametrize(("rule", "breach"), BREACHES_OF_THE_FLEET)
def test_a_breach_that_is_no_one_tasks_is_caught(history, rule, breach):
    breach(history)
    assert rule in broken_rules(history)


@pytest.mark.parametrize(("state", "is_sound"), [("completed", True), ("canceled", False)])
def test_a_childs_payment_stands_only_if_the_child_completed(history, state, is_sound):
    [task] = history.tasks
    replan(task, cancel="mcp")
    rewrite(task, "completed", "canceled")
    task.facts.insert(0, {"kind": "undone", "action": "pay1"})
    decide_and_pay(task, approved=True)
    task.note("child audit", index=3, depth=1, ending=state)
    assert broken_rules(history) == (set() if is_sound else {"stopped_tasks_are_undone"})


@pytest.mark.parametrize(("rule", "breach"), [(rule, breach) for rule in BREACHES for breach in BREACHES[rule]])
def test_a_breach_is_caught(history, rule, breach):
    BREACHES[rule][breach](history.tasks[0])
    assert rule in broken_rules(history)


@pytest.mark.parametrize(("undone_at", "is_sound"), [(4, True), (-1, False), (None, False)])
def test_a_canceled_task_is_undone_before_it_is_reported(history, undone_at, is_sound):
    [task] = history.tasks
    replan(task, cancel="mcp")
    rewrite(task, "completed", "canceled")
    if undone_at:
        task.facts.insert(undone_at, {"kind": "undone", "action": "pay1"})
    assert broken_rules(history) == (set() if is_sound else {"stopped_tasks_are_undone"})


@pytest.mark.parametrize(("keys", "rule"), [(["k", "stray"], "retries_give_one_task"), ([], "every_task_is_listed")])
def test_the_listing_holds_just_what_was_acknowledged(history, keys, rule):
    history.fleet.of("listed")[0]["keys"] = keys
    assert broken_rules(history) == {rule}


def test_a_process_that_exits_by_itself_is_a_violation(history):
    history.fleet.note("surprise", what="worker 1 exited with 1")
    assert broken_rules(history) == {"nothing_unexpected"}


def test_a_run_that_was_cut_short_is_not_blamed_for_unfinished_tasks(history):
    history.fleet.note("cut short")
    history.tasks[0].facts.pop()
    history.tasks[0].note("dispatched", action="pay1", paid=True)
    assert broken_rules(history) == {"no_action_repeats"}


def test_a_violation_is_shown_with_its_history(history):
    history.tasks[0].note("dispatched", action="pay1", paid=True)
    shown = summary(history, check(history))
    assert "no_action_repeats: pay1 was dispatched 2 times" in shown
    assert shown.count('"kind": "dispatched"') == 2


def test_the_seed_fixes_the_workload_and_the_faults():
    assert plans(1, 50) == plans(1, 50) != plans(2, 50)
    assert schedule(1, "redis", 30, 10) == schedule(1, "redis", 30, 10) != schedule(2, "redis", 30, 10)


def test_a_short_schedule_has_every_fault():
    assert {fault.kind for fault in schedule(1, "redis", len(KILLS), len(OTHERS))} == {*KILLS, *OTHERS}
    assert sum(fault.kind in KILLS for fault in schedule(1, "sqlite", 500, 100)) == 500


@contextmanager
def chaos(folder, *options):
    """The command. If the test fails it gets SIGTERM, so that it can end its own processes."""
    command = [sys.executable, "-m", "tests.chaos", *map(str, options)]
    env = os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.mark.install
@pytest.mark.parametrize("store", ["sqlite", "redis", "postgres"])
@pytest.mark.timeout(300)
def test_a_short_run(tmp_path, store):
    faults = ["kill worker", "kill server", "kill database", "pause worker", "pause database"]
    faults += ["drop wakes", "fill disk"]
    options = ["--store", store, "--kills", 5, "--others", 4, "--tasks", 100, "--patience", 60]
    with chaos(tmp_path, *options, *(f"--only={it}" for it in faults), "--history", tmp_path / "history") as run:
        output = run.stdout.read()
        assert run.wait() == 0, output
    _, *tasks = map(json.loads, (tmp_path / "history").read_text().splitlines())
    assert len(tasks) == 100
    kinds = {fact["kind"] for task in tasks for fact in task["facts"]}
    assert {"stream", "webhook", "dispatched", "deciding", "child", "leave", "audit"} <= kinds


@pytest.mark.install
@pytest.mark.timeout(300)
def test_a_removed_fence_check_is_caught(tmp_path):
    """On Redis, since a worker that is paused with SQLite's write lock keeps the others from taking over."""
    options = ["--store", "redis", "--kills", 0, "--others", 40, "--only", "pause worker", "--tasks", 1000]
    with chaos(tmp_path, *options, "--without-fence", "--fail-fast", "--fork") as run:
        output = run.stdout.read()
        assert run.wait() == 1
    assert re.search("^(no_action_repeats|terminal_states_are_final): ", output, re.MULTILINE), output


@pytest.mark.install
def test_an_interrupted_run_ends_its_processes(tmp_path):
    with chaos(tmp_path, "--store", "redis") as run:
        children = Path(f"/proc/{run.pid}/task/{run.pid}/children")
        until(lambda: len(children.read_text().split()) > len(COMMANDS))
        pids = children.read_text().split()
        run.terminate()
        assert run.wait() == 1
    assert not [pid for pid in pids if Path("/proc", pid).exists()]
