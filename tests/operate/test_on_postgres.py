"""Each command once, beside a real worker, on PostgreSQL behind a pooler."""

import signal

import pytest

from durabridge import App, State
from tests.apps.crashing import five_steps
from tests.operate.conftest import Operator
from tests.processes import APPS
from tests.support import ANN


@pytest.mark.parametrize("store_url", ["pgbouncer"], indirect=True)
async def test_every_command_takes_its_url_and_none_prints_its_password(processes, launch, store_url, tmp_path):
    url, printed = store_url.replace("@", ":hunter2@"), []

    async def run(*arguments, code=0):
        printed.append(await Operator(url)(*arguments, code=code))
        return printed[-1]

    worker = await processes.worker(APPS / "crashing.py", "--store", url)
    app = App("client", store=url, store_as="crashing")
    app.task(five_steps)
    caller = await launch(app, worker=False)
    kept, erased = [await caller.start(label=it) for it in "ab"]
    await caller.until(kept, lambda status: status.text == "halfway")

    assert "0 faults" in await run("doctor")
    assert kept in await run("tasks", "list")
    assert "halfway" in await run("tasks", "show", kept)
    assert "not blocked" in await run("tasks", "resolve", kept, "--resume", code=1)
    await run("tasks", "cancel", kept)
    await caller.reaches(kept, State.CANCELED)
    assert "canceled" in await run("tasks", "watch", kept)
    await run("tasks", "erase", erased, "--yes")
    assert erased not in await run("tasks", "list", "--tenant", ANN.tenant_id)
    assert "1 " in await run("tasks", "prune", "--older-than", "0s", "--dry-run")
    assert "pg_dump" in await run("backup", tmp_path / "backup.db", code=1)
    await caller.stop()
    assert await worker.signal(signal.SIGTERM) == 0
    await run("migrate", url, copy := f"sqlite:///{tmp_path}/copy.db")
    assert kept in await Operator(copy)("tasks", "list")
    assert "hunter2" not in "".join([*printed, worker.banner, worker.log.read_text()])
