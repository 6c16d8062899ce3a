"""The conformance suite against a2a-sdk's stock server and FastMCP: `python -m benchmarks.conformance`."""

import asyncio
import logging
import tempfile
from pathlib import Path

from rich.console import Console

from benchmarks.servers import Server
from durabridge_conformance import reports, runner
from durabridge_conformance.target import Target
from tests.redises import Redises


async def check(folder, protocol, script, store, restart_timeout):
    async with Server.peer(folder, script, store) as server:
        tokens = ("ann-token", "bob-token")
        target = Target({protocol: [server.url]}, *tokens, restart=server.restart, restart_timeout=restart_timeout)
        began = asyncio.get_running_loop().time()
        results = await runner.run(target, runner.select([f"{protocol}.*"]))
    console = Console(highlight=False)
    console.rule(f"{script}, {store}")
    reports.print_summary(console, results, asyncio.get_running_loop().time() - began)


async def main():
    logging.disable()
    with tempfile.TemporaryDirectory() as folder, Redises(Path(folder)) as redises:
        await asyncio.gather(
            check(folder, "a2a", "a2a_stock", "memory", 60),
            check(folder, "a2a", "a2a_stock", "sqlite", 60),
            check(folder, "mcp", "fastmcp_server", "memory://", 60),
            # By default FastMCP takes over a dead worker's task after five minutes.
            check(folder, "mcp", "fastmcp_server", redises.server().url, 400),
        )


if __name__ == "__main__":
    asyncio.run(main())
