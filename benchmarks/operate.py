"""The operator's commands on a large store."""

import subprocess
import sys
import time

from benchmarks.scale import fill
from tests.redises import Redises

TASKS = 100_000


def report(url, command):
    began = time.perf_counter()
    words = [sys.executable, "-m", "durabridge", *command.split(), "--store", url]
    subprocess.run(words, stdout=subprocess.DEVNULL, check=True)
    print(f"    {command}: {time.perf_counter() - began:.1f} s")


async def operate(folder, rounds):
    with Redises(folder) as redises:
        for url in (f"sqlite:///{folder}/tasks.db", redises.server().url):
            print(f"Commands on {TASKS:,} finished tasks, {url.partition(':')[0]}")
            await fill(url, TASKS)
            backup = [f"backup {folder}/copy.db"] * url.startswith("sqlite")
            for command in ("tasks list", "tasks list --name none", "doctor", *backup, "tasks prune --older-than 1s"):
                report(url, command)
