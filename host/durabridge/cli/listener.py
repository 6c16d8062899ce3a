"""The port of a `serve` or `worker` process."""

import asyncio
import errno
import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Final

from durabridge.contract import SetupError

BACKLOG: Final = 2048
ACCEPTS_EACH_TURN: Final = 16
UNSENT_BYTES: Final = 64 * 1024


class Listener:
    """A socket that is bound first, so that a port in use is noticed before any file is made.

    It listens only once the app is ready. Until then connections are refused, so a proxy tries another replica. If they
    were queued, they would time out.
    """

    def __init__(self, host: str, port: int, option: str) -> None:
        self._host, self._port, self._option = host, port, option
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        # Without `proto`, asyncio leaves Nagle's delay on.
        self.socket = socket.socket(family, proto=socket.IPPROTO_TCP)
        with self._explained():
            if os.name == "posix":  # on Windows this would share the port with a live server
                self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if hasattr(socket, "TCP_NOTSENT_LOWAT"):
                # Otherwise the kernel buffers megabytes of a reply, and a slow reader looks like one that has stopped.
                with suppress(OSError):
                    self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, UNSENT_BYTES)
            self.socket.bind((host, port))
        self.origin = f"http://{f'[{host}]' if ':' in host else host}:{self.socket.getsockname()[1]}"

    def open(self) -> None:
        with self._explained():
            self.socket.listen(BACKLOG)

    def descriptors(self) -> list[socket.socket]:
        """Several copies of the socket, because uvloop accepts only one connection from each in a turn of the loop."""
        return [self.socket, *(self.socket.dup() for _ in range(ACCEPTS_EACH_TURN - 1))]

    def close_after(self, servers: Iterable[asyncio.Server]) -> list[socket.socket]:
        """Stops listening. Returns the connections that the kernel has already accepted, which closing would reset."""
        late = []
        with self.socket.dup() as still_open, suppress(OSError):
            still_open.setblocking(False)
            for server in servers:
                server.close()
            self.socket.close()
            while True:
                late.append(still_open.accept()[0])
        return late

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.socket.close()
            if error.errno == errno.EADDRINUSE:
                problem = f"Port {self._port} is already in use on {self._host}. Choose another with {self._option}."
                raise SetupError(problem) from error
            raise SetupError(f"Cannot listen on {self._host}, port {self._port}: {error.strerror}.") from error
