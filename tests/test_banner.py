"""What a process says as it starts."""

import asyncio
from subprocess import PIPE

from tests.support import PATIENCE

APP = """
from durabridge import App

app = App("mine")

@app.task(hidden=True)
async def embed(ctx): ...

@app.task
async def dig(ctx): ...

@app.task
async def sell(ctx): ...
"""


async def test_a_worker_lists_only_the_tasks_that_it_runs(processes, tmp_path):
    (tmp_path / "mine.py").write_text(APP)
    words = ("worker", "mine.py", "--only", "embed,dig", "--store", "sqlite:///mine.db")
    worker = await asyncio.create_subprocess_exec(*processes.command, *words, stdout=PIPE, cwd=tmp_path)
    try:
        banner = await asyncio.wait_for(worker.stdout.readuntil(b"Store"), PATIENCE)
    finally:
        worker.kill()
        await worker.wait()
    assert b"Tasks  embed, dig\n" in banner
