"""How the fixtures here were made, with release 0.1.0 installed: `python -m tests.stored.shapes.make`. Never again."""

import asyncio
import gzip
import tempfile
import traceback
from pathlib import Path
from unittest.mock import patch

from durabridge import Admission
from tests.redises import Redises
from tests.stored.make import NamelessFrame, dump_redis, dump_sqlite
from tests.stored.shapes.app import World, make_app
from tests.support import ANN, Caller, FakeClock

HERE = Path(__file__).parent


async def save(name, url, dump):
    async with make_app(url, FakeClock(), World(is_down=True)).running(bridges=False) as running:
        caller = Caller(running)
        for spec in caller.gateway.catalogue():
            arguments = {"message": "hi"} if spec.name == "executor" else {}
            view = await caller.gateway.start(ANN, Admission(spec.name, arguments))
            await caller.until(view.key, lambda status: status.state in ("input_required", "blocked"))
            await caller.parked(view.key)
        (HERE / name).write_bytes(gzip.compress(dump(), mtime=0))


async def main(folder):
    await save("sqlite-1.db.gz", f"sqlite:///{folder}/tasks.db", lambda: dump_sqlite(folder / "tasks.db"))
    with Redises(folder) as redises:
        server = redises.server()
        await save("redis-1.json.gz", f"{server.url}?prefix=stored", lambda: dump_redis(server.port))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, patch.object(traceback, "FrameSummary", NamelessFrame):
        asyncio.run(main(Path(folder)))
