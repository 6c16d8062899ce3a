"""Forks `durabridge` processes from one that has imported a framework, since that import takes seconds."""

import asyncio
import importlib
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support import eventually


class Zygote:
    def __init__(self, module):
        command = [sys.executable, "-m", __name__, module]
        root = Path(__file__).parents[2]
        self._process = subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def close(self):
        self._process.communicate()

    async def serve(self, log, *arguments, port=0, **env):
        order = {"argv": ["serve", *map(str, arguments), "--port", str(port)], "log": str(log), "env": env}
        log.write_text("")
        print(json.dumps(order), file=self._process.stdin, flush=True)
        server = Server(int(await asyncio.to_thread(self._process.stdout.readline)), log)
        await eventually(lambda: "  Store " in log.read_text() or not server.is_alive)
        assert server.is_alive, log.read_text()
        server.url = re.search(r"http://[^/\s]+", log.read_text())[0]
        return server


class Server:
    def __init__(self, pid, log):
        self.pid = pid
        self.log = log

    @property
    def is_alive(self):
        with suppress(ProcessLookupError):
            os.kill(self.pid, 0)
            return True
        return False

    async def kill(self):
        if self.is_alive:
            os.kill(self.pid, signal.SIGKILL)
        await eventually(lambda: not self.is_alive)


def _become(order):
    from durabridge.cli import main

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    log = os.open(order["log"], os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.chdir(Path(order["log"]).parent)
    os.environ.update(order["env"])
    sys.argv[1:] = order["argv"]
    main()


if __name__ == "__main__":
    for module in (sys.argv[1], "durabridge.cli", "durabridge_a2a.plugin", "durabridge_mcp.plugin"):
        importlib.import_module(module)
    importlib.import_module(f"durabridge_adapters.{sys.argv[1].rpartition('.')[2]}")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that a child that is killed leaves nothing to wait for
    for line in sys.stdin:
        if pid := os.fork():
            print(pid, flush=True)
        else:
            _become(json.loads(line))
            break
