"""Hears a server that refuses a request while its body is still being sent.

Many servers answer 413 at once, and then close the connection or stop reading. httpcore reads only after it has
written, and by then asyncio has dropped the answer with the broken connection, or the write never ends.
"""

import asyncio
import re
import ssl
from collections.abc import Iterable
from typing import Any, Final

import httpcore

LARGE_WRITE: Final = 16_384
READ_BYTES: Final = 16_384
_ERROR_STATUS: Final = re.compile(rb"HTTP/1\.\d [345]")


class ListeningNetwork(httpcore.AsyncNetworkBackend):
    def __init__(self, network: httpcore.AsyncNetworkBackend) -> None:
        self._network = network

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[httpcore.SOCKET_OPTION] | None = None,
    ) -> httpcore.AsyncNetworkStream:
        return _ListeningStream(await self._network.connect_tcp(host, port, timeout, local_address, socket_options))


class _ListeningStream(httpcore.AsyncNetworkStream):
    def __init__(self, stream: httpcore.AsyncNetworkStream) -> None:
        self._stream = stream
        self._reading: asyncio.Task[bytes] | None = None

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if len(buffer) < LARGE_WRITE:
            return await self._stream.write(buffer, timeout)
        self._reading = reading = self._reading or asyncio.create_task(self._stream.read(READ_BYTES))
        writing = asyncio.create_task(self._stream.write(buffer, timeout))
        try:
            await asyncio.wait([reading, writing], return_when=asyncio.FIRST_COMPLETED)
            if reading.done() and _ERROR_STATUS.match(reading.result()):
                raise httpcore.WriteError  # httpcore then stops writing, and reads the answer
            return await writing
        finally:
            await _stop(writing)

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        reading, self._reading = self._reading, None
        return await (reading or self._stream.read(max_bytes, timeout))

    async def aclose(self) -> None:
        try:
            if self._reading:
                await _stop(self._reading)
        finally:
            await self._stream.aclose()

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.AsyncNetworkStream:
        return _ListeningStream(await self._stream.start_tls(ssl_context, server_hostname, timeout))

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)


async def _stop(task: asyncio.Task[Any]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
