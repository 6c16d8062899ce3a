"""The processes under test. Each is started again whenever it ends, as a service manager would."""

import asyncio
import signal
from contextlib import suppress
from functools import partial

from tests.processes import ROOT
from tests.support import PATIENCE

APP = ROOT / "tests" / "chaos" / "app.py"
# Only the courier and the first server deliver webhooks. That takes the A2A SDK, which doubles the cost of a start.
COMMANDS = {
    "server 1": ("serve", APP, "--port", 0),
    "server 2": ("serve", APP, "--port", 0, "--no-worker"),
    "courier": ("worker", APP),
    "worker 1": ("worker", f"{APP}:without_webhooks"),
    "worker 2": ("worker", f"{APP}:without_webhooks"),
    "worker 3": ("worker", f"{APP}:without_webhooks"),
}
LEASE_SECONDS = 1
SETTINGS = {
    "DURABRIDGE_LEASE_SECONDS": str(LEASE_SECONDS),
    "DURABRIDGE_SHUTDOWN_SECONDS": "0.2",
    "DURABRIDGE_DELIVERY_SECONDS": "1.5",
    "DURABRIDGE_CANCEL_WAIT_SECONDS": "0.5",
    "DURABRIDGE_A2A_WEBHOOK_NETWORKS": "127.0.0.1/32",
}


class Member:
    """A server or a worker, through all of its lives."""

    def __init__(self, name, spawn, log):
        self.name, self._spawn, self._log = name, spawn, log
        self.life = None
        self.up = asyncio.Event()

    async def keep_running(self):
        while True:
            self.life = await self._spawn(*COMMANDS[self.name])
            try:
                await self.life.ready()
            except AssertionError as error:
                if "Cannot open the store" not in str(error):
                    raise
                self._log.note("refused start")
                await self.life.exit_code()
                continue
            self.up.set()
            code = await self.life.process.wait()
            if self.up.is_set() or code not in (0, -signal.SIGKILL):
                self._log.note("surprise", what=f"{self.name} exited with {code}: see {self.life.log.name}")
            self.up.clear()

    def send_signal(self, number):
        with suppress(ProcessLookupError):
            self.life.process.send_signal(number)

    async def restart(self, number=signal.SIGKILL):
        self.up.clear()
        self.send_signal(number)
        await asyncio.wait_for(self.up.wait(), 4 * PATIENCE)


class Fleet:
    """Without a `database`, the store is SQLite."""

    def __init__(self, processes, database, env, log):
        self.folder = processes.folder
        self.database = database
        env = SETTINGS | env | {"DURABRIDGE_STORE": database.url if database else "sqlite:///tasks.db"}
        spawn = partial(processes.spawn, **env)
        self.members = {name: Member(name, spawn, log) for name in COMMANDS}

    def __getitem__(self, name):
        return self.database if name == "database" else self.members[name]

    async def up(self):
        for member in self.members.values():
            await member.up.wait()

    def ports(self):
        servers = (it for name, it in self.members.items() if name.startswith("server") and it.up.is_set())
        return [int(server.life.url.rpartition(":")[2]) for server in servers]

    def tracebacks(self):
        """The logs that have one. No fault excuses it: the app's own errors are all planned."""
        return [log.name for log in sorted(self.folder.glob("stderr-*.log")) if b"Traceback" in log.read_bytes()]
