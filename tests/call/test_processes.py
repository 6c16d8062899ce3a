"""The command and its server as real processes, with real signals."""

import asyncio
import os
import pty
import re
import signal
import subprocess

import pytest

from tests.processes import ROOT
from tests.support import PATIENCE, eventually

APP = ROOT / "tests" / "call" / "app.py"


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


async def open_screen(stack):
    master, slave = pty.openpty()
    stack.callback(os.close, slave)
    screen, loop = asyncio.StreamReader(), asyncio.get_running_loop()
    transport, _ = await loop.connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(screen), os.fdopen(master, "rb", 0)
    )
    stack.callback(transport.close)
    return screen, slave


async def test_a_killed_server_and_ctrl_c(processes, start, stack, call):
    """A2A on a screen and into a pipe, and MCP, which is then interrupted at a question."""
    server = await processes.serve(APP, DURABRIDGE_LEASE_SECONDS="1")
    screen, stdout = await open_screen(stack)
    live = await start(server.url, "speak", "--key", "one", stdout=stdout)
    polling = await start(f"{server.url}/mcp", "speak", "-a", '{"ask": true}')
    await until(screen, "Said: first try")
    piped = asyncio.create_task(call(server.url, "speak", "--key", "one"))
    await eventually(lambda: "Speaking" in call.said())
    key = re.search(r"Task (\w+)", await until(polling.stderr, "Speaking"))[1]

    await processes.restart(server, APP, RELEASED="1")
    await until(screen, "Said: second try")
    assert await live.wait() == 0
    done = await piped
    assert (done.code, done.out) == (0, "Said: second try")
    assert re.search(r"The server is away.*\nReconnected\.", done.err)

    assert "Reconnected." in await until(polling.stderr, "Anything else?\n> ")
    polling.send_signal(signal.SIGINT)
    assert await asyncio.wait_for(polling.wait(), PATIENCE) == 130
    assert (await polling.stderr.read()).decode().endswith(f"--attach {key} --cancel\n")
    assert (await call(server.url, "--attach", key, typed="!\n")).out == "Said: second try!"
