"""Real `durabridge` processes."""

import asyncio
import itertools
import os
import re
import signal
import sys
from pathlib import Path

from tests import zygote
from tests.support import PATIENCE

ROOT = Path(__file__).parents[1]
APPS = ROOT / "tests" / "apps"
COMMAND = [sys.executable, "-m", "durabridge"]
USUAL_IMPORTS = (
    "durabridge.cli",
    "durabridge.stores.postgres.opening",
    "durabridge.stores.redis.store",
    "durabridge_a2a",
    "durabridge_control",
    "durabridge_mcp",
)


def _read_at_start(env):
    """The variables that Python or a library reads before a fork could change them."""
    return {name: value for name, value in env.items() if name.startswith(("PYTHON", "OTEL_"))}


READ_AT_START = _read_at_start(os.environ)


class Process:
    def __init__(self, process, log):
        self.process = process
        self.log = log
        self.banner = ""

    @property
    def url(self):
        return re.search(r"http://[^/]+", self.banner)[0]

    async def ready(self):
        async with asyncio.timeout(PATIENCE):
            while "  Store " not in self.banner:
                line = await self.process.stdout.readline()
                assert line, self.log.read_text()
                self.banner += line.decode()
        return self

    async def signal(self, number):
        self.process.send_signal(number)
        return await self.exit_code()

    async def exit_code(self):
        await asyncio.wait_for(self.process.communicate(), PATIENCE)
        return self.process.returncode


class Processes:
    """With `imported`, each is forked from a process that has imported those modules, which saves seconds.

    Another `command`, or a variable such as PYTHONPATH, still gets a new interpreter.
    """

    def __init__(self, folder, imported=()):
        self.folder = folder
        self.imported = imported
        self.command = list(COMMAND)
        self._started = []
        self._numbers = itertools.count()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        for it in self._started:
            if it.process.returncode is None:
                it.process.kill()
            await it.process.communicate()

    async def spawn(self, *arguments, **env):
        log = self.folder / f"stderr-{next(self._numbers)}.log"
        with log.open("w") as stderr:
            process = await self._start(list(map(str, arguments)), os.environ | env, stderr)
        self._started.append(Process(process, log))
        return self._started[-1]

    async def _start(self, arguments, env, stderr):
        """Each leads a process group, so that a test can end it together with its children."""
        place = {"cwd": self.folder, "env": env, "stderr": stderr}
        if self.imported and self.command == COMMAND and _read_at_start(env) == READ_AT_START:
            return await zygote.fork(self.imported, arguments, **place)
        return await asyncio.create_subprocess_exec(
            *self.command, *arguments, stdout=asyncio.subprocess.PIPE, process_group=0, **place
        )

    async def serve(self, *arguments, port=0, **env):
        return await (await self.spawn("serve", *arguments, "--port", port, **env)).ready()

    async def restart(self, server, *arguments, **env):
        """SIGKILL, and another on the same port."""
        await server.signal(signal.SIGKILL)
        return await self.serve(*arguments, port=server.url.rpartition(":")[2], **env)

    async def worker(self, *arguments, **env):
        return await (await self.spawn("worker", *arguments, **env)).ready()

    async def refusal(self, *arguments, **env):
        """What a command that must fail cleanly has to say."""
        process = await self.spawn(*arguments, **env)
        assert await process.exit_code() != 0
        message = process.log.read_text()
        assert "Traceback" not in message
        return message
