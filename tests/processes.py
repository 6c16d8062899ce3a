"""Real `durabridge` processes."""

import asyncio
import itertools
import os
import re
import signal
import sys
from pathlib import Path

from tests.support import PATIENCE

ROOT = Path(__file__).parents[1]
APPS = ROOT / "tests" / "apps"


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
    def __init__(self, folder):
        self.folder = folder
        self.command = [sys.executable, "-m", "durabridge"]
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
            process = await asyncio.create_subprocess_exec(
                *self.command,
                *map(str, arguments),
                cwd=self.folder,
                env=os.environ | env,
                stdout=asyncio.subprocess.PIPE,
                stderr=stderr,
                process_group=0,  # so that a test can end a process together with its children
            )
        self._started.append(Process(process, log))
        return self._started[-1]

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
