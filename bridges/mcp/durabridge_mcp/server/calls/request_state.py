"""The `requestState` that ties a repeated call to the task that the first one started.

It is the task's id and a signature of the tool's name and arguments. Replicas share no secret but what is in the
store, so the key is a random id of the task's that MCP never shows: its turn id if it is conversational,
and otherwise its conversation id. The gateway checks the owner.
"""

import hmac
from contextlib import suppress

from mcp import MCPError
from mcp_types import INVALID_PARAMS, CallToolRequestParams

from durabridge.contract import NotFound
from durabridge.gateway import TaskView
from durabridge.gateway.checking import by_size, to_text
from durabridge_mcp.additions import task_id_in
from durabridge_mcp.server.call import Call


async def seal(view: TaskView, params: CallToolRequestParams) -> str:
    return f"{view.key}.{await by_size(params.arguments, lambda: _sign(view, params))}"


async def unseal(call: Call, params: CallToolRequestParams) -> TaskView:
    state = params.request_state or ""
    with suppress(NotFound):
        view = await call.gateway.get(call.identity, task_id_in(state), content=False)
        if state.isascii() and hmac.compare_digest(state, await seal(view, params)):
            return view
    raise MCPError(code=INVALID_PARAMS, message="The requestState was not given for this tool and these arguments.")


def _sign(view: TaskView, params: CallToolRequestParams) -> str:
    request = to_text([view.key, params.name, params.arguments or {}], sort_keys=True)
    secret = view.turn_id or view.conversation_id
    return hmac.new(secret.encode(), request.encode(), "sha256").hexdigest()
