"""Large files and replies through a real server under a memory cap: python -m benchmarks.files [--store URL]

For each phase it gives the server's peak resident memory, the bytes of files in the store at the end, and the longest
that another caller waited for a read. That is given on the clock, and as the CPU time of the server's event loop
during one wait. It needs Linux, and an empty store.
"""

import argparse
import asyncio
import hashlib
import random
import re
import resource
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import httpx

from benchmarks.servers import HERE, Server
from durabridge.stores import Selection, observe_store

MB = 1_000_000
FILE_MB = 60
UPLOADS = 20
BLOCK = random.Random(1).randbytes(MB)


def client(server, index):
    headers = {"Authorization": f"Bearer token-{index}", "A2A-Version": "1.0"}
    return httpx.AsyncClient(base_url=server.url, headers=headers, timeout=120, trust_env=False)


async def blocks(count):
    for _ in range(count):
        yield BLOCK


class Bench:
    def __init__(self, server, store, http, bystander):
        self.server, self.store, self.http, self.bystander = server, store, http, bystander
        self.proc = Path(f"/proc/{server.process.pid}")

    def megabytes(self, field):
        return int(re.search(rf"{field}:\s+(\d+)", (self.proc / "status").read_text())[1]) * 1024 // MB

    def loop_seconds(self):
        """The CPU time of the server's event loop, which other programs on the machine hardly change."""
        return int((self.proc / "schedstat").read_text().split()[0]) / 1e9

    def cap_memory(self, headroom):
        """Of its data, since threads reserve far more address space than they use."""
        cap = self.megabytes("VmData") + headroom
        resource.prlimit(self.server.process.pid, resource.RLIMIT_DATA, (cap * MB, cap * MB))
        return cap

    async def stored(self):
        total = 0
        async for batch in self.store.admin.scan(Selection()):
            for _, key in batch:
                total += sum(map(len, (await self.store.records(key, "files")).values()))
        return total

    @asynccontextmanager
    async def phase(self, name):
        waits, is_over = [], False

        async def keep_asking():
            while not is_over:
                began, busy = time.monotonic(), self.loop_seconds()
                (await self.bystander.get("/tasks?limit=1")).raise_for_status()
                waits.append((time.monotonic() - began, self.loop_seconds() - busy))
                await asyncio.sleep(0.005)

        (self.proc / "clear_refs").write_text("5")  # the peak starts again from here
        asking, began = asyncio.create_task(keep_asking()), time.monotonic()
        yield
        seconds, is_over = time.monotonic() - began, True
        await asking
        peak, stored = self.megabytes("VmHWM"), await self.stored() / MB
        wait, busy = (1000 * max(column) for column in zip(*waits, strict=True))
        print(f"{name:36}{seconds:8.1f} s{peak:8} MB{stored:8.0f} MB{wait:10.0f} ms{busy:8.0f} ms", flush=True)

    async def run(self, skill, **arguments):
        message = {"messageId": skill, "role": "ROLE_USER", "parts": [{"data": arguments}]}
        params = {"message": message | {"metadata": {"skillId": skill}}, "configuration": {"returnImmediately": True}}
        reply = await self.http.post(
            "/a2a", json={"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
        )
        key = reply.json()["result"]["task"]["id"]
        while (state := (await self.http.get(f"/tasks/{key}")).json()["state"]) != "completed":
            assert state in ("queued", "running"), state
            await asyncio.sleep(0.05)
        return key

    async def half_send(self, index):
        """Returns the open connection, once the server has taken all but what the sockets buffer."""
        _, writer = await asyncio.open_connection("127.0.0.1", self.server.port)
        head = f"Host: 127.0.0.1\r\nAuthorization: Bearer token-{index}\r\nContent-Length: {FILE_MB * MB}"
        writer.write(f"POST /tasks/files HTTP/1.1\r\n{head}\r\n\r\n".encode())
        async for block in blocks(FILE_MB // 2):
            writer.write(block)
            await writer.drain()
        return writer

    async def download(self, path):
        digest = hashlib.sha256()
        async with self.http.stream("GET", path) as response:
            async for piece in response.raise_for_status().aiter_bytes():
                digest.update(piece)
        return digest.digest()


async def measure(bench):
    async with bench.phase("Idle"):
        await asyncio.sleep(2)
    async with bench.phase(f"{UPLOADS} half-sent {FILE_MB} MB uploads"):
        connections = await asyncio.gather(*map(bench.half_send, range(2, 2 + UPLOADS)))
        await asyncio.sleep(1)
    async with bench.phase("Their clients hang up"):
        for connection in connections:
            connection.close()
        async with asyncio.timeout(60):
            while await bench.stored():
                await asyncio.sleep(0.1)
    async with bench.phase(f"A {FILE_MB} MB upload"):
        upload = (await bench.http.post("/tasks/files", content=blocks(FILE_MB))).raise_for_status().json()
    async with bench.phase("A task reads it and attaches as much"):
        key = await bench.run("shout", file=upload["id"])
    async with bench.phase("Its download"):
        digest = await bench.download(f"/tasks/{key}/artifacts/out")
    assert digest == hashlib.sha256(BLOCK.upper() * FILE_MB).digest()

    for what, key in (
        ("a 4 MB result", await bench.run("rows", count=55_000)),
        ("20,000 messages", await bench.run("talk", count=20_000)),
    ):
        async with bench.phase(f"The view of {what}"):
            await bench.download(f"/tasks/{key}/view")
        async with bench.phase(f"The events of {what}"):
            await bench.download(f"/tasks/{key}/events?follow=true")


async def main(url, headroom):
    with tempfile.TemporaryDirectory() as folder:
        url = url or f"sqlite:///{folder}/tasks.db"
        command = [sys.executable, "-m", "durabridge", "serve", HERE / "files_app.py", "--port", "{port}"]
        async with (
            Server(folder, [*command, "--store", url]) as server,
            observe_store(url) as store,
            client(server, 0) as http,
            client(server, 1) as bystander,
        ):
            bench = Bench(server, store, http, bystander)
            print(f"RLIMIT_DATA is {bench.cap_memory(headroom)} MB, which is {headroom} MB more than at the start.")
            print(f"{'':36}{'time':>10}{'resident':>11}{'stored':>11}{'longest wait':>13}{'loop CPU':>11}")
            await measure(bench)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="the default is a new SQLite file")
    parser.add_argument("--headroom", type=int, default=256, help="megabytes that the server may grow by")
    options = parser.parse_args()
    asyncio.run(main(options.store, options.headroom))
