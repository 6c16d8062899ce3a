"""Where a server's time goes: `python -m benchmarks.profile echo|get|chats|mcp [--peer] [--rows 30]`.

It prints the Python calls for each request or token, by package and by function. The counts hardly depend on what else
the machine is doing. They cover the event loop's thread, and include calls of built-ins and each resumption of a
coroutine. The profiler slows the server down, so times are given only as shares.
"""

import argparse
import asyncio
import pstats
import re
import signal
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import uvloop

from benchmarks import chats, client, speed
from benchmarks.servers import Server
from tests.redises import Redises

REQUESTS = 1_000
CHATS = 100

# One signal starts the profiler, and the next saves it. `sitecustomize` puts this into any server, as it is.
HOOK = """
import cProfile, os, signal, time
profile = cProfile.Profile(time.thread_time_ns, 1e-9)
def save(*_):
    profile.dump_stats("saving")
    os.rename("saving", "profile")
signal.signal(signal.SIGUSR1, lambda *_: profile.enable())
signal.signal(signal.SIGUSR2, save)
"""


async def prepared(workload, server):
    """Warms the server up. Returns the work to profile, and of how many requests or tokens it is."""
    if workload == "chats":
        await speed.each(server, [client.send_echo] * 50)
        return chats.chat_at_once(CHATS, server), CHATS * chats.TOKENS
    request = client.call_and_poll if workload == "mcp" else client.send_echo
    await speed.each(server, [request] * 50)
    requests = await speed.unread(server, REQUESTS) if workload == "get" else [request] * REQUESTS
    return speed.each(server, requests), REQUESTS


def server_for(options, folder, stack):
    hooked = {"PYTHONPATH": folder}
    if options.workload != "mcp":
        return Server.peer(folder, "a2a_stock", "memory", **hooked) if options.peer else Server.ours(folder, **hooked)
    url = stack.enter_context(Redises(folder)).server().url
    if options.peer:
        return Server.peer(folder, "fastmcp_server", url, **hooked)
    return Server.ours(folder, "--store", url, **hooked)


def report(stats, count, rows):
    print(f"{stats.total_calls / count:,.0f} calls each")
    by_package, by_function = (Counter(), Counter()), (Counter(), Counter())
    for (file, _, name), (_, calls, own_seconds, _, _) in stats.stats.items():
        path = re.sub(r".*/(site-packages|python3\.\d+|host|bridges/\w+)/", "", file)
        package = "built-ins" if file == "~" else "/".join(path.split("/")[: 1 + path.startswith("durabridge/")])
        for (counts, seconds), key in ((by_package, package), (by_function, f"{path}:{name}")):
            counts[key] += calls
            seconds[key] += own_seconds
    for counts, seconds in (by_package, by_function):
        print("\n  calls  own time")
        for key, own_seconds in seconds.most_common(rows):
            print(f"{counts[key] / count:7.1f}  {own_seconds / stats.total_tt:8.1%}  {key}")


async def main(options):
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        (folder / "sitecustomize.py").write_text(HOOK)
        async with server_for(options, folder, stack) as server:
            work, count = await prepared(options.workload, server)
            server.process.send_signal(signal.SIGUSR1)
            await work
            server.process.send_signal(signal.SIGUSR2)
            async with asyncio.timeout(30):
                while not (folder / "profile").exists():
                    await asyncio.sleep(0.1)
        stats = pstats.Stats(str(folder / "profile"))
    report(stats, count, options.rows)
    if options.save:
        stats.dump_stats(options.save)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.profile")
    parser.add_argument("workload", choices=["echo", "get", "chats", "mcp"])
    parser.add_argument("--peer", action="store_true", help="Profile a2a-sdk in memory, or FastMCP.")
    parser.add_argument("--rows", type=int, default=20)
    parser.add_argument("--save", metavar="FILE", help="For pstats.")
    uvloop.run(main(parser.parse_args()))
