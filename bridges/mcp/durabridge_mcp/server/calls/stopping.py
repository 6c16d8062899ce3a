"""When a client cancels a plain call before it could know the task's id, the task is cancelled too.

Nobody else could cancel that task, and it would go on to act. A call with an idempotency key is different, because
its client means to come back, and so is a call of a helper tool. A server that stops, or a token that expires, ends
the call and leaves the task alone.

Clients cancel in one of two ways:

- On the connection that carries the call: by closing the request (2026-07-28 over HTTP), or with a notification on
  stdio or in a session that the SDK keeps. The SDK then cancels our handler, and `cancel_if_stopped` takes over.
- With a notification in one of our own sessions, which may reach any replica. For that, the call's task is admitted
  to a conversation that is named after the session and the request's id, where a `CancelNotification` finds it.
  A turn of a conversation has that name as its `turn_id` instead, and is found among the caller's unfinished tasks.
"""

import asyncio
import hashlib
import json
import secrets
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Final

import anyio
from mcp import MCPError
from starlette.background import BackgroundTask
from starlette.responses import Response
from starlette.types import Scope

from durabridge.contract import (
    LISTED_STATES,
    Admission,
    NotFound,
    Query,
    RequestError,
    State,
    Status,
    TaskSpec,
    WrongState,
)
from durabridge.gateway import Gateway, TaskView
from durabridge.logs import logger
from durabridge.server import identity_of, is_guarded
from durabridge_mcp.server.call import Call
from durabridge_mcp.server.calls.wait_limits import WaitLimits
from durabridge_mcp.server.http import sessions

CANCEL_SECONDS: Final = 10
LOOK_AGAIN_SECONDS: Final = 0.25
PAGE: Final = 100
MOST_PAGES: Final = 20
_UNFINISHED: Final = LISTED_STATES - {state for state in State if state.is_terminal}


@asynccontextmanager
async def cancel_if_stopped(call: Call, finding: Awaitable[TaskView]) -> AsyncIterator[TaskView]:
    """`finding` admits or resumes the call's task. It runs to its end, since a stop may come halfway through it."""
    found = asyncio.ensure_future(finding)
    try:
        yield await asyncio.shield(found)
    except asyncio.CancelledError:
        with anyio.move_on_after(CANCEL_SECONDS, shield=True):
            if await _was_stopped(call):
                with suppress(MCPError):  # a wrong requestState, which names no task
                    await _cancel(call, found)
        raise


async def marked(call: Call, spec: TaskSpec, admission: Admission) -> Admission:
    """Names the admission after the call, so that a `CancelNotification` can find its task."""
    scope, id = call.scope, call.request.request_id
    if call.is_modern or id is None or not (scope and is_guarded(scope) and sessions.session_of(scope)):
        return admission
    name = _name_of_call(scope, id)
    if spec.conversational:
        return replace(admission, turn_id=f"{name}.{secrets.token_hex(16)}")  # which must also be unguessable
    # If a client breaks the protocol by using an id again, the earlier call must not become this one's history.
    earlier = await call.gateway.list(call.identity, Query(conversation_id=name, limit=1))
    return admission if earlier.items else replace(admission, conversation_id=name)


class CancelNotification:
    """A `notifications/cancelled` in one of our sessions. It can cancel only its sender's own tasks."""

    def __init__(self, gateway: Gateway, scope: Scope, request_id: int | str, wait_limits: WaitLimits) -> None:
        self._gateway = gateway
        self._identity = identity_of(scope)
        self._name = _name_of_call(scope, request_id)
        self._wait_limits = wait_limits
        self._shows_forms = "form" in sessions.session_modes(scope)
        self._sent_at = time.time()

    async def take(self) -> Response:
        """The cancel is stored before the 202, if the task is there yet."""
        is_settled = await self._settle()
        return Response(status_code=202, background=None if is_settled else BackgroundTask(self._look_again))

    async def _look_again(self) -> None:
        """Keeps looking for a while, because the notification may have arrived before its call."""
        give_up_at = time.monotonic() + self._gateway.settings.cancel_wait_seconds
        with suppress(RequestError), self._gateway.open_stream(self._identity):
            while time.monotonic() < give_up_at:
                await asyncio.sleep(LOOK_AGAIN_SECONDS)
                if await self._settle():
                    return

    async def _settle(self) -> bool:
        """Cancels the call's task, unless the call has returned. Returns whether the task was found."""
        page = await self._gateway.list(self._identity, Query(conversation_id=self._name, limit=1))
        views = page.items or await self._turns()
        for view in views:
            with suppress(WrongState, NotFound):
                if not (view.status.state.is_terminal or await self._call_has_returned(view)):
                    await self._gateway.cancel(self._identity, view.key)
        return bool(views)

    async def _turns(self) -> list[TaskView]:
        """The call's task, if it is a turn of a conversation. Tasks older than the longest call are skipped."""
        if not any(spec.conversational for spec in self._gateway.catalogue(self._identity)):
            return []
        since = self._sent_at - self._wait_limits.longest
        query = Query(_UNFINISHED, limit=PAGE, updated_since=max(since, 0))
        for _ in range(MOST_PAGES):
            page = await self._gateway.list(self._identity, query)
            found = [it for it in page.items if it.turn_id.startswith(self._name)]
            if found or page.next is None:
                return found[:1]
            query = replace(query, before=page.next)
        return []

    async def _call_has_returned(self, view: TaskView) -> bool:
        """Some clients cancel requests that were answered long ago, and the answer had the task's id in it.

        Only the replica that served the call saw it return, but the task's statuses show when it must have.
        """
        deadline = view.created_at + self._wait_limits.during(Status(State.QUEUED))
        after = None
        while events := await self._gateway.events(self._identity, view.key, after):
            for event in events:
                if event.at > deadline:
                    return True
                if isinstance(event.body, Status):
                    if event.body.questions and not self._shows_forms:
                        return True
                    deadline = view.created_at + self._wait_limits.during(event.body)
            after = events[-1].id
            if after >= view.revision:
                break
        return self._sent_at > deadline


def _name_of_call(scope: Scope, request_id: int | str) -> str:
    """A conversation belongs to its first user, so the name differs by owner."""
    identity = identity_of(scope)
    named = json.dumps([identity.tenant_id, identity.actor_id, sessions.session_of(scope), str(request_id)])
    return f"mcp-{hashlib.sha256(named.encode()).hexdigest()[:32]}"


async def _was_stopped(call: Call) -> bool:
    # The SDK cancels a handler for a notification as it does for its own shutdown, and only this tells them apart.
    if call.request.session._request_outbound.cancel_requested.is_set():
        return True
    http = call.request.request
    # Before 2026 a lost connection was no cancel. During a shutdown, it may be the proxy that gives up on us.
    return call.is_modern and http is not None and not call.gateway.closed.is_set() and await http.is_disconnected()


async def _cancel(call: Call, found: Awaitable[TaskView]) -> None:
    try:
        await call.gateway.cancel(call.identity, (await found).key)
    except RequestError as error:  # most say that there is no task, or that it has ended
        if error.retry_seconds:
            logger.warning("A client stopped its call, and its task may be going on. %s", error)
