"""Just enough HTTP, on loopback. A full client would take more CPU than the servers that it is loading."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

BROKEN = (OSError, EOFError)  # timeouts and replies that are cut short among them


@dataclass
class Response:
    status: int
    headers: dict[str, str]
    reader: asyncio.StreamReader

    @property
    def is_stream(self):
        return self.headers.get("content-type", "").startswith("text/event-stream")

    async def json(self):
        body = b"".join([chunk async for chunk in self._chunks()])
        return json.loads(body) if "json" in self.headers.get("content-type", "") else body.decode()

    async def frames(self):
        """The id and the data of each whole server-sent event."""
        pending = b""
        async for chunk in self._chunks():
            *frames, pending = (pending + chunk).replace(b"\r\n", b"\n").split(b"\n\n")
            for frame in frames:
                if "data" in (fields := _fields(frame.decode().split("\n"))):
                    yield fields.get("id"), json.loads(fields["data"])

    async def _chunks(self):
        if self.headers.get("transfer-encoding") != "chunked":
            yield await self.reader.readexactly(int(self.headers.get("content-length", 0)))
            return
        while size := int(await self.reader.readuntil(b"\r\n"), 16):
            yield (await self.reader.readexactly(size + 2))[:-2]


@asynccontextmanager
async def request(port, method, path, body=None, headers=None):
    content = b"" if body is None else json.dumps(body).encode()
    fixed = {"Host": f"127.0.0.1:{port}", "Content-Type": "application/json", "Content-Length": len(content)}
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in (fixed | (headers or {})).items())]
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write("\r\n".join([*lines, "Connection: close", "", ""]).encode() + content)
        status_line, received = await _read_head(reader)
        yield Response(int(status_line[1]), received, reader)
    finally:
        writer.close()


@asynccontextmanager
async def listening(handle):
    """Yields the port. `handle(path, headers, body)` gives a status and a body."""

    async def attend(reader, writer):
        try:
            while True:
                request_line, headers = await _read_head(reader)
                body = json.loads(await reader.readexactly(int(headers["content-length"])))
                status, reply = handle(request_line[1], headers, body)
                content = json.dumps(reply)
                head = f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
                writer.write(f"{head}\r\n\r\n{content}".encode())
        except (*BROKEN, asyncio.CancelledError):  # Python 3.11 logs a traceback for a handler that is cancelled
            writer.close()

    server = await asyncio.start_server(attend, "127.0.0.1", 0, backlog=1024)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()


async def _read_head(reader):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")
    return first.split(), _fields(lines)


def _fields(lines):
    return {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
