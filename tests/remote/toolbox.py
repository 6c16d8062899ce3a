"""The MCP SDK's stock server, which has no tasks and deduplicates nothing. Run as a program, it serves stdio."""

import asyncio
import json
import sys
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import InputRequiredResult, ToolAnnotations
from pydantic import BaseModel
from starlette.responses import JSONResponse


class Table(BaseModel):
    guests: int


def toolbox(note, gate):
    server = MCPServer("toolbox")

    @server.tool(title="Count", annotations=ToolAnnotations(read_only_hint=True))
    def count(word: str) -> int:
        """Count its letters."""
        note(word)
        if word == "bad":
            raise ToolError("Not that word.")
        return len(word)

    @server.tool(name="draw.picture")
    def draw() -> Image:
        return Image(data=b"PNG", format="png")

    @server.tool(structured_output=False)
    async def slow(ctx: Context) -> str:
        note("slow")
        await ctx.report_progress(1, 2, "Halfway")
        try:
            await gate()
        except asyncio.CancelledError:
            note("stopped")
            raise
        return "done"

    @server.tool(structured_output=False)
    async def reserve(ctx: Context) -> str:
        """Asks the same thing twice on its connection, as tools did before 2026."""
        note("reserve")
        answers = [await ctx.elicit("Which table?", Table) for _ in range(2)]
        return " ".join(str(it.data.guests) if it.action == "accept" else it.action for it in answers)

    @server.tool(structured_output=False)
    async def rounds(ctx: Context) -> str | InputRequiredResult:
        answers = json.loads(ctx.request_state or "[]")
        if response := (ctx.input_responses or {}).get("table"):
            answers.append(str(response.content["guests"]) if response.action == "accept" else response.action)
        else:
            note("rounds")
        if len(answers) == 2:
            return " ".join(answers)
        form = {"message": "Which table?", "requestedSchema": Table.model_json_schema()}
        requests = {"table": {"method": "elicitation/create", "params": form}}
        return InputRequiredResult.model_validate({"inputRequests": requests, "requestState": json.dumps(answers)})

    return server


class Network:
    """In front of a server. With `is_old` it hides the protocol of 2026, and `faults` are statuses to reply with."""

    def __init__(self, app, is_old=False):
        self.app, self.is_old, self.faults, self.requests = app, is_old, [], []

    async def __call__(self, scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if self.is_old and headers.get(b"mcp-method") == b"server/discover":
            return await JSONResponse({}, 400)(scope, receive, send)
        if headers and self.faults:
            return await JSONResponse({}, self.faults.pop(0))(scope, receive, send)

        async def listen():
            message = await receive()
            if body := message.get("body"):
                self.requests.append((json.loads(body).get("method"), headers.get(b"mcp-session-id")))
            return message

        return await self.app(scope, listen, send)

    def count(self, method):
        return sum(name == method for name, _ in self.requests)


if __name__ == "__main__":

    def note(text):
        with Path(sys.argv[1]).open("a") as file:
            print(text, file=file)

    toolbox(note, asyncio.Event().wait).run()
