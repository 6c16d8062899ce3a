"""The model: what the store has accepted and what the outside world has seen, checked as each thing happens."""

import asyncio
import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from durabridge import State
from durabridge.engine.family.records import ChildOrder, ending_name, ordered_in
from durabridge.engine.task.abridged import to_abridged
from durabridge.engine.task.header import to_event, to_header
from durabridge.engine.task.records import INPUT, OWN, CallRecord, Input
from durabridge.stores import Row
from tests.faults.points import Fault


@dataclass
class Effect:
    """An action, as the system that it acts on knows it."""

    keys: list = field(default_factory=list)  # the idempotency key of each dispatch
    state: str = "absent"  # or "done", "undone", or "void" once it was looked up in vain


@dataclass
class Attempt:
    """At a step."""

    process: object
    task: "TaskHistory"
    began: float
    is_over: bool = False


class TaskHistory:
    def __init__(self):
        self.header = None
        self.deadline = None  # as it began
        self.holder = None
        self.claimed_after_cancel = False
        self.events = []
        self.stored_events = []
        self.records = {}
        self.effects = defaultdict(Effect)
        self.steps_in_flight = Counter()  # by process
        self.delivered = 0
        self.changed = asyncio.Event()

    def call(self, section, name):
        data = self.records.get((section, name))
        return data and CallRecord.model_validate_json(data)

    def actions_in_doubt(self):
        return [name for section, name in self.records if section == "actions" and not self.is_settled(section, name)]

    def is_settled(self, section, name):
        return bool((call := self.call(section, name)) and call.is_settled)


class History:
    def __init__(self, clock):
        self.tasks = defaultdict(TaskHistory)
        self.keys = {}  # by path
        self.ticks = {}  # the key of each one's task, by its time
        self.scheduled_at = None
        self.attempts = defaultdict(list)  # by limit
        self.faults = defaultdict(set)  # and the processes that each befell
        self.trace = []
        self._broken = []
        self._clock = clock
        self._began = clock.time

    def require(self, condition, promise):
        """Not an assert, which inside a step would only fail the step."""
        if not condition:
            self._broken.append(promise)

    def raise_if_broken(self):
        assert not self._broken, self._broken[0]

    def note(self, process, text):
        self.trace.append(f"{self._clock.time - self._began:7.3f} {process.name}: {text}")

    def note_fault(self, process, fault):
        self.faults[fault].add(process)
        self.note(process, fault.value.upper())

    def note_attempt(self, process, task, limit):
        """No limit binds a worker that was paused for longer than its lease, or one that has lost its task."""
        attempt, now = Attempt(process, task, self._clock.time), self._clock.time
        if limit and task.holder is process and not self._was_paused(process):
            self.attempts[limit].append(attempt)
            under_way = [it for it in self.attempts[limit] if not it.is_over and it.task.holder is it.process]
            at_once = sum(not self._was_paused(it.process) for it in under_way)
            self.require(at_once <= limit.at_once, "A limit's number at once is never exceeded")
            this_minute = sum(it.began > now - 60 for it in self.attempts[limit])
            self.require(this_minute <= (limit.per_minute or this_minute), "A limit's rate is never exceeded")
        return attempt

    def note_commit(self, process, commit):
        if not commit.state:  # not a task
            return
        task, header = (
            self.tasks[commit.key],
            to_header(Row(commit.key, "task", commit.version, commit.header, commit.due_at)),
        )
        before = task.header or replace(header, lease=None, fence=0)  # the first commit may also be a claim
        cancel = ", cancel requested" * header.cancel_requested
        written = [name for _, name in commit.records]
        self.note(process, f"{commit.key[-4:]} is {commit.state}{cancel}, fence {header.fence}, wrote {written}")

        if not task.header:
            self._note_birth(task, header, commit.records)
        if header.task.lineage:
            self._check_answers_from_parent(header.task, commit.records)
        if task.header and before.task.status.state.is_terminal:
            self.require(header.task == before.task and not commit.records, "Terminal states are final")
        if header.lease and header.lease != before.lease:
            self.require(header.fence > before.fence, "Each claim has a higher fence")
            self.require(not before.lease or self._was_troubled(task.holder), "A worker that is well keeps its lease")
            task.holder, task.claimed_after_cancel = process, header.cancel_requested
        elif header.checkpoints != before.checkpoints or header.lease != before.lease:
            self.require(task.holder is process and before.lease, "One writer")
        self._note_records(task, commit.records, before)
        task.stored_events += [event.data for event in commit.events]
        task.events += [_as_made(event.data, header) for event in commit.events]
        self.require([it.id for it in task.events] == [*range(1, header.task.revision + 1)], "Events have no gaps")
        if header.task.status.state.is_terminal:
            self._check_ending(task, header, process if before.lease else None)
        task.header = header
        task.changed.set()
        task.changed.clear()
        if not header.lease:
            task.holder = None

    def _note_birth(self, task, header, records):
        key, lineage = header.task.key, header.task.lineage
        if tick := header.task.tick:
            self.require(self.ticks.setdefault(tick.at, key) == key, "No tick is doubled")
            self.require(tick.at <= self._clock.time, "No tick is early")
            return
        path = json.loads(Input.model_validate_json(records["about", INPUT]).arguments)["path"]
        promise = "A child is started once" if lineage else "The same request gives the same task"
        self.require(self.keys.setdefault(path, key) == key, promise)
        task.deadline = header.deadline
        if lineage:
            parent = self.tasks[lineage[-1]]
            self.require(("children", key) in parent.records, "A child is ordered before it is started")
            self.require(header.task.owner == parent.header.task.owner, "A child has its parent's owner")
            if parent.header.deadline:
                latest = max(parent.header.deadline, header.task.created_at) + 0.001
                self.require(header.deadline and header.deadline <= latest, "A deadline passes down")

    def _check_answers_from_parent(self, child, records):
        parent = self.tasks[child.lineage[-1]]
        for (section, name), data in records.items():
            if section == "mail" and name.startswith("answer "):
                call = ChildOrder.model_validate_json(parent.records["children", child.key]).call
                given = parent.records.get(("mail", name.replace("answer ", f"answer {call}/", 1)))
                self.require(data == given, "A child gets the answer that its parent was given")

    def _was_paused(self, process):
        return any(process in self.faults.get(fault, ()) for fault in (Fault.PAUSES_BEFORE, Fault.PAUSES_AFTER))

    def _was_troubled(self, process):
        grave = self.faults.keys() - {Fault.FAILS_BEFORE, Fault.REPLY_LOST}  # these a run must ride out
        return Fault.OUTAGE in grave or any(process in self.faults[fault] for fault in grave)

    def _note_records(self, task, records, before):
        for (section, name), data in records.items():
            if section == "mail" and not name.startswith(("verdict", f"signal {OWN}")):  # a limit may call twice
                self.require((section, name) not in task.records, "An answer is given once")
            elif section == "actions" and (section, name) not in task.records:
                self.require(not before.cancel_requested, "No action begins after a cancel")
            elif section in ("calls", "actions") and task.is_settled(section, name):
                self.require(task.records[section, name] == data, "A recorded outcome never changes")
        task.records |= records

    def _check_ending(self, task, header, worker):
        state = header.task.status.state
        self.require(header.cancel_requested or state != State.CANCELED, "Only a cancel cancels")
        self.require(not task.claimed_after_cancel or state != State.COMPLETED, "A stored cancel is not forgotten")
        self.require(not task.steps_in_flight[worker], "A task ends only when its worker's steps have returned")
        self.require(not task.actions_in_doubt(), "A task ends only when no outcome is unknown")
        for key in ordered_in(task.records):
            child = self.tasks[key].header if key in self.tasks else None
            self.require(child and child.task.status.state.is_terminal, "A parent ends after its children")
            self.require(("mail", ending_name(key)) in task.records, "A parent hears how each child ended")
        wrong = "undone" if state == State.COMPLETED else "done"
        self.require(all(it.state != wrong for it in task.effects.values()), "Undos run unless the task completes")


def _as_made(data, header):
    abridged = to_abridged(data)
    return abridged.restored(header.task.status.questions) if abridged else to_event(data)
