"""Sessions for clients from before 2026, over HTTP, with no state that could die with its replica.

The session id is random, and begins with the kinds of elicitation that the client has. A question goes out on the
stream of the request that waits for it, under an id that names the task. So its answer, which is a request of its
own, can be stored by any replica.
"""

import asyncio
import json
import secrets
from dataclasses import dataclass
from typing import Any, Final

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import Message, Scope, Send

from durabridge.contract import Identity, RequestError
from durabridge.gateway import Gateway
from durabridge_mcp.server.calls.forms import read_responses
from durabridge_mcp.server.http.streams import SharedStream

CHANNEL: Final = "durabridge.mcp.channel"
_MARKS: Final = {"form": "elicits", "url": "links"}


def session_of(scope: Scope) -> str:
    return Headers(scope=scope).get("mcp-session-id", "")


def declared_modes(capability: Any) -> set[str]:
    """The modes of a client's elicitation capability. An empty one means forms."""
    if not isinstance(capability, dict):
        return set()
    return _MARKS.keys() & capability.keys() or {"form"}


def session_modes(scope: Scope) -> set[str]:
    marks = session_of(scope).split("-")
    return {mode for mode, mark in _MARKS.items() if mark in marks}


def opening(greeting: dict[str, Any], send: Send) -> Send:
    """Wraps `send` so that the reply to an `initialize` carries a new session id."""
    match greeting:
        case {"params": {"capabilities": {"elicitation": capability}}}:
            marks = [_MARKS[mode] for mode in sorted(declared_modes(capability))]
        case _:
            marks = []

    async def send_with_id(message: Message) -> None:
        if message["type"] == "http.response.start" and message["status"] == 200:
            MutableHeaders(scope=message)["Mcp-Session-Id"] = "-".join([*marks, secrets.token_hex(16)])
        await send(message)

    return send_with_id


class Responses:
    """Receives clients' responses to the questions that this process, or another, has sent them."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self.awaited: dict[tuple[Identity, str], asyncio.Future[dict[str, Any]]] = {}

    async def take(self, identity: Identity, response: dict[str, Any]) -> None:
        """The answer is stored before this returns, whether or not anyone here still waits for it."""
        key, _, question_id = response["id"].partition(":")[2].partition(":")
        waiter = self.awaited.get((identity, response["id"]))
        try:
            if key and "result" in response:
                view = await self._gateway.get(identity, key, content=False)
                await self._gateway.answer(identity, key, read_responses(view, {question_id: response["result"]}))
        except RequestError as error:
            if error.retry_seconds or not waiter:  # a waiter asks again, with the reason
                raise
        if waiter and not waiter.done():
            waiter.set_result(response)


@dataclass(frozen=True, slots=True)
class QuestionChannel:
    """Puts requests to the client on one reply's event stream."""

    stream: SharedStream
    identity: Identity
    responses: Responses

    async def request(self, request: dict[str, Any], key: str, question_id: str) -> dict[str, Any]:
        """Returns the client's response if it comes to this process. Elsewhere, it is stored as the answer."""
        id = f"{secrets.token_hex(4)}:{key}:{question_id}"
        response = asyncio.Future[dict[str, Any]]()
        self.responses.awaited[self.identity, id] = response
        try:
            await self.stream.write(json.dumps({"jsonrpc": "2.0", "id": id, **request}).encode())
            return await response
        finally:
            del self.responses.awaited[self.identity, id]
