"""Those who start, follow, answer and cancel the simulation's tasks, and check how they ended."""

import asyncio
import itertools
import math
import re
from contextlib import suppress

from durabridge import Admission, State
from durabridge.contract import REPLY, Answer, Status, Subscription, WrongState, fold
from durabridge.engine.family.records import unwanted_name
from durabridge.engine.task.queues import ENDED_TASKS
from tests.faults.simulation import Simulation
from tests.faults.workload import ACTIONS, STEPS, TICK_SECONDS, Child, look_up, registry_for, schedules_for
from tests.support import ANN, said


class Client:
    """Everyone who deals with one task. Each request is repeated until it is acknowledged, and some after that.

    A child has one too, which neither starts it nor answers it: its questions are answered through the root.
    """

    def __init__(self, simulation, name, plan, parent=None):
        self.simulation, self.name, self.plan, self.parent = simulation, name, plan, parent
        self.request, self.random = simulation.request, simulation.random
        self.stream, self.acknowledged, self.replies = [], {}, []
        self.task = None
        self.children = {
            call: Client(simulation, f"{name}/{call}", kind.plan, self)
            for call, kind in plan.calls.items()
            if isinstance(kind, Child)
        }

    async def run(self):
        self.key = await self.start()
        self.task = self.simulation.history.tasks[self.key]
        assert self.task.header, "Acknowledged means stored"
        await asyncio.gather(self.see_through(), self.answer())
        assert await self.start() == self.key, "The same request gives the same task"
        with suppress(WrongState):  # the history notices if this changes anything
            await self.request(lambda it: it.supervisor.send(self.key, "too late", None))
        while self.plan.webhook and self.task.delivered < len(self.stream):
            await asyncio.sleep(1)
        await self.check()

    async def see_through(self):
        children = (it.run_as_child() for it in self.children.values())
        await asyncio.gather(self.follow(), self.signal(), self.cancel(), self.operate(), *children)

    async def run_as_child(self):
        history = self.simulation.history
        while self.name not in history.keys:
            if self.parent.state.is_terminal:
                return
            await asyncio.sleep(0.1)
        self.key = history.keys[self.name]
        self.task = history.tasks[self.key]
        await self.see_through()

    def descendant(self, path):
        client = self
        for call in path.split("/")[1:]:
            client = client.children[call]
        return client

    @property
    def state(self):
        return self.task.header.task.status.state

    async def start(self):
        plan = self.plan
        admission = Admission(
            "job",
            {"path": self.name},
            idempotency_key=self.name,
            timeout=plan.timeout,
            subscriptions=(Subscription("hook", "sink", "receiver", {}),) * plan.webhook,
        )
        return (await self.request(lambda it: it.gateway.start(ANN, admission))).key

    async def follow(self):
        async def next_event(process):
            return await anext(process.gateway.follow(ANN, self.key, len(self.stream)))

        while not (self.stream and isinstance(last := self.stream[-1].body, Status) and last.state.is_terminal):
            event = await self.request(next_event)
            assert event.id == len(self.stream) + 1, "Events have no gaps"
            self.stream.append(event)

    async def answer(self):
        for number in itertools.count():
            await self.pause()
            if self.state.is_terminal:
                return
            if questions := self.task.header.task.status.questions:
                question = self.random.choice(questions)
                if question.expires_at:  # make it a close race
                    await asyncio.sleep(question.expires_at - self.simulation.clock.time - self.random.uniform(0, 0.01))
                await (self.decide(question) if question.approval else self.reply(question, f"reply {number}"))
                if self.replies:
                    await self.repeat(self.random.choice(self.replies))

    async def decide(self, question):
        answers = {question.id: Answer({"approved": self.random.random() < 0.8})}
        if await self.request(lambda it: it.gateway.answer(ANN, self.key, answers)):
            assert ("mail", f"answer {question.id}") in self.task.records, "Acknowledged means stored"

    async def reply(self, question, text):
        message = said(text, id=text)
        with suppress(WrongState):  # it expired, or the task is being stopped
            await self.request(
                lambda it: it.gateway.reply(ANN, self.key, message, lambda _: {question.id: Answer(text)})
            )
            assert text.encode() in self.task.records["mail", f"answer {question.id}"], "Acknowledged means stored"
            self.descendant(question.prompt).acknowledged[question.id.rpartition("/")[2]] = text
            self.replies.append(message)

    async def repeat(self, message):
        def read(view):
            raise AssertionError("A repeated answer never answers the next question")

        await self.request(lambda it: it.gateway.reply(ANN, self.key, message, read))

    async def signal(self):
        for name in [name for name, kind in self.plan.calls.items() if kind == "receive"]:
            await self.pause()
            with suppress(WrongState):  # the task has ended
                await self.request(lambda it, name=name: it.supervisor.send(self.key, name, name))
                assert ("mail", f"signal {name}") in self.task.records, "Acknowledged means stored"
                self.acknowledged[name] = name

    async def cancel(self):
        while self.plan.cancel_at is not None and not self.state.is_terminal:
            if self.task.header.version >= self.plan.cancel_at:
                with suppress(WrongState):
                    await self.request(lambda it: it.gateway.cancel(ANN, self.key))
                assert self.task.header.cancel_requested or self.state.is_terminal, "Acknowledged means stored"
                return
            await self.task.changed.wait()

    async def operate(self):
        while not self.state.is_terminal:
            if self.state == State.BLOCKED:
                names = [
                    name for name in self.task.actions_in_doubt() if self.plan.calls[name] == "unreconciled action"
                ]
                assert names, f"Only an unknown outcome blocks, not: {self.task.records['about', 'problem']}"
                name = self.random.choice(names)
                with suppress(WrongState):  # an earlier try was carried out
                    outcome = look_up(self.task, name)
                    await self.request(lambda it, n=name, o=outcome: it.supervisor.resolve(self.key, n, o, by="op"))
            await asyncio.sleep(1)

    async def pause(self):
        """Often until just after a commit, so as to race with the next."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.task.changed.wait(), self.random.uniform(0, 1))

    async def check(self):
        view = await self.request(lambda it: it.gateway.get(ANN, self.key))
        plan, status, deadline = self.plan, view.status, self.task.deadline
        assert (fold(self.stream), self.stream[-1].body) == (view.content, status), "A stream equals a read"
        planned = Status(State.FAILED, "As planned.") if plan.fails else Status(State.COMPLETED)
        is_late = deadline and view.updated_at >= deadline and "its limit" in status.text
        assert status in (planned, Status(State.CANCELED)) or is_late, "A fault never fails a task"
        assert self.stream == self.task.events, "A stream is what was committed"
        if self.parent and status.state == State.CANCELED and plan.cancel_at is None:
            parent = self.parent.task
            is_unwanted = ("children", unwanted_name(self.key)) in parent.records
            assert is_unwanted or self.parent.state != State.COMPLETED, "A child that is wanted is not cancelled"
        for child in self.children.values():
            if child.task:
                await child.check()
        if status.state == State.COMPLETED:
            self.check_results(view.content)

    def outcome_for(self, way):
        """What the parent's call may have given."""
        if way == "start and forget":
            return ["forgotten"]
        status = self.task.header.task.status
        error = "Expired" if "its limit" in status.text else "TaskError"
        return [self.results if status.state == State.COMPLETED else error, *["given up"] * (way == "run in a hurry")]

    def check_results(self, content):
        attached = {it.name: it.parts[0].data for it in content.artifacts if it.name != REPLY}
        results = self.results = attached["results"]
        for name, answer in self.acknowledged.items():
            came_too_late = self.parent and results[name] == "Expired"  # on its way down from the root
            assert results[name] == answer or came_too_late, "An acknowledged answer is the one that the task gets"
        written = [set() for _ in self.plan.stages]
        for name, kind in self.plan.calls.items():
            if isinstance(kind, Child):
                child = self.children[name]
                assert child.task or results[name] == "given up", "No child is lost"
                assert not child.task or results[name] in child.outcome_for(kind.way), "A parent gets what a child gave"
            elif kind in STEPS:
                written[int(name.partition(".")[0])].add(results[name])
                assert attached[name] == [results[name]], "What a step attached is from the run that was recorded"
            elif kind in ACTIONS:
                assert (results[name] == "done") == (self.task.effects[name].state == "done"), "An outcome is true"
        if self.parent:  # its reply is its result
            return
        before, *texts = re.split(r"\[\d+\]", content.reply.text)
        passages = [sorted(re.findall("<[^<]*|[^<]+", text)) for text in texts]
        assert (before, passages) == ("", [*map(sorted, written)]), "Text is never doubled or spliced"


async def await_ticks(history, clock):
    """Every one from the schedule's beginning until now has a task, and that completes."""
    until = clock.time + TICK_SECONDS
    while max(history.ticks, default=0) < until:
        await asyncio.sleep(1)
    first = math.ceil(history.scheduled_at / TICK_SECONDS) * TICK_SECONDS
    for at in range(first, int(max(history.ticks)), TICK_SECONDS):
        assert at in history.ticks, "No tick is lost"
        while history.tasks[history.ticks[at]].header.task.status.state != State.COMPLETED:
            await asyncio.sleep(1)


def simulate(url, plans, faults, seed):
    """Run the plans to their ends under the faults, and raise `AssertionError` at the first broken promise."""
    simulation, plans = Simulation(url, seed, faults), {f"client {i}": plan for i, plan in enumerate(plans)}
    history = simulation.history
    registry = registry_for(plans, history)
    schedules = schedules_for(plans, registry)

    async def sink(delivery):
        task = history.tasks[delivery.task.key]
        history.require(delivery.event.id <= task.delivered + 1, "A webhook skips no event")
        task.delivered = max(task.delivered, delivery.event.id)

    async def clients():
        await asyncio.gather(*(Client(simulation, name, plan).run() for name, plan in plans.items()))
        if schedules:
            await await_ticks(history, simulation.clock)

    try:
        with simulation.running(registry, {"sink": sink}, schedules):
            simulation.run(clients())
            for key, task in history.tasks.items():
                if task.header.task.tick:  # the schedule goes on
                    continue
                row, _ = simulation.really(simulation.store.admin.dump(key))
                stored = [it.data for it in row.events], row.records, row.queue
                assert stored == (task.stored_events, task.records, ENDED_TASKS.name), (
                    "The store holds what it accepted"
                )
    except AssertionError as error:
        error.add_note("\n".join(history.trace))
        raise
    return history
