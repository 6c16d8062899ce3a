"""What goes wrong, to whom and in what order."""

import asyncio
import random
import signal
from dataclasses import dataclass

from tests.chaos.databases import limit_files
from tests.chaos.fleet import COMMANDS, LEASE_SECONDS

# A server takes three times a worker's CPU to start and the courier twice, and everything waits while a database loads.
KILLS = {"kill worker": 76, "kill courier": 10, "kill server": 8, "kill database": 6}
OTHERS = {
    "pause worker": 28,
    "pause courier": 8,
    "pause server": 12,
    "pause database": 10,
    "drop wakes": 16,
    "fill disk": 12,
    "terminate worker": 7,
    "terminate courier": 3,
    "terminate server": 4,
}


@dataclass(frozen=True)
class Fault:
    """It comes after `lead` seconds of new tasks. `seconds` is how long it lasts, if it does."""

    kind: str
    target: str
    lead: float
    seconds: float

    @property
    def lane(self):
        """Faults in one lane do not overlap. The servers share one, since no client gets anywhere with both down."""
        return "server" if self.target.startswith("server") else self.target


def schedule(seed, store, kills, others, only=None):
    """Each kind comes once before any is drawn by its weight, so that a short run has them all."""
    chance = random.Random(f"faults {seed}")
    kinds = []
    for weights, count in ((KILLS, kills), (OTHERS, others)):
        usable = [it for it in weights if (store != "sqlite" or "database" not in it) and (not only or it in only)]
        if usable:
            kinds += (usable + chance.choices(usable, [weights[it] for it in usable], k=count))[:count]
    chance.shuffle(kinds)
    faults, last_struck = [], {}
    for index, kind in enumerate(kinds):
        role = kind.split()[1]
        targets = [name for name in COMMANDS if name.startswith(role)] or [role]
        if kind == "fill disk" and store != "sqlite":
            targets = ["database"]
        # The one that has had the longest to recover, and to take up work that the fault can cut off.
        target = min(targets, key=lambda name: last_struck.get(name, -1))
        last_struck[target] = index
        seconds = chance.uniform(1.2, 2.8) if role in ("worker", "courier") else chance.uniform(0.3, 2.8)
        faults.append(Fault(kind, target, round(chance.uniform(0.2, 0.7), 3), round(seconds * LEASE_SECONDS, 3)))
    return faults


async def inflict(fault, fleet):
    """Returns when its target has recovered."""
    match fault.kind.split()[0]:
        case "kill":
            await fleet[fault.target].restart()
        case "terminate":
            await fleet[fault.target].restart(signal.SIGTERM)
        case "pause":
            fleet[fault.target].send_signal(signal.SIGSTOP)
            await asyncio.sleep(fault.seconds)
            fleet[fault.target].send_signal(signal.SIGCONT)
        case "drop":
            (flag := fleet.folder / "drop-wakes").touch()
            await asyncio.sleep(fault.seconds)
            flag.unlink()
        case "fill" if fleet.database:
            fleet.database.fill_disk()
            await asyncio.sleep(fault.seconds)
            await fleet.database.restart()
        case "fill":
            await _fill_sqlite_disk(fault, fleet)


async def _fill_sqlite_disk(fault, fleet):
    """The limit is near the start of the write-ahead log, which is reused, so commits are cut off part-way."""
    lives = [member.life.process for member in fleet.members.values()]
    for size in (100_000, None):
        for process in lives:
            if process.returncode is None:
                limit_files(process.pid, size)
        if size:
            await asyncio.sleep(fault.seconds)
