"""Judges a history. A rule is given one task's log, or else the whole history, and yields what is wrong with it."""

import itertools
import re
from collections import Counter
from typing import NamedTuple

from tests.chaos.fleet import LEASE_SECONDS
from tests.chaos.history import TERMINAL, TaskLog
from tests.chaos.workload import AT_ONCE, TICK_SECONDS, answer_to, approves, depth_of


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
    found += [Violation(rule.__name__, problem) for rule in RULES_OF_THE_FLEET for problem in rule(history)]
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


def approval_comes_first(task):
    approved = set()
    for fact in task.of("deciding", "dispatched"):
        if fact.get("approved"):
            approved.add(fact["action"])
        elif fact["kind"] == "dispatched" and fact["action"].startswith("approve") and fact["action"] not in approved:
            yield f"{fact['action']} was dispatched without its approval"


def children_start_once(task):
    children = {(fact["index"], fact["depth"], fact["key"]) for fact in task.of("child")}
    for (index, depth), count in Counter(child[:2] for child in children).items():
        if count > 1:
            yield f"operation {index} has {count} children at depth {depth}"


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
    """And before anyone is told of the end. Nothing else is undone, and so nothing of a child that completed."""
    payers = [fact for fact in task.of("child audit") if fact["depth"] == depth_of(task.plan.number)]
    kept = {f"approve{fact['index']}" for fact in payers if fact["ending"] == "completed"}
    owed = set() if task.audit["state"] == "completed" else _paid(task) - kept
    end = next(index for index, fact in enumerate(task.facts) if TERMINAL.intersection(_states(fact)))
    for action in sorted(owed - {fact["action"] for fact in task.facts[:end] if fact["kind"] == "undone"}):
        yield f"it was reported {task.audit['state']} with {action} not undone"
    for action in sorted({fact["action"] for fact in task.of("undone")} - owed):
        yield f"{action} was undone for no reason"


def no_child_is_left_running(history):
    for listed in history.fleet.of("listed"):
        yield from (f"{key} is still {state}" for key, state in listed["children"].items() if state not in TERMINAL)


def one_task_for_each_tick(history):
    tasks = {(fact["tick"], fact["key"]) for fact in history.fleet.of("tick")}
    for tick, count in Counter(tick for tick, _ in tasks).items():
        if count > 1:
            yield f"the tick at {tick} has {count} tasks"
    yield from (f"the tick at {tick} has no task" for tick in lost_ticks(history))


def lost_ticks(history):
    """Of those from the first that was seen until the faults were over."""
    seen = {fact["tick"] for fact in history.fleet.of("tick")}
    ends = [int(fact["at"]) for fact in history.fleet.of("calm")]
    return [it for end in ends for it in range(int(min([*seen, end])), end + 1, TICK_SECONDS) if it not in seen]


def limits_are_kept(history):
    most = most_at_once(history)
    if most > AT_ONCE:
        yield f"{most} limited steps were under way at once"


def most_at_once(history):
    """Of the attempts that were recorded, whose workers held their leases throughout.

    A worker that cannot renew them for long loses its permits, so the times of such faults are left out.
    """
    stalls = [it for it in history.fleet.of("fault") if it["fault"].startswith(("pause", "fill"))]
    stalls = [(it["at"], it["at"] + it["seconds"] + LEASE_SECONDS) for it in stalls if it["seconds"] > LEASE_SECONDS]
    changes = []
    for task in (task for task in history.tasks if task.audit):
        entered = {fact["word"]: fact["at"] for fact in task.of("enter")}
        for left in (fact for fact in task.of("leave") if f"={fact['word']};" in task.audit["text"]):
            began, ended = entered[left["word"]], left["at"]
            if not any(began < last and first < ended for first, last in stalls):
                changes += [(began, 1), (ended, -1)]
    return max(itertools.accumulate(change for _, change in sorted(changes)), default=0)


RULES_OF_THE_FLEET = (no_child_is_left_running, one_task_for_each_tick, limits_are_kept)
RULES_AT_ANY_TIME = (
    nothing_unexpected,
    retries_give_one_task,
    no_action_repeats,
    approval_comes_first,
    children_start_once,
    terminal_states_are_final,
)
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

    def decided(action):
        if not approves(task.plan.number, action):
            return "denied"
        return "paid" if action in _paid(task) else "unpaid"

    pattern = ""
    for index, operation in enumerate(task.plan.script):
        name = f"{operation}{index}"
        pattern += {
            "stream": f"{passage(name)}{name}=(?P={name});",
            "fan": f"{passage(name + 'a')}{passage(name + 'b')}{name}=;",
            "pay": f"{name}={'paid' if name in _paid(task) else 'unpaid'};",
            "ask": f"{name}={answer_to(task.plan.number, name)};",
            "approve": f"{name}={decided(name)};",
            "child": f"{name}={decided(f'approve{index}')},{answer_to(task.plan.number, f'ask{index}')};",
            "limited": rf"{name}=\w+;",
            "fail": "",
        }.get(operation, f"{name}=;")
    return pattern
