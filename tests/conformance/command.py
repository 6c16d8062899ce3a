"""Runs `durabridge conform` with a restart command that calls back into the test, which owns the servers."""

import asyncio
import json
import shlex
import sys

TOKENS = '[[callers]]\ntoken = "ann-token"\nactor = "ann"\n[[callers]]\ntoken = "bob-token"\nactor = "bob"\n'


async def conform(processes, *options, restart=None):
    """Returns the exit status, the output and the checks of the JSON report."""

    async def on_call(reader, writer):
        await restart()
        writer.close()

    async with await asyncio.start_server(on_call, "127.0.0.1", 0) as callback:
        code = f"import socket; socket.create_connection({callback.sockets[0].getsockname()}).recv(1)"
        command = ("--restart-cmd", shlex.join([sys.executable, "-S", "-c", code])) if restart else ()
        tokens = {"DURABRIDGE_TOKEN": "ann-token", "DURABRIDGE_OTHER_TOKEN": "bob-token"}
        run = await processes.spawn("conform", *options, *command, "--json", "report.json", **tokens)
        output = (await run.process.communicate())[0].decode() + run.log.read_text()
    report = json.loads((processes.folder / "report.json").read_text() or "{}")
    return run.process.returncode, output, report.get("checks")
