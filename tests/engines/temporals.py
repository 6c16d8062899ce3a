"""A real Temporal server, on loopback, with its data in memory."""

import asyncio
import os
import subprocess
from contextlib import contextmanager, suppress

from temporalio.client import Client

from tests import tools
from tests.redises import free_ports
from tests.support import PATIENCE

QUICK = {
    "history.timerProcessorMaxTimeShift": '"10ms"',  # timers are otherwise up to a second late
    "frontend.enableServerVersionCheck": "false",  # it would call Temporal's own site
}


@contextmanager
def temporal_server(folder):
    """Yields its address. Every port is on 127.0.0.1, and it reads no configuration of the user's."""
    program = tools.from_conda_forge("temporal", "temporalio-cli") / "temporal"
    [port] = free_ports(1)
    command = [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    command += [word for it in QUICK.items() for word in ("--dynamic-config-value", "=".join(it))]
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with (folder / "temporal.log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=env, cwd=folder)
    try:
        asyncio.run(_until_ready(f"127.0.0.1:{port}", process, folder / "temporal.log"))
        yield f"127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


async def _until_ready(address, process, log):
    async with asyncio.timeout(PATIENCE):
        while True:
            assert process.poll() is None, log.read_text()
            with suppress(Exception):
                return await (await Client.connect(address)).count_workflows()
            await asyncio.sleep(0.05)
