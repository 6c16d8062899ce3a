"""Judges a history. A rule is given one task's log, and yields what is wrong with it."""

import re
from collections import Counter
from typing import NamedTuple

from tests.chaos.history import TERMINAL, TaskLog
from tests.chaos.workload import answer_to


class Violation(NamedTuple):
    rule: str
    problem: str
    task: TaskLog | None = None


def check(history):
    found = [Violation("nothing_unexpected", fact["what"]) for fact in history.fleet.of("surprise")]
    acknowledged = {fact["key"] for task in history.tasks for fact in task.of("acknowledged")}
    for listed in history.fleet.of("listed"):
        if all(task.key for task in history.tasks):  # then any other task was made by a repeat
            for key in sorted(set(listed["keys"]) - acknowledged):
                found.append(Violation("retries_give_one_task", f"{key} is stored, and no client was told of it"))
        for key in sorted(acknowledged - set(listed["keys"])):
            found.append(Violation("every_task_is_listed", f"{key} was acknowledged, and is not listed"))
    was_cut_short = bool(history.fleet.of("cut short"))
    for task in history.tasks:
        found += judge(task, RULES_AT_ANY_TIME)
        if not was_cut_short:
            found += judge(task, [every_task_ends])
        if task.audit and task.audit["state"] in TERMINAL:
            found += judge(task, RULES_ONCE_ENDED)
    return found


def judge(task, rules):
    return [Violation(rule.__name__, problem, task) for rule in rules for problem in rule(task)]


def every_task_ends(task):
    if not task.audit:
        yield "it could not be read at the end" if task.key else "it was never acknowledged"
    elif task.audit["state"] not in TERMINAL:
        yield f"it is still {task.audit['state']}"
    elif task.of("gave up"):
        yield "its client did not see the end in time"


def nothing_unexpected(task):
    yield from (fact["what"] for fact in task.of("surprise"))


def retries_give_one_task(task):
    if len(keys := {fact["key"] for fact in task.of("acknowledged")}) > 1:
        yield f"the same send gave {sorted(keys)}"


def no_action_repeats(task):
    for action, count in Counter(fact["action"] for fact in task.of("dispatched")).items():
        if count > 1:
            yield f"{action} was dispatched {count} times"


def terminal_states_are_final(task):
    endings = {state for fact in task.facts for state in _states(fact) if state in TERMINAL}
    if len(endings) > 1:
        yield f"it was seen as {' and as '.join(sorted(endings))}"
    if task.audit:
        if endings and task.audit["state"] not in TERMINAL:
            yield f"it had ended, and is now {task.audit['state']}"
        if any(event.get("state") in TERMINAL for event in task.audit["events"][:-1]):
            yield "its journal goes on after the end"


def streams_equal_reads(task):
    """The journal folds to the last read, and whatever anyone read or was streamed is a part of it."""
    journal = task.audit["events"]
    if [event["id"] for event in journal] != list(range(1, len(journal) + 1)):
        yield "its event ids are not 1, 2, 3 and so on"
    updates = [_without_id(event) for event in journal if "message" not in event]
    moments = _moments(updates)
    if moments[-1] != {"state": task.audit["state"], "text": task.audit["text"]}:
        yield f"its events add up to {moments[-1]}, which is not what a read gives"
    for read in task.of("read"):
        if not any(it["state"] == read["state"] and read["text"] in (None, it["text"]) for it in moments):
            yield f"a read over {read['via']} gave {read['state']} and {read['text']!r}, which it never was"
    resumed = [event for stream in task.of("stream") if stream["via"] == "control" for event in stream["events"]]
    if resumed != journal[: len(resumed)]:
        yield "its control stream differs from its journal"
    for stream in task.of("stream"):
        rests = (updates[index:] for index, moment in enumerate(moments) if moment == stream["start"])
        if stream["via"] == "a2a" and not any(rest[: len(stream["events"])] == stream["events"] for rest in rests):
            yield "an A2A stream does not go on from its first task as the journal does"


def webhooks_arrive_in_order(task):
    """At least once: a repeat may come at any time, and must say the same."""
    firsts = {}
    for event in (fact["event"] for fact in task.of("webhook")):
        if firsts.setdefault(event["id"], event) != event:
            yield f"event {event['id']} came again with other content"
    due = [event for event in task.audit["events"] if "message" not in event and task.plan.webhook]
    if list(firsts) != [event["id"] for event in due]:
        yield f"events {list(firsts)} arrived, and {[event['id'] for event in due]} were due"
    elif list(firsts.values()) != due:
        yield "an event arrived with other content than the journal's"


def tasks_end_as_planned(task):
    """With each operation's text once and whole, each answer at its own question, and payments as the bank has them."""
    plan, state, text = task.plan, task.audit["state"], task.audit["text"]
    if state == "canceled" and plan.cancel:
        return
    if state != (planned := {"fail": "failed", "hold": "canceled"}.get(plan.script[-1], "completed")):
        yield f"it is {state}, and should be {planned}"
    elif not re.fullmatch(pattern := _reply_pattern(task), text):
        yield f"its reply {text!r} does not match {pattern!r}"


def stopped_tasks_are_undone(task):
    """And before anyone is told of the end. Nothing else is undone."""
    owed = set() if task.audit["state"] == "completed" else _paid(task)
    end = next(index for index, fact in enumerate(task.facts) if TERMINAL.intersection(_states(fact)))
    for action in sorted(owed - {fact["action"] for fact in task.facts[:end] if fact["kind"] == "undone"}):
        yield f"it was reported {task.audit['state']} with {action} not undone"
    for action in sorted({fact["action"] for fact in task.of("undone")} - owed):
        yield f"{action} was undone for no reason"


RULES_AT_ANY_TIME = (nothing_unexpected, retries_give_one_task, no_action_repeats, terminal_states_are_final)
RULES_ONCE_ENDED = (streams_equal_reads, webhooks_arrive_in_order, tasks_end_as_planned, stopped_tasks_are_undone)


def _states(fact):
    return [it["state"] for it in (fact, fact.get("event", {}), *fact.get("events", ())) if "state" in it]


def _without_id(event):
    return {name: value for name, value in event.items() if name != "id"}


def _moments(updates):
    """The task before the first update, and after each."""
    moments = [{"state": None, "text": ""}]
    for update in updates:
        state, text = moments[-1]["state"], moments[-1]["text"]
        if "text" in update:
            text = (text if update["append"] else "") + update["text"]
        moments.append({"state": update.get("state", state), "text": text})
    return moments


def _paid(task):
    return {fact["action"] for fact in task.of("dispatched") if fact["paid"]}


def _reply_pattern(task):
    def passage(group):
        return rf"<(?P<{group}>\w+) (?P={group})>"

    pattern = ""
    for index, operation in enumerate(task.plan.script):
        name = f"{operation}{index}"
        pattern += {
            "stream": f"{passage(name)}{name}=(?P={name});",
            "fan": f"{passage(name + 'a')}{passage(name + 'b')}{name}=;",
            "pay": f"{name}={'paid' if name in _paid(task) else 'unpaid'};",
            "ask": f"{name}={answer_to(task.plan.number, name)};",
            "fail": "",
        }.get(operation, f"{name}=;")
    return pattern
