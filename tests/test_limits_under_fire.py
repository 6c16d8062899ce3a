"""Three real workers, which are killed in the middle of their calls, as the server that they call sees them."""

import asyncio
import os
import signal
import time
from contextlib import suppress

import pytest

from durabridge import App
from tests.processes import APPS

MINUTE = float(os.environ.get("LIMIT_TEST_MINUTE", 2))
PER_MINUTE, AT_ONCE, TASKS, KILLS = 15, 3, 18, 3
CALL_SECONDS = 0.1


class Provider:
    def __init__(self):
        self.arrivals, self.inside, self.most_inside = [], 0, 0
        self.callers = asyncio.Queue()

    async def answer(self, reader, writer):
        with suppress(ConnectionError):
            if line := await reader.readline():
                self.arrivals.append(time.monotonic())
                self.callers.put_nowait(int(line))
                self.inside += 1
                self.most_inside = max(self.most_inside, self.inside)
                try:
                    with suppress(TimeoutError):  # or sooner, if its caller dies
                        await asyncio.wait_for(reader.read(), CALL_SECONDS)
                finally:
                    self.inside -= 1
                writer.write(b"done\n")
        writer.close()

    @property
    def most_in_a_minute(self):
        return max(sum(first <= it < first + MINUTE for it in self.arrivals) for first in self.arrivals)


async def under_fire(processes, launch, store_url, *, is_limited, kills):
    provider, app = Provider(), App("test", store=store_url)

    @app.task
    async def work() -> int: ...

    caller = await launch(app, worker=False)
    async with await asyncio.start_server(provider.answer, "127.0.0.1", 0) as server:
        numbers = {"MINUTE": MINUTE, "PER_MINUTE": PER_MINUTE, "AT_ONCE": AT_ONCE}
        env = {name: str(it) for name, it in numbers.items()} | {
            "PORT": str(server.sockets[0].getsockname()[1]),
            "IS_LIMITED": "yes" * is_limited,
            "DURABRIDGE_STORE": store_url,
            "DURABRIDGE_LEASE_SECONDS": "2",
            "DURABRIDGE_CONCURRENCY": "6",
        }
        workers = await asyncio.gather(*(processes.worker(APPS / "limited.py", **env) for _ in range(3)))
        by_pid = {it.process.pid: it for it in workers}
        keys = [await caller.start("work") for _ in range(TASKS)]
        async with asyncio.timeout(120 + 10 * MINUTE):
            while kills:
                victim = by_pid.pop(await provider.callers.get(), None)
                if victim:
                    await victim.signal(signal.SIGKILL)
                    worker = await processes.spawn("worker", APPS / "limited.py", **env)
                    by_pid[worker.process.pid] = worker
                    provider.callers, kills = asyncio.Queue(), kills - 1
            views = [await caller.gateway.wait(caller.identity, key, lambda _: False) for key in keys]
    assert [view.content.reply.data for view in views] == [6] * TASKS
    return provider


async def test_workers_that_are_killed_never_exceed_a_limit(processes, launch, store_url):
    provider = await under_fire(processes, launch, store_url, is_limited=True, kills=KILLS)
    assert len(provider.arrivals) > 3 * TASKS  # so some were cut off
    assert provider.most_inside <= AT_ONCE
    assert provider.most_in_a_minute <= PER_MINUTE


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
async def test_the_provider_notices_workers_that_have_no_limit(processes, launch, store_url):
    provider = await under_fire(processes, launch, store_url, is_limited=False, kills=0)
    assert provider.most_inside > AT_ONCE
    assert provider.most_in_a_minute > PER_MINUTE
