"""The command and its server as real processes, with real signals."""

import asyncio
import os
import pty
import re
import signal
import subprocess

import pytest

from tests.processes import APPS
from tests.support import PATIENCE

APP = APPS / "crashing.py"


@pytest.fixture
async def start(processes, stack):
    """Like `processes.spawn`, with an input that stays open and a choice of output."""

    async def start(*words, stdout=subprocess.PIPE):
        process = await asyncio.create_subprocess_exec(
            *processes.command, "call", *words, stdin=subprocess.PIPE, stdout=stdout, stderr=subprocess.PIPE
        )
        stack.push_async_callback(process.wait)
        stack.callback(lambda: process.returncode is None and process.kill())
        return process

    return start


async def until(stream, text):
    return (await asyncio.wait_for(stream.readuntil(text.encode()), PATIENCE)).decode()


async def test_a_killed_server_and_ctrl_c(processes, start, stack):
    server = await processes.serve(APP, DURABRIDGE_LEASE_SECONDS="1")
    master, slave = pty.openpty()
    screen = asyncio.StreamReader()
    pipe = stack.enter_context(os.fdopen(master, "rb", 0))
    stack.callback(os.close, slave)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(screen), pipe
    )
    stack.callback(transport.close)
    live = await start(server.url, "speak", "--key", "one", stdout=slave)
    piped = await start(server.url, "speak", "--key", "one")
    polling = await start(f"{server.url}/mcp", "five_steps", "x")
    await until(screen, "Said: first try")
    await until(piped.stderr, "Task ")
    await until(polling.stderr, "halfway")

    server = await processes.restart(server, APP, RELEASED="1")
    asking = await start(f"{server.url}/mcp", "pay")
    await until(screen, "Said: second try")
    out, err = await piped.communicate()
    assert out == b"Said: second try"
    assert re.search(rb"The server is away.*\nReconnected\.", err)
    assert b'"x 4"' in (await polling.communicate())[0]
    assert [await it.wait() for it in (live, piped, polling)] == [0, 0, 0]

    key = re.search(r"Task (\w+)", await until(asking.stderr, "Approve?"))[1]
    asking.send_signal(signal.SIGINT)
    assert await asyncio.wait_for(asking.wait(), PATIENCE) == 130
    assert (await asking.stderr.read()).decode().endswith(f"--attach {key} --cancel\n")
    attached = await start(server.url, "--attach", key)
    assert (await attached.communicate(b"yes\n"))[0] == b"receipt"
