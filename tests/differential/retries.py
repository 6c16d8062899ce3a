"""Stops random programs at a random moment, retries them, and looks at what the world has had done to it.

python -m tests.differential.retries --count 2000 --seed 1
"""

import argparse
import asyncio
import logging
import warnings
from collections import Counter
from contextlib import suppress
from random import Random

from durabridge import ActionFailed, Admission, Done, Identity, State, WrongState, idempotency_key
from durabridge.contract import Answer
from durabridge.engine.catalogue.definition import Definition
from durabridge.engine.catalogue.registry import Registry
from durabridge.engine.inheritance.records import Choices
from durabridge.engine.operating.retry import retry
from durabridge.engine.supervisor import StoreSupervisor
from durabridge.stores import Listing
from tests.differential.machine import Clock, Disk, Loop, Store, engine_on
from tests.differential.programs import Interpreter, generate
from tests.differential.replay import SETTINGS, STRANDED_AFTER, Untrue, World

ENDINGS = ("cancel", "step", "bug")


class Ledgered(World):
    """Half of the actions have no undo. `in_effect` has the idempotency key of each that is done."""

    def __init__(self, chance):
        super().__init__(chance)
        self.in_effect, self.keys, self.faults = {}, set(), []
        self.on_signal = lambda: None

    async def act(self, name) -> str:
        if name in self.in_effect or idempotency_key() in self.keys:
            self.faults.append(name)
        self.keys.add(idempotency_key())
        self.in_effect[name] = idempotency_key()
        await self.work()
        return name

    async def find(self, name):
        return Done(name) if name in self.in_effect else ActionFailed("It never arrived.")

    async def undo(self, name):
        if self.in_effect.pop(name) != idempotency_key():
            self.faults.append(name)


class Breaking(Interpreter):
    """In each task but the last, one leaf raises an error that no program catches."""

    trial = None

    async def leaf(self, kind, name, seconds):
        trial = self.trial
        if name == trial.broken_leaf and trial.ending == "bug":
            raise ZeroDivisionError
        if name == trial.broken_leaf and trial.has_trap:
            try:
                await self.ctx.step(f"{name} trap", trial.trap)
            except KeyError as error:
                raise ZeroDivisionError from error
        if kind in ("action", "approved action") and seconds < 0.1:
            return await self.ctx.action(name, self.world.act, name, reconcile=self.world.find)
        trial.leaves.append(name)
        return await super().leaf(kind, name, seconds)


async def job(ctx):
    trial = ctx.state
    interpreter = Breaking(ctx, trial.world, [])
    interpreter.trial = trial
    return await interpreter.run(trial.program)


REGISTRY = Registry()
REGISTRY.add(Definition(job))


class Tasks:
    """A store of several tasks, each on a disk of its own."""

    def __init__(self, clock, chance):
        self.now, self._chance, self._stores = clock, chance, {}
        self.hints = self

    async def wake(self, key):
        pass

    def watch(self, key, hint):
        return self._stores[key].watch(key, hint)

    async def create(self, commit, origin, quota=None):
        self._stores[commit.key] = Store(Disk(), self.now, self._chance, self._note)
        return await self._stores[commit.key].create(commit, origin, quota)

    async def commit(self, commit):
        return await self._stores[commit.key].commit(commit)

    async def get(self, key):
        return await self._stores[key].get(key) if key in self._stores else None

    async def records(self, key, *where):
        return await self._stores[key].records(key, *where)

    async def events(self, key, *which):
        return await self._stores[key].events(key, *which)

    async def list(self, owner, query):
        return Listing([], None)

    async def _note(self, commit):
        pass


class Trial:
    def __init__(self, seed, clock):
        self.chance, self.clock = Random(seed), clock
        self.program, self.world = generate(self.chance), Ledgered(self.chance)
        self.has_trap = False
        self.ending, self.broken_leaf, self.leaves, self.retries = None, None, [], 0

    async def trap(self) -> int:
        return await self.world.fail(self.ending == "step")

    async def live(self):
        self.store = Tasks(self.clock, self.chance)
        self.supervisor = StoreSupervisor(self.store, REGISTRY, SETTINGS.model_copy(update={"max_warm_tasks": 0}), self)
        async with self.supervisor.running(worker=False), asyncio.timeout(STRANDED_AFTER):
            await self._to_its_end(await self._create())  # to learn of its leaves
            self.world = Ledgered(self.chance)
            key, self.ending = await self._create(), self.chance.choice(ENDINGS)
            self.has_trap = self.ending == "step"
            self.broken_leaf = self.chance.choice(self.leaves or [None])
            for is_last in (False, False, True):
                self.ending = None if is_last else self.ending
                state = await self._to_its_end(key)
                if state == State.COMPLETED or is_last:
                    break
                key, self.retries = (
                    (await retry(self.store, key, by="test", choices=Choices(keep_done=True))).retry,
                    self.retries + 1,
                )
        problem = await self.supervisor.problem(key) or ""
        if state != State.COMPLETED and "Await it, or cancel it" not in problem:
            raise Untrue("it failed", self.broken_leaf, problem)
        if self.world.faults:
            raise Untrue("an action was repeated, or had the wrong key", self.world.faults)

    def _create(self):
        return self.supervisor.create(Identity("acme", "ann"), Admission("job", {}))

    async def _to_its_end(self, key):
        supervisor, chance, runs = self.supervisor, self.chance, []
        cancel_at = self.clock.time + 2 * chance.random() if self.ending == "cancel" else None
        while not (status := (await supervisor.get(key)).status).state.is_terminal:
            if status.state == State.BLOCKED:
                raise Untrue("it was blocked", self.ending, self.broken_leaf, await supervisor.problem(key))
            if cancel_at and self.clock.time > cancel_at:
                await supervisor.cancel(key)
            for question in status.questions:
                value = {"approved": chance.random() < 0.8} if question.approval else f"{self.world.draw()}"
                await supervisor.answer(key, {question.id: Answer(value)}, None)
            for name in list(self.world.signals):
                with suppress(WrongState):
                    await supervisor.send(key, name, name)
            row = await self.store.get(key)
            if not row.lease and row.due_at and row.due_at <= self.clock.time:
                runs.append(asyncio.create_task(supervisor.run(key)))
            await asyncio.sleep(chance.random() * (0.3 if row.lease else 3))
        await asyncio.gather(*runs)
        return status.state


def try_programs(seeds):
    """How many retries were made, and the faults by seed."""
    clock, retries, faults = Clock(), 0, {}
    with engine_on(clock), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "coroutine .* was never awaited")  # in branches that never got to start
        for seed in seeds:
            clock.time = 1000.0
            trial = Trial(seed, clock)
            try:
                with asyncio.Runner(loop_factory=lambda trial=trial: Loop(clock, trial.chance)) as runner:
                    runner.run(trial.live())
            except Untrue as error:
                error.add_note(f"In program {seed}: {trial.program}")
                faults[seed] = error
            retries += trial.retries
    return retries, faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.differential.retries")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1, help="Of the first program.")
    options = parser.parse_args()
    logging.disable(logging.ERROR)
    retries, faults = try_programs(range(options.seed, options.seed + options.count))
    for error in sorted(faults.values(), key=lambda it: len(it.__notes__[0]))[:6]:
        print(*error.args, *error.__notes__, sep="\n", end="\n\n")
    kinds = Counter(error.args[0] for error in faults.values())
    print(f"{options.count:,} programs, {retries:,} retries. Untrue: {len(faults):,} {dict(kinds)} {list(faults)[:20]}")
    raise SystemExit(bool(faults))
