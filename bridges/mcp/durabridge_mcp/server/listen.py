"""`subscriptions/listen` for task ids. It watches the store, so any replica can serve it."""

import asyncio
from contextlib import suppress
from typing import Any, Final

from durabridge.contract import InvalidInput, NotFound
from durabridge.gateway import TaskView
from durabridge_mcp import wire
from durabridge_mcp.server import results
from durabridge_mcp.server.call import Call

MAX_TASKS: Final = 100


async def listen(call: Call, ids: Any) -> dict[str, Any]:
    """Each task is sent as it is now and at each change of status. The stream ends when all have ended."""
    if ids is not None:
        call.require_extension()
        if not (isinstance(ids, list) and len(ids) <= MAX_TASKS and all(isinstance(id, str) for id in ids)):
            raise InvalidInput(f"taskIds must be a list of at most {MAX_TASKS} task ids.")
    meta = {"io.modelcontextprotocol/subscriptionId": call.request.request_id}
    with call.gateway.open_stream(call.identity):
        views = []
        for id in dict.fromkeys(ids or ()):
            with suppress(NotFound):  # the acknowledgement leaves it out
                views.append(await call.gateway.get(call.identity, id))
        agreed = {} if ids is None else {"taskIds": [view.key for view in views]}
        await call.request.session.notify(wire.ACKNOWLEDGE, wire.Acknowledgement(notifications=agreed, _meta=meta))
        if ids is None:  # There is nothing to send, but the client would only listen again if the stream ended.
            await call.gateway.closed.wait()
        followers = [asyncio.create_task(_follow(call, view, meta)) for view in views]
        try:
            await asyncio.gather(*followers)
        finally:
            for follower in followers:
                follower.cancel()
    return {"resultType": "complete", "_meta": meta}


async def _follow(call: Call, view: TaskView, meta: dict[str, Any]) -> None:
    with suppress(NotFound):
        while not call.gateway.closed.is_set():
            params = wire.TaskNotification.model_validate(await results.detail(call, view) | {"_meta": meta})
            await call.request.session.notify(wire.NOTIFY, params)
            if view.status.state.is_terminal:
                return
            view = await call.gateway.wait(call.identity, view.key, view.status.__ne__)
