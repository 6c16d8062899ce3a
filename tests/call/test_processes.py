"""The command and its server as real processes, with real signals."""

import asyncio
import re
import signal
from subprocess import PIPE

from tests.processes import ROOT
from tests.support import PATIENCE, eventually

APP = ROOT / "tests" / "call" / "app.py"


async def until(stream, text):
    return (await asyncio.wait_for(stream.readuntil(text.encode()), PATIENCE)).decode()


async def test_a_killed_server_and_ctrl_c(processes, stack, call):
    """A2A in mid-stream, and MCP, which is then interrupted at a question."""
    server = await processes.serve(APP, DURABRIDGE_LEASE_SECONDS="1")
    words = ("call", f"{server.url}/mcp", "speak", "-a", '{"ask": true}')
    polling = await asyncio.create_subprocess_exec(*processes.command, *words, stdin=PIPE, stderr=PIPE)
    stack.push_async_callback(polling.wait)
    stack.callback(lambda: polling.returncode is None and polling.kill())
    streaming = asyncio.create_task(call(server.url, "speak"))
    await eventually(lambda: "Speaking" in call.said())
    key = re.search(r"Task (\w+)", await until(polling.stderr, "Speaking"))[1]

    await processes.restart(server, APP, RELEASED="1")
    done = await streaming
    assert (done.code, done.out) == (0, "Said: second try")
    assert re.search(r"The server is away.*\nReconnected\.", done.err)

    assert "Reconnected." in await until(polling.stderr, "Anything else?\n> ")
    polling.send_signal(signal.SIGINT)
    assert await asyncio.wait_for(polling.wait(), PATIENCE) == 130
    assert (await polling.stderr.read()).decode().endswith(f"--attach {key} --cancel\n")

    # Only a screen gets the text of a task that has not ended.
    assert (await call(server.url, "--attach", key, screen=True)).out == "Said: second try\n"
    assert (await call(server.url, "--attach", key)).out == ""
    assert (await call(server.url, "--attach", key, typed="!\n")).out == "Said: second try!"
