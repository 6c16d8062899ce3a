"""How erasing and migrating grow with the number of tasks: `python -m benchmarks.erase [STORE ...]`, on Linux."""

import asyncio
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.app import ANN
from benchmarks.scale import fill
from tests.postgreses import Postgreses, fresh_schema
from tests.redises import Redises

# A child's peak memory, as its parent is told it, is at least the parent's own.
MEASURED = """
import atexit, re, time
from durabridge.cli import main
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
atexit.register(lambda: print(f"{time.process_time():.1f} s of CPU, {peak():.0f} MB"))
main()
"""


def report(title, *arguments):
    began = time.perf_counter()
    output = subprocess.run([sys.executable, "-c", MEASURED, *arguments], stdout=subprocess.PIPE, check=True, text=True)
    print(f"{title}: {time.perf_counter() - began:.1f} s, {output.stdout.splitlines()[-1]}", flush=True)


def new_store(kind, stack, folder):
    if kind == "redis":
        return stack.enter_context(Redises(folder)).server().url
    if kind == "postgres":
        return fresh_schema(stack.enter_context(Postgreses()).server().url)
    return f"sqlite:///{folder}/tasks.db"


if __name__ == "__main__":
    for kind in sys.argv[1:] or ("sqlite", "redis", "postgres"):
        for count in (10_000, 100_000):
            with ExitStack() as stack:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                url = new_store(kind, stack, folder)
                asyncio.run(fill(url, count))
                if kind == "sqlite":
                    report(f"{kind}, migrate {count:,}", "migrate", url, f"sqlite:///{folder}/copy.db")
                report(f"{kind}, erase {count:,}", "tasks", "erase", "--tenant", ANN.tenant_id, "--yes", "--store", url)
