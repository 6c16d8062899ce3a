"""Runs random programs with a crash or a parking at every commit in turn, and compares what they observe.

python -m tests.differential.replay --count 10000 --seed 1
"""

import argparse
import asyncio
import logging
import warnings
from collections import Counter
from contextlib import suppress
from random import Random
from unittest.mock import patch

from durabridge import ActionFailed, Admission, Done, Identity, Settings, State, WrongState
from durabridge.contract import Answer
from durabridge.engine.catalogue.definition import Definition
from durabridge.engine.catalogue.registry import Registry
from durabridge.engine.supervisor import StoreSupervisor
from durabridge.engine.workers import execution
from tests.differential.machine import Clock, Disk, Loop, Store, engine_on
from tests.differential.programs import Interpreter, generate

SETTINGS = Settings(lease_seconds=10**6, poll_seconds=1000, shutdown_seconds=0.1, max_crashes=1000)
FAULTS = ("crash", "parking")
STRANDED_AFTER = 5000


class Untrue(AssertionError):
    """Its first argument is the kind of fault."""


class World:
    """All that is outside the task. Each call takes a while, and gives something new."""

    def __init__(self, chance):
        self.chance, self.is_dead = chance, False
        self.dispatches, self.effects, self.released, self.signals = Counter(), {}, set(), {}
        self.on_signal = None

    def draw(self) -> int:
        return self.chance.randrange(1000)

    async def work(self, *_) -> int:
        await asyncio.sleep(self.chance.choice((0, 0.02, 0.3, 1)) * self.chance.random())
        return self.draw()

    async def fail(self, odds) -> int:
        value = await self.work()
        if self.chance.random() < odds:
            raise KeyError(value)
        return value

    async def act(self, name) -> str:
        if not self.is_dead:
            self.dispatches[name] += 1
            self.effects[name] = "done"
        await self.work()
        return name

    async def find(self, name):
        return Done(name) if name in self.effects else ActionFailed("It never arrived.")

    async def undo(self, name):
        if not self.is_dead:
            self.effects[name] = "undone"

    async def release(self, name) -> int:
        self.released.add(name)
        return await self.work()

    def expect(self, name):
        self.signals.setdefault(name, False)
        self.on_signal()


async def job(ctx):
    trial = ctx.state
    if trial.world.is_dead:
        return None
    trial.runs.append(seen := [])
    return await Interpreter(ctx, trial.world, seen).run(trial.program)


REGISTRY = Registry()
REGISTRY.add(Definition(job))


class Trial:
    """One life of one program's task, in as many processes as it takes. `faults` is by the number of the commit."""

    def __init__(self, seed, faults, clock):
        chance = Random(seed)
        self.program, self.clock, self.chance, self.faults = generate(chance), clock, chance, faults
        self.cancel_at = chance.choice([None] * 3 + [chance.random() * 2])
        self.timeout = chance.choice([None] * 7 + [chance.random() * 2])
        self.worth_keeping = chance.choice((0, 1000))
        self.disk, self.world = Disk(), World(chance)
        self.runs, self.commits, self.key, self.status = [], 0, None, None
        self.began = clock.time = 1000.0

    def live(self):
        with patch.object(execution, "WORTH_KEEPING", self.worth_keeping, create=True):
            while not self.status:
                self._one_process()
        self._check()
        return self

    def _one_process(self):
        loop, self.world.is_dead = Loop(self.clock, self.chance), False
        self._ended, self._leave = loop.create_future(), loop.create_future()
        main = loop.create_task(self._serve())
        main.add_done_callback(lambda _: self._ended.done() or self._ended.set_result(None))
        loop.run_until_complete(self._ended)
        errors, now = list(loop.errors), self.clock.time
        self.runs[-1:] = [list(it) for it in self.runs[-1:]]  # what a dead process goes on to see does not count
        self.world.is_dead, released = True, set(self.world.released)
        if main.done():
            main.result()
        while tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks, timeout=1))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
        self.world.released = released
        self.clock.time = now + self.chance.choice((0, 0.01, 0.3, 3))
        if self.disk.last.lease:
            self.disk.due_at = self.clock.time
        if errors:
            raise Untrue("an error reached the event loop", errors)

    async def _serve(self):
        self.store = Store(self.disk, self.clock, self.chance, self._before_commit)
        self.world.on_signal = self.store.changed.set
        supervisor = StoreSupervisor(self.store, REGISTRY, SETTINGS, self)
        self.key = self.key or await supervisor.create(
            Identity("acme", "ann"), Admission("job", {}, timeout=self.timeout)
        )
        async with supervisor.running(worker=True):
            client = asyncio.create_task(self._be_client(supervisor))
            await asyncio.wait([client, self._leave], return_when=asyncio.FIRST_COMPLETED, timeout=STRANDED_AFTER)
            if client.done():
                self.status = client.result()
            elif not self._leave.done():
                raise Untrue("it never ended")

    async def _before_commit(self, commit):
        if not self.world.is_dead:
            self.commits += 1
        fault = self.faults.get(self.commits)
        if fault == "parking" and not self._leave.done():
            self._leave.set_result(None)
        if fault == "crash" or self.world.is_dead:
            if not self._ended.done():
                self.runs[-1:] = [list(it) for it in self.runs[-1:]]
                self.world.is_dead = True
                self._ended.set_result(None)
            raise asyncio.CancelledError

    async def _be_client(self, supervisor):
        chance, handled, requests = self.chance, set(), []

        async def later(seconds, request, *arguments):
            await asyncio.sleep(seconds)
            with suppress(WrongState):
                await request(self.key, *arguments)

        def do(seconds, *request):
            requests.append(asyncio.create_task(later(seconds, *request)))

        if self.cancel_at is not None:
            do(self.began + self.cancel_at - self.clock.time, supervisor.cancel)
        while True:
            self.store.changed.clear()
            status = (await supervisor.get(self.key)).status
            if status.state == State.BLOCKED:
                raise Untrue("it was blocked", await supervisor.problem(self.key))
            if status.state.is_terminal:
                self.problem = await supervisor.problem(self.key)
                return status
            for question in (it for it in status.questions if it.id not in handled):
                value = {"approved": chance.random() < 0.8} if question.approval else f"{self.world.draw()}"
                do(
                    chance.choice((0.01, 0.3, 3)) * chance.random(),
                    supervisor.answer,
                    {question.id: Answer(value)},
                    None,
                )
            for name in (it for it in self.world.signals if it not in handled):
                do(chance.random(), supervisor.send, name, name)
            handled |= {*(it.id for it in status.questions), *self.world.signals}
            await self.store.changed.wait()

    def _check(self):
        was_stopped = self.status.state == State.CANCELED or "its limit" in self.status.text
        # An action that a program leaves behind fails the task if it cannot be carried out.
        left_action = any(it in (self.problem or "") for it in ("Await it, or cancel it", "It never arrived"))
        if self.status.state != State.COMPLETED and not (was_stopped or left_action):
            raise Untrue("it failed", self.status, self.problem)
        longest = max(self.runs, key=len, default=[])
        for seen in self.runs:
            if longest[: len(seen)] != seen:
                raise Untrue("a replay saw something else", seen, longest)
        if not was_stopped and self.runs[-1] != longest:
            raise Untrue("a replay saw less", longest, self.runs[-1])
        if max(self.world.dispatches.values(), default=0) > 1:
            raise Untrue("an action was repeated", self.world.dispatches)
        if ("undone" if self.status.state == State.COMPLETED else "done") in self.world.effects.values():
            raise Untrue("an action was left in the wrong state", self.status, self.world.effects)
        held, releasing = ({it[0] for it in longest if it[1] == word} for word in ("holds", "releases"))
        if held != releasing:
            raise Untrue("cleanup was skipped", held - releasing)
        if self.world.released - releasing:
            raise Untrue("cleanup ran at a parking", self.world.released - releasing)


def try_program(seed, clock):
    """Returns how many lives it took, and raises `Untrue` at the first fault."""
    commits = Trial(seed, {}, clock).live().commits
    plans = [{number: FAULTS[(seed + number) % 2]} for number in range(1, commits + 1)]
    plans.append({number: FAULTS[number % 2] for number in range(3, 3 * commits, 3)})  # and one life with many
    for faults in plans:
        try:
            Trial(seed, faults, clock).live()
        except Untrue as error:
            error.add_note(f"With the faults {faults}")
            raise
    return len(plans) + 1


def try_programs(seeds):
    """How many lives were lived, and the faults by seed."""
    clock, lives, faults = Clock(), 0, {}
    with engine_on(clock), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "coroutine .* was never awaited")  # in branches that never got to start
        for seed in seeds:
            try:
                lives += try_program(seed, clock)
            except Untrue as error:
                error.add_note(f"In program {seed}: {generate(Random(seed))}")
                faults[seed] = error
    return lives, faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.differential.replay")
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1, help="Of the first program.")
    options = parser.parse_args()
    logging.disable(logging.ERROR)
    lives, faults = try_programs(range(options.seed, options.seed + options.count))
    for error in list(faults.values())[:3]:
        print(*error.args, *error.__notes__, sep="\n", end="\n\n")
    kinds = Counter(error.args[0] for error in faults.values())
    print(f"{options.count:,} programs in {lives:,} lives. Untrue: {len(faults):,} {dict(kinds)} {list(faults)[:20]}")
    raise SystemExit(bool(faults))
