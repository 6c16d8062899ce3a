"""The operator's commands and API on a large store."""

import subprocess
import sys
import time

import httpx

from benchmarks.app import ANN, make_app
from benchmarks.scale import fill
from durabridge import StaticTokens
from tests.redises import Redises

TASKS = 100_000


def report(url, command):
    began = time.perf_counter()
    words = [sys.executable, "-m", "durabridge", *command.split(), "--store", url]
    subprocess.run(words, stdout=subprocess.DEVNULL, check=True)
    print(f"    {command}: {time.perf_counter() - began:.1f} s")


async def report_api(url, key):
    """The fastest of three requests, in this process."""
    app = make_app(url)
    app.auth, app.operators, app.bridges = None, StaticTokens({"operator": ANN}), ["control"]
    options = {"base_url": "http://localhost/operator/api", "headers": {"Authorization": "Bearer operator"}}
    async with (
        app.running(worker=False),
        httpx.AsyncClient(transport=httpx.ASGITransport(app.asgi()), **options) as api,
    ):
        for path in ("/overview", "/tasks", "/tasks?name=none", f"/tasks?search={key[-8:]}", f"/tasks/{key}"):
            replies = [(await api.get(path)).raise_for_status() for _ in range(3)]
            print(f"    GET {path}: {min(it.elapsed.total_seconds() for it in replies):.3f} s")


async def operate(folder, rounds):
    with Redises(folder) as redises:
        for url in (f"sqlite:///{folder}/tasks.db", redises.server().url):
            print(f"Commands on {TASKS:,} finished tasks, {url.partition(':')[0]}")
            keys = await fill(url, TASKS)
            await report_api(url, keys[0])
            backup = [f"backup {folder}/copy.db"] * url.startswith("sqlite")
            for command in ("tasks list", "tasks list --name none", "doctor", *backup, "tasks prune --older-than 1s"):
                report(url, command)
