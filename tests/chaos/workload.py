"""What each task does, and how its client treats it."""

import random
from dataclasses import dataclass

OPERATIONS = {"step": 3, "stream": 3, "fan": 1, "pay": 4, "ask": 2, "sleep": 2, "approve": 1, "child": 1, "limited": 2}
AT_ONCE = 2  # of the limited steps
TICK_SECONDS = 1
PROTOCOLS = ("a2a", "mcp", "control")


@dataclass(frozen=True)
class Plan:
    """`script` is for `app.perform`. A client that `repeats` sends again what was already acknowledged."""

    number: int
    script: tuple[str, ...]
    seconds: float = 0.1
    start: str = "a2a"
    follow: str = "control stream"
    answer: str = "control"
    cancel: str | None = None
    cancel_after: float = 0
    repeats: bool = False
    webhook: bool = False


def answer_to(number, question):
    return f"{question}-of-{number}"


def approves(number, action):
    """Two in three."""
    return (number + int(action[-1])) % 3 > 0


def answer_for(number, id):
    """A child's question has its parents' calls before its name."""
    name = id.rpartition("/")[2]
    return {"approved": approves(number, name)} if name.startswith("approve") else answer_to(number, name)


def depth_of(number):
    """How many generations a task's children have. The last one pays and asks."""
    return 1 + number % 2


def plans(seed, count):
    chance = random.Random(f"workload {seed}")
    return [_plan(number, chance) for number in range(count)]


def _plan(number, chance):
    script = chance.choices(list(OPERATIONS), list(OPERATIONS.values()), k=chance.randint(1, 5))
    # Nothing but a cancel ends a task that holds, so a cancel that is lost shows.
    [ending] = chance.choices([None, "fail", "hold"], [86, 7, 7])
    cancels = ending == "hold" or chance.random() < 0.1
    start = chance.choice(["a2a", "a2a stream", "a2a" if cancels else "a2a blocking", "mcp", "mcp"])
    return Plan(
        number,
        script=(*script, ending) if ending else tuple(script),
        seconds=round(chance.uniform(0.05, 0.5), 3),
        start=start,
        follow=chance.choice(["a2a stream", "a2a stream", "control stream", "control stream", "mcp", *PROTOCOLS]),
        answer=chance.choice(PROTOCOLS),
        cancel=chance.choice(PROTOCOLS) if cancels else None,
        cancel_after=round(chance.uniform(0, 1.5), 3),
        repeats=chance.random() < 0.2,
        webhook=start != "mcp" and chance.random() < 0.35,
    )
