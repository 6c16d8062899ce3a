"""Runs random trees of nested steps with a crash or a parking at every commit in turn.

python -m tests.differential.nests --count 1000 --seed 1
"""

import argparse
import asyncio
import logging
import re
from collections import Counter
from contextlib import suppress
from unittest.mock import patch

from durabridge import Approval, Denied, Done, Expired, Retry, State, StepFailed, WrongState
from durabridge.contract import TextPart
from durabridge.engine.task.records import CallRecord
from durabridge.engine.task.snapshots import read_content
from tests.differential import replay
from tests.differential.replay import Untrue

LEAVES = ("step", "step", "failing step", "retried step", "action", "approved action", "ask", "write", "sleep")
BLOCKS = ("nest", "nest", "retried nest", "gather")


def generate(chance, depth=0):
    def statement():
        kind = chance.choice(BLOCKS[:3] if depth == 0 else LEAVES + BLOCKS * (depth < 3))
        return kind, generate(chance, depth + 1) if kind in BLOCKS else []

    return [statement() for _ in range(chance.choice((1, 2, 3) if depth else (1, 1, 2)))]


class Interpreter:
    """Each call gives the names of the texts that it has written."""

    def __init__(self, ctx, world, seen):
        self.ctx, self.world, self.trial = ctx, world, ctx.state

    async def run(self, program):
        self.trial.texts = await self.block(program, "", together=self.trial.is_parallel)

    async def block(self, statements, path, together=False):
        calls = [(f"{path}.{index}", *statement) for index, statement in enumerate(statements)]
        if together:
            results = await asyncio.gather(*(self.call(*it) for it in calls))
        else:
            results = [await self.call(*it) for it in calls]
        return [text for result in results for text in result]

    async def call(self, name, kind, body):
        ctx, world = self.ctx, self.world
        with suppress(Denied, Expired, KeyError):
            match kind:
                case "nest":
                    return await ctx.step(name, self.block, body, name, nested=True)
                case "retried nest":
                    return await ctx.step(name, self.stumble, body, name, nested=True, retry=Retry(99, 0.1, 1))
                case "gather":
                    return await self.block(body, name, together=True)
                case "step" | "failing step":
                    return await ctx.step(name, self.speak, name, kind == "failing step")
                case "retried step":
                    return await ctx.step(name, self.speak, name, 0.5, retry=Retry(delay=0.5))
                case "action" | "approved action":
                    approval = Approval("May I?") if kind == "approved action" else None
                    with suppress(StepFailed):
                        await ctx.action(name, world.act, name, approval=approval, reconcile=world.find)
                case "ask":
                    await ctx.ask(name, "Well?", timeout=1)
                case "write":
                    await ctx.write(f"({name})")
                    return [name]
                case "sleep":
                    await world.work()
        return []

    async def stumble(self, body, name):
        texts = await self.block(body, name)
        await self.world.fail(0.5)
        return texts

    async def speak(self, name, odds):
        records = self.trial.disk.records.items()
        own = [CallRecord.model_validate_json(data) for (_, it), data in records if it.rpartition("/")[2] == name]
        if any(call.value for call in own) and not self.world.is_dead:
            self.trial.repeated.append(name)
        await self.ctx.write(f"({name}")
        await self.world.fail(odds)
        await self.ctx.write(")")
        return [name]


class Trial(replay.Trial):
    def live(self):
        self.is_parallel, self.texts, self.repeated = self.chance.random() < 0.5, [], []
        settings = replay.SETTINGS.model_copy(update={"warm_seconds": self.chance.choice((0.01, 0.5, 300))})
        with patch.object(replay, "SETTINGS", settings):
            return super().live()

    async def _be_client(self, supervisor):
        """A task that is stopped does not run its step again, so an operator must settle an action that was cut off."""
        while True:
            try:
                status = await super()._be_client(supervisor)
                break
            except Untrue as error:
                action = re.match("The outcome of action '(.*)' is unknown", error.args[1] or "")
                if not action or (self.cancel_at is None and self.timeout is None):
                    raise
                with suppress(WrongState):
                    await supervisor.resolve(self.key, action[1], Done(""), by="olga")
        reply = (await read_content(self.store, self.key, (await supervisor.get(self.key)).revision)).reply
        self.reply = (reply or TextPart("")).text
        return status

    def _check(self):
        if self.status.state not in (State.COMPLETED, State.CANCELED) and "its limit" not in self.status.text:
            raise Untrue("it failed", self.status, self.problem)
        if max(self.world.dispatches.values(), default=0) > 1 or self.repeated:
            raise Untrue("a call was repeated", self.world.dispatches, self.repeated)
        written = sorted(re.findall(r"\([^()]*\)|.", self.reply))
        if self.status.state == State.COMPLETED and written != sorted(f"({name})" for name in self.texts):
            raise Untrue("the reply is wrong", self.reply, self.texts)


def try_programs(seeds):
    with patch.multiple(replay, Trial=Trial, Interpreter=Interpreter, generate=generate):
        return replay.try_programs(seeds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.differential.nests")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1, help="Of the first program.")
    options = parser.parse_args()
    logging.disable(logging.ERROR)
    lives, faults = try_programs(range(options.seed, options.seed + options.count))
    for error in sorted(faults.values(), key=lambda it: len(it.__notes__[-1]))[:4]:
        print(*error.args, *error.__notes__, sep="\n", end="\n\n")
    kinds = Counter(error.args[0] for error in faults.values())
    print(f"{options.count:,} programs in {lives:,} lives. Untrue: {len(faults):,} {dict(kinds)} {list(faults)[:20]}")
    raise SystemExit(bool(faults))
