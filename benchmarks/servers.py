"""Starts and stops the servers that are measured: ours, and the peers in an environment of their own."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.redises import free_ports
from tests.tools import python_with

HERE = Path(__file__).parent
PEERS = ("a2a-sdk[http-server,sqlite]==1.4.1", "fastmcp[tasks]==4.2.8", "dbos==3.9.0", "uvloop", "httptools")

# For both sides. a2a-sdk's tracing costs much of a request even with no exporter, and nothing here may call home.
QUIET = {"OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false", "FASTMCP_CHECK_FOR_UPDATES": "off"}


def peers_python():
    return python_with("peers", *PEERS)


class Server:
    """A process that listens on `port`. It runs in `folder`, and logs there."""

    def __init__(self, folder, command, **variables):
        [self.port] = free_ports(1)
        self.url = f"http://127.0.0.1:{self.port}"
        self._folder, self._command = folder, [str(word).format(port=self.port) for word in command]
        paths = [str(it) for it in (variables.pop("PYTHONPATH", ""), os.environ.get("PYTHONPATH")) if it]
        self._environment = os.environ | QUIET | variables | {"PYTHONPATH": os.pathsep.join(paths)}

    @classmethod
    def ours(cls, folder, *options, **variables):
        serve = [sys.executable, "-m", "durabridge", "serve", HERE / "app.py", "--port", "{port}"]
        return cls(folder, [*serve, *options], **variables)

    @classmethod
    def peer(cls, folder, script, store, **variables):
        return cls(folder, [peers_python(), HERE / "peers" / f"{script}.py", "{port}", store], **variables)

    def cpu_seconds(self):
        """Of all its threads, in the kernel too. This is from Linux's /proc."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    async def __aenter__(self):
        log = Path(self._folder, f"{self.port}.log")
        with log.open("a") as file:
            self.process = subprocess.Popen(
                self._command, cwd=self._folder, env=self._environment, stdout=file, stderr=file
            )
        while self.process.poll() is None:
            with suppress(OSError):
                reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
                writer.write(b"GET / HTTP/1.0\r\n\r\n")
                await reader.read()
                writer.close()
                return self
            await asyncio.sleep(0.1)
        raise RuntimeError(log.read_text())

    async def __aexit__(self, *error):
        self.process.kill()
        self.process.wait()

    async def restart(self):
        await self.__aexit__()
        await self.__aenter__()
