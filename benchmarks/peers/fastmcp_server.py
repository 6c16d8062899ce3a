"""FastMCP, with the conformance fixtures: `python fastmcp_server.py PORT memory://|redis://…`."""

import asyncio
import gc
import json
import secrets
import sys

from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.server.auth.providers.jwt import StaticTokenVerifier
from fastmcp_tasks import TasksExtension
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult

PROCESS = secrets.token_hex(4)
FORM = {"type": "object", "properties": {"value": {"type": "string"}}, "required": ["value"]}

users = {f"{name}-token": {"client_id": name, "sub": name, "scopes": []} for name in ("ann", "bob")}
mcp = FastMCP("peer", auth=StaticTokenVerifier(users))


@mcp.tool(task=True)
async def conformance_echo(text: str) -> str:
    return text


@mcp.tool(task=True)
async def conformance_count(to: int, pause: float = 0, until_restart: bool = False) -> str:
    """With no record of its steps, it cannot tell that it was restarted. So it is kept short enough to end anyway."""
    to = min(to, 40) if until_restart else to
    await asyncio.sleep(to * pause)
    return "".join(f"{number} {PROCESS}\n" for number in range(1, to + 1))


@mcp.tool(task=True)
async def conformance_wait(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return "done"


@mcp.tool(task=True)
async def conformance_ask(ctx: Context, questions: int = 1, together: bool = False) -> str | InputRequiredResult:
    words = json.loads(ctx.request_state or "[]")
    words += [response.content["value"] for response in (ctx.input_responses or {}).values()]
    if len(words) >= questions:
        return " ".join(words)
    numbers = range(len(words) + 1, (questions if together else len(words) + 1) + 1)
    forms = {f"word-{it}": ElicitRequestFormParams(message=f"Word {it}?", requested_schema=FORM) for it in numbers}
    asked = {key: ElicitRequest(params=form) for key, form in forms.items()}
    return InputRequiredResult(input_requests=asked, request_state=json.dumps(words))


@mcp.tool(task=True)
async def conformance_fail(public: bool) -> str:
    raise ToolError("The task failed, as it was asked to.") if public else RuntimeError("conformance-private-error")


if __name__ == "__main__":
    mcp.add_extension(TasksExtension(url=sys.argv[2], concurrency=100))
    gc.freeze()  # as `durabridge serve` does
    gc.set_threshold(10_000, 2, 2)
    mcp.run("http", port=int(sys.argv[1]), show_banner=False, log_level="error")
