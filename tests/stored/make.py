"""Makes the stored fixtures: `python -m tests.stored.make`.

They stand for the stores that users have. Once a format is released, keep its fixtures, and make new ones beside them.
"""

import asyncio
import gzip
import json
import re
import tempfile
import traceback
from contextlib import asynccontextmanager, closing
from pathlib import Path
from unittest.mock import patch

import apsw
import redis

from durabridge import Admission, FilePart, State
from durabridge.contract import Subscription
from durabridge.engine import errors
from durabridge.engine.failures import capturing
from durabridge.engine.operating.inspection import inspect_task
from durabridge.stores.redis.layout import FORMAT
from durabridge.stores.sqlite import schema
from tests.redises import Redises
from tests.stored.app import World, make_app
from tests.support import ANN, Caller, FakeClock, Gate, eventually, said

HERE = Path(__file__).parent
PREFIX = "stored:"
HOOK = Subscription("news", "hook", "hooks.example", {"url": "https://hooks.example/T0P/S3CRET", "token": "hunter2"})
AT_REST = {
    "completed": State.COMPLETED,
    "failed": State.FAILED,
    "crashed": State.FAILED,
    "rejected": State.REJECTED,
    "question": State.INPUT_REQUIRED,
    "sign-in": State.INPUT_REQUIRED,
    "canceled": State.INPUT_REQUIRED,
    "canceling": State.INPUT_REQUIRED,
    "timer": State.SLEEPING,
    "signal": State.SLEEPING,
    "retry": State.SLEEPING,
    "poll": State.SLEEPING,
    "approval": State.SLEEPING,
    "blocked": State.BLOCKED,
}


def request(case, **arguments):
    """Its idempotency key and its conversation are named after the case."""
    hooks = (HOOK,) if case == "completed" else ()
    return Admission("order", {"case": case, **arguments}, said(case, case), case, case, subscriptions=hooks)


@asynccontextmanager
async def every_state(url, clock, world):
    """Yields each case's task, while one of them runs and no worker takes the others."""
    async with make_app(url, clock, world).running(bridges=False) as running:
        caller = Caller(running)
        keys = {case: (await caller.gateway.start(ANN, request(case))).key for case in AT_REST}
        for case, state in AT_REST.items():
            await caller.reaches(keys[case], state)
        await caller.cancel(keys["canceled"])
        await caller.reaches(keys["canceled"], State.CANCELED)
        await caller.supervisor.resume(keys["blocked"], by="olga")
        await caller.reaches(keys["blocked"], State.BLOCKED)

        async def all_is_still():
            [hook] = (await inspect_task(caller.store, keys["completed"])).webhooks
            return hook.failures and not caller.supervisor.runner.started

        await eventually(all_is_still)
    world.gate = Gate()
    async with make_app(url, clock, world).running(worker=False, bridges=False) as running:
        caller = Caller(running)
        await caller.cancel(keys["canceling"])
        upload = await caller.gateway.upload(ANN, FilePart.of("a.txt", "text/plain", b"uploaded"))
        keys["queued"] = (await caller.gateway.start(ANN, request("queued", file=upload))).key
        keys["running"] = (await caller.gateway.start(ANN, request("running"))).key
        run = asyncio.create_task(caller.supervisor.run(keys["running"]))
        await world.gate.reached.wait()
        await caller.streamed(keys["running"], "running: ")
        yield keys
    await run


def dump_sqlite(path):
    with closing(apsw.Connection(str(path))) as db, closing(apsw.Connection("")) as copy:
        with copy.backup("main", db, "main") as backup:
            backup.step()
        return copy.serialize("main")


def load_sqlite(data, url):
    Path(url.removeprefix("sqlite:///")).write_bytes(data)


def _client(port):
    """Latin-1 turns any bytes into text and back."""
    return redis.Redis("127.0.0.1", port, protocol=2, decode_responses=True, encoding="latin-1")


def dump_redis(port):
    """As plain values, since what DUMP and RDB files hold is refused by older servers. Wakes are only hints."""
    with _client(port) as client:
        read = {"string": client.get, "hash": client.hgetall, "zset": lambda key: client.zrange(key, 0, -1)}
        keys = sorted(key for key in client.keys(f"{PREFIX}*") if not key.endswith(":wakes"))
        return json.dumps({key.removeprefix(PREFIX): read[client.type(key)](key) for key in keys}, indent=1).encode()


def load_redis(data, url):
    address, _, prefix = url.partition("?prefix=")
    with _client(int(address.rpartition(":")[2])) as client, client.pipeline() as pipeline:
        for key, value in json.loads(data).items():
            match value:
                case str():
                    pipeline.set(f"{prefix}:{key}", value)
                case dict():
                    pipeline.hset(f"{prefix}:{key}", mapping=value)
                case list():
                    pipeline.zadd(f"{prefix}:{key}", dict.fromkeys(value, 0))
        pipeline.execute()


async def save(name, url, dump):
    async with every_state(url, FakeClock(), World(is_down=True)):
        size = (HERE / name).write_bytes(gzip.compress(dump(), mtime=0))
    print(f"{name}: {size:,} bytes")


async def main(folder):
    path = folder / "tasks.db"
    await save(f"sqlite-{schema.FORMAT}.db.gz", f"sqlite:///{path}", lambda: dump_sqlite(path))
    with Redises(folder) as redises:
        server = redises.server()
        await save(f"redis-{FORMAT}.json.gz", f"{server.url}?prefix=stored", lambda: dump_redis(server.port))


class NamelessFrame(traceback.FrameSummary):
    """Stored tracebacks should not show where their maker keeps the project."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.filename = Path(self.filename).name


def nameless_place(error, place_of=errors.place_of):
    return re.sub(r" at \S*/", " at ", place_of(error))


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(traceback, "FrameSummary", NamelessFrame),
        patch.object(errors, "place_of", nameless_place),
        patch.object(capturing, "place_of", nameless_place),
    ):
        asyncio.run(main(Path(folder)))
