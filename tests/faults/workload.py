"""The task that the simulation runs, and the clients that start, follow, answer and cancel it."""

import asyncio
import itertools
import re
from contextlib import suppress
from dataclasses import dataclass

from durabridge import (
    ActionFailed,
    Admission,
    Approval,
    Denied,
    Done,
    Expired,
    Retry,
    State,
    StepFailed,
    TaskError,
    idempotency_key,
)
from durabridge.contract import REPLY, Answer, Status, Subscription, WrongState, fold
from durabridge.engine.definition import Definition
from durabridge.engine.header import to_event
from durabridge.engine.queues import ENDED_TASKS
from durabridge.engine.registry import Registry
from tests.faults.simulation import LEASE, Simulation
from tests.support import ANN, said

STEPS = ("step", "long step", "retried step")
ACTIONS = ("action", "doubtful action", "unreconciled action", "idempotent action", "approved action")
WAITS = ("ask", "ask in a hurry", "receive", "sleep")


@dataclass(frozen=True)
class Plan:
    """The calls of a stage run side by side. `cancel_at` counts the task's commits."""

    stages: list[list[str]]
    fails: bool = False
    timeout: float | None = None
    cancel_at: int | None = None
    webhook: bool = False

    @property
    def calls(self):
        return {f"{i}.{j}": kind for i, stage in enumerate(self.stages) for j, kind in enumerate(stage)}


class Job:
    """One run of the task's function."""

    def __init__(self, ctx, history, numbers):
        self.ctx, self.history, self.numbers = ctx, history, numbers
        self.process = ctx.state

    @property
    def task(self):
        """Not an attribute, since an approval binds all that the action's `self` holds."""
        return self.history.tasks[self.ctx.key]

    async def run(self, stages, fails):
        results = {}
        for i, stage in enumerate(stages):
            await self.ctx.write(f"[{i}]")
            calls = {f"{i}.{j}": self.call(f"{i}.{j}", kind) for j, kind in enumerate(stage)}
            results |= zip(calls, await asyncio.gather(*calls.values()), strict=True)
        if fails:
            raise TaskError("As planned.")
        await self.ctx.attach("results", results)

    async def call(self, name, kind):
        ctx = self.ctx
        try:
            if kind in STEPS:
                return await ctx.step(name, self.step, name, kind, retry=Retry(delay=0.5))
            if kind in ACTIONS:
                options = {
                    "idempotent": kind == "idempotent action",
                    "approval": Approval("May I?") if kind == "approved action" else None,
                    "reconcile": None if kind in ("unreconciled action", "idempotent action") else self.reconcile,
                }
                await ctx.action(name, self.act, name, kind, undo=self.undo, **options)
                return "done"
            if kind == "receive":
                return await ctx.receive(name)
            if kind == "sleep":
                return await ctx.sleep(name, 1)
            return await ctx.ask(name, "Well?", timeout=1 if kind == "ask in a hurry" else None)
        except (StepFailed, Denied, Expired) as error:
            return type(error).__name__

    async def step(self, name, kind):
        number, task = next(self.numbers), self.task
        self.history.note(self.process, f"begins step {name}")
        if task.holder is self.process:  # one that has lost its lease cannot know what was recorded since
            self.history.require(not task.is_settled("calls", name), "A recorded step never runs again")
        task.steps_in_flight[self.process] += 1
        try:
            await self.ctx.write(f"<{number}")
            await self.ctx.attach(name, [f"<{number}>"])
            await self.ctx.progress(f"At {name}")
            await asyncio.sleep(1.5 * LEASE if kind == "long step" else 0.2)
            if kind == "retried step" and not task.call("calls", name):
                raise ConnectionError
            await self.ctx.write(">")
            return f"<{number}>"
        except asyncio.CancelledError:
            await asyncio.sleep(0.3)  # slow to clean up
            raise
        finally:
            task.steps_in_flight[self.process] -= 1

    async def act(self, name, kind):
        task, require = self.task, self.history.require
        self.history.note(self.process, f"dispatches {name}")
        effect = task.effects[name]
        effect.keys.append(idempotency_key())
        require(task.call("actions", name), "Intent is committed before dispatch")
        require(len(effect.keys) == 1 or kind == "idempotent action", "An action is dispatched at most once")
        require(len(set(effect.keys)) == 1, "An idempotency key is stable")
        if kind == "approved action":
            require(b'"approved": true' in task.records.get(("mail", f"answer {name}"), b""), "Approval comes first")
        await asyncio.sleep(0.1)
        if effect.state == "void":
            raise ActionFailed
        if effect.state == "absent":
            effect.state = "done"
        await asyncio.sleep(0.1)
        if kind == "doubtful action":
            raise ConnectionError
        return name

    async def reconcile(self, name, kind):
        return look_up(self.task, name)

    async def undo(self, name):
        await asyncio.sleep(0.1)
        self.task.effects[name].state = "undone"


def look_up(task, name):
    """A worker that was paused may yet dispatch, so "it failed" is true only if that is refused from now on."""
    effect = task.effects[name]
    if effect.state == "absent":
        effect.state = "void"
    return ActionFailed() if effect.state == "void" else Done(name)


class Client:
    """Everyone who deals with one task. Each request is repeated until it is acknowledged, and some after that."""

    def __init__(self, simulation, name, plan):
        self.simulation, self.name, self.plan = simulation, name, plan
        self.request, self.random = simulation.request, simulation.random
        self.stream, self.acknowledged, self.replies = [], {}, []

    async def run(self):
        self.key = await self.start()
        self.task = self.simulation.history.tasks[self.key]
        assert self.task.header, "Acknowledged means stored"
        await asyncio.gather(self.follow(), self.answer(), self.signal(), self.cancel(), self.operate())
        assert await self.start() == self.key, "The same request gives the same task"
        with suppress(WrongState):  # the history notices if this changes anything
            await self.request(lambda it: it.supervisor.send(self.key, "too late", None))
        while self.plan.webhook and self.task.delivered < len(self.stream):
            await asyncio.sleep(1)
        self.check(await self.request(lambda it: it.gateway.get(ANN, self.key)))

    @property
    def state(self):
        return self.task.header.task.status.state

    async def start(self):
        plan = self.plan
        admission = Admission(
            "job",
            {"stages": plan.stages, "fails": plan.fails},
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
            self.acknowledged[question.id] = text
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

    def check(self, view):
        plan, status = self.plan, view.status
        assert (fold(self.stream), self.stream[-1].body) == (view.content, status), "A stream equals a read"
        planned = Status(State.FAILED, "As planned.") if plan.fails else Status(State.COMPLETED)
        is_late = plan.timeout and view.updated_at >= view.created_at + plan.timeout and "its limit" in status.text
        assert status in (planned, Status(State.CANCELED)) or is_late, "A fault never fails a task"
        assert self.stream == self.task.events, "A stream is what was committed"
        if status.state == State.COMPLETED:
            self.check_results(view.content)

    def check_results(self, content):
        attached = {it.name: it.parts[0].data for it in content.artifacts if it.name != REPLY}
        results = attached["results"]
        assert self.acknowledged.items() <= results.items(), "An acknowledged answer is the one that the task gets"
        written = [set() for _ in self.plan.stages]
        for name, kind in self.plan.calls.items():
            if kind in STEPS:
                written[int(name.partition(".")[0])].add(results[name])
                assert attached[name] == [results[name]], "What a step attached is from the run that was recorded"
            elif kind in ACTIONS:
                assert (results[name] == "done") == (self.task.effects[name].state == "done"), "An outcome is true"
        before, *texts = re.split(r"\[\d+\]", content.reply.text)
        passages = [sorted(re.findall("<[^<]*|[^<]+", text)) for text in texts]
        assert (before, passages) == ("", [*map(sorted, written)]), "Text is never doubled or spliced"


def simulate(url, plans, faults, seed):
    """Run the plans to their ends under the faults, and raise `AssertionError` at the first broken promise."""
    simulation, registry, numbers = Simulation(url, seed, faults), Registry(), itertools.count()
    history = simulation.history

    async def job(ctx, stages: list[list[str]], fails: bool):
        await Job(ctx, history, numbers).run(stages, fails)

    async def sink(delivery):
        task = history.tasks[delivery.task.key]
        history.require(delivery.event.id <= task.delivered + 1, "A webhook skips no event")
        task.delivered = max(task.delivered, delivery.event.id)

    async def clients():
        await asyncio.gather(*(Client(simulation, f"client {i}", plan).run() for i, plan in enumerate(plans)))

    registry.add(Definition(job))
    try:
        with simulation.running(registry, {"sink": sink}):
            simulation.run(clients())
            assert len(history.tasks) == len(plans), "The same request gives the same task"
            for key, task in history.tasks.items():
                row, _ = simulation.really(simulation.store.admin.dump(key))
                stored = [to_event(it.data) for it in row.events], row.records, row.queue
                assert stored == (task.events, task.records, ENDED_TASKS.name), "The store holds what it accepted"
    except AssertionError as error:
        error.add_note("\n".join(history.trace))
        raise
    return history
