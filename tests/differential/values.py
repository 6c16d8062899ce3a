"""Does a value come back as it went in? Generated values go through a real app, which is restarted in between.

    python -m tests.differential.values --count 10000 --seed 1

A case is `same` if the task saw the value's type and content both before and after the restart, `refused` if it
failed before the task saw anything, and `wrong` otherwise. Only the API of 0.1.0 is used, so that this also runs
against that release.
"""

import argparse
import asyncio
import logging
import random
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from durabridge import Admission, App, Identity, Settings, State
from durabridge.contract import Answer
from tests.differential.value_cases import Generator
from tests.differential.value_oracle import portrait, unannotated

OWNER = Identity("acme", "ann")
BATCH = 100
PATIENCE = 60
STOPPED = (State.COMPLETED, State.FAILED, State.BLOCKED)


@dataclass
class Case:
    seed: str
    route: str
    annotation: Any
    value: Any
    expected: Any = None
    seen: list = field(default_factory=list)
    calls: int = 0
    key: str = ""
    state: State | None = None
    problem: str = ""

    def portray(self, value):
        return portrait(value, ordered=self.route != "signal")

    @property
    def verdict(self):
        if not self.seen and self.problem:
            return "refused"
        is_same = len(self.seen) >= 2 and all(it == self.expected for it in self.seen)
        return "same" if is_same and self.calls <= 1 and self.state == State.COMPLETED else "wrong"


def make_case(seed):
    route = random.Random(f"route {seed}").choice(["step", "step", "action", "signal", "unannotated"])
    kind = Generator(seed, bare_validators=route != "signal").kind()
    case = Case(seed, route, Any if route == "unannotated" else kind.annotation, kind.draw())
    case.expected = case.portray(unannotated(case.value) if route == "unannotated" else case.value)
    return case


def make_app(url, cases):
    app = App("values", store=url, settings=Settings(poll_seconds=0.005, shutdown_seconds=0))

    async def produce(index):
        cases[index].calls += 1
        return cases[index].value

    @app.task
    async def carry(ctx, index: int):
        case = cases[index]
        if case.route == "signal":
            value = await ctx.receive("value", case.annotation)
        else:
            call = ctx.action if case.route == "action" else ctx.step
            value = await call("value", produce, index, returns=case.annotation)
        case.seen.append(case.portray(value))
        await ctx.ask("again", "Again?")

    return app


async def wait(running, case, condition):
    case.state = (await running.gateway.wait(OWNER, case.key, condition, PATIENCE)).status.state
    if case.state in (State.FAILED, State.BLOCKED):
        case.problem = await running.supervisor.problem(case.key) or "failed"


async def first_run(app, running, index, case):
    case.key = (await running.gateway.start(OWNER, Admission("carry", {"index": index}))).key
    if case.route == "signal":
        try:
            await app.send(case.key, "value", case.value)
        except (TypeError, ValueError) as error:
            case.problem = str(error)
            return
    await wait(running, case, lambda status: status.questions or status.state in STOPPED)


async def replay(running, case):
    await running.gateway.answer(OWNER, case.key, {"again": Answer("yes")})
    await wait(running, case, lambda status: status.state in STOPPED)


async def run_batch(cases):
    with tempfile.TemporaryDirectory() as folder:
        app = make_app(f"sqlite:///{folder}/tasks.db", cases)
        async with app.running(bridges=False) as running:
            await asyncio.gather(*(first_run(app, running, index, case) for index, case in enumerate(cases)))
        async with app.running(bridges=False) as running:
            await asyncio.gather(*(replay(running, case) for case in cases if not case.problem))


async def run(count, seed):
    """Yields each case once it has run."""
    for start in range(0, count, BATCH):
        cases = [make_case(f"{seed}:{number}") for number in range(start, min(start + BATCH, count))]
        await run_batch(cases)
        for case in cases:
            yield case


def describe(case):
    got = next((it for it in case.seen if it != case.expected), None)
    details = f"expected {case.expected!a:.600}\n  got {got!a:.600}" if got else ascii(case.problem.splitlines()[-1:])
    return f"{case.verdict} {case.seed} {case.route} {case.annotation!r:.200}\n  {details}"


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--show", type=int, default=5, help="how many wrong and refused cases to print")
    options = parser.parse_args()
    logging.disable(logging.CRITICAL)
    verdicts = Counter()
    async for case in run(options.count, options.seed):
        verdicts[case.verdict] += 1
        if case.verdict != "same" and verdicts[case.verdict] <= options.show:
            print(describe(case))
    print(", ".join(f"{verdicts[verdict]} {verdict}" for verdict in ("same", "refused", "wrong")))
    return 1 if verdicts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
