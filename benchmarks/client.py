"""A lean HTTP client, so that the client is not what is measured, and the requests that the benchmarks send."""

import asyncio
import json
import secrets

import httptools

A2A = "A2A-Version: 1.0\r\n"
MCP_META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}},
}


class Connection(asyncio.Protocol):
    @classmethod
    async def to(cls, server):
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", server.port))[1]

    def connection_made(self, transport):
        self.transport, self._parser, self._done = transport, httptools.HttpResponseParser(self), None

    def data_received(self, data):
        self._parser.feed_data(data)

    def connection_lost(self, error):
        if self._done and not self._done.done():
            self._done.set_exception(error or ConnectionResetError())

    def on_body(self, chunk):
        self.received += chunk

    def on_message_complete(self):
        self._done.set_result(self.received)

    def close(self):
        if self._done:
            self._done.cancel()
        self.transport.close()

    def post(self, path, headers, method, params):
        """Gives a future of the whole body. `received` has what has come so far."""
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        self.received, self._done = bytearray(), asyncio.get_running_loop().create_future()
        self.transport.write(
            f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer ann-token\r\n{headers}"
            f"Accept: application/json, text/event-stream\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        return self._done

    def a2a(self, method, **params):
        return self.post("/a2a", A2A, method, params)

    async def mcp(self, method, name, /, **params):
        headers = f"MCP-Protocol-Version: 2026-07-28\r\nMcp-Method: {method}\r\nMcp-Name: {name}\r\n"
        body = await self.post("/mcp", headers, method, params | {"_meta": MCP_META})
        return (json.loads(body) if body.startswith(b"{") else events_in(body)[-1])["result"]


def message(skill, **arguments):
    parts = [{"data": arguments}]
    return {"messageId": secrets.token_hex(16), "role": "ROLE_USER", "parts": parts, "metadata": {"skillId": skill}}


def events_in(body):
    return [json.loads(line[5:]) for line in body.splitlines() if line.startswith(b"data:")]


# Each of these checks its answer, so that no error is counted as speed.


async def send_echo(connection):
    task = json.loads(await connection.a2a("SendMessage", message=message("conformance_echo", text="hi")))["result"][
        "task"
    ]
    assert (task["status"]["state"], task["artifacts"][0]["parts"]) == ("TASK_STATE_COMPLETED", [{"text": "hi"}])
    return task["id"]


async def get_task(connection, id):
    assert json.loads(await connection.a2a("GetTask", id=id))["result"]["artifacts"]


async def stream_chunks(connection, count):
    events = [
        it["result"]
        for it in events_in(await connection.a2a("SendStreamingMessage", message=message("chunks", count=count)))
    ]
    artifacts = [it for event in events for it in event.get("task", {}).get("artifacts", ())]
    artifacts += [event["artifactUpdate"]["artifact"] for event in events if "artifactUpdate" in event]
    assert "".join(part["text"] for it in artifacts for part in it["parts"]) == "token " * count


async def call_and_poll(connection):
    """The first poll is at once, and the others 20 ms apart."""
    created = await connection.mcp("tools/call", "conformance_echo", name="conformance_echo", arguments={"text": "hi"})
    while (task := await connection.mcp("tasks/get", created["taskId"], taskId=created["taskId"]))[
        "status"
    ] == "working":
        await asyncio.sleep(0.02)
    assert task["result"]["content"][0]["text"] == "hi"
