"""The conformance suite against other servers: `python -m benchmarks.conformance [NAME ...]`."""

import asyncio
import logging
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from rich.console import Console

from benchmarks.servers import HERE, Server
from durabridge_conformance import reports, runner
from durabridge_conformance.target import Target
from tests import tools
from tests.postgreses import Postgreses
from tests.redises import Redises, free_ports

JS_PACKAGES = ("@a2a-js/sdk@1.3.0", "express@5", "kysely@0.28", "pg@8", "@grpc/grpc-js@1", "@bufbuild/protobuf@2")


def adk(folder, stack):
    return Server(folder, [sys.executable, HERE / "peers" / "adk_server.py", "{port}"])


def a2a_js(folder, stack):
    """The script runs where Node finds the packages."""
    packages = tools.node_with("a2a-js-peer", "--ignore-scripts", *JS_PACKAGES)
    script = shutil.copy(HERE / "peers" / "a2a_js.mjs", packages)
    database = stack.enter_context(Postgreses()).server()
    return Server(folder, [tools.node(), script, "{port}", *free_ports(1), database.url])


def fastmcp_on_redis(folder, stack):
    return Server.peer(folder, "fastmcp_server", stack.enter_context(Redises(folder)).server().url)


# The protocol, what makes the server, and its timeouts before and after the restart, which allow for a busy machine.
PEERS = {
    "a2a-sdk-memory": ("a2a", lambda folder, _: Server.peer(folder, "a2a_stock", "memory"), 30, 60),
    "a2a-sdk-sqlite": ("a2a", lambda folder, _: Server.peer(folder, "a2a_stock", "sqlite"), 30, 60),
    "adk": ("a2a", adk, 150, 120),
    "a2a-js": ("a2a", a2a_js, 30, 60),
    "fastmcp-memory": ("mcp", lambda folder, _: Server.peer(folder, "fastmcp_server", "memory://"), 30, 60),
    "fastmcp-redis": ("mcp", fastmcp_on_redis, 30, 400),  # it takes over a dead worker's task after five minutes
}


async def check(name):
    protocol, make_server, timeout, restart_timeout = PEERS[name]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        async with await asyncio.to_thread(make_server, Path(folder), stack) as server:
            target = Target(
                {protocol: [server.url]},
                "ann-token",
                "bob-token",
                restart=server.restart,
                timeout=timeout,
                restart_timeout=restart_timeout,
                receiver="127.0.0.1:0",
            )
            began = time.monotonic()
            results = await runner.run(target, runner.select([f"{protocol}.*"]))
    console = Console(highlight=False)
    console.rule(name)
    reports.print_summary(console, results, time.monotonic() - began)


async def main(names):
    if unknown := set(names) - PEERS.keys():
        sys.exit(f"No peer is named {min(unknown)}. They are: {', '.join(PEERS)}.")
    logging.disable()
    await asyncio.gather(*map(check, names or PEERS))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
