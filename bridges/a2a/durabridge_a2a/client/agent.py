"""`RemoteAgent`: another A2A agent, to call from a task, to give to a model as a tool, or to serve as one."""

import math
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Final, TypeAlias, cast

from a2a import types as a2a
from pydantic import BaseModel

from durabridge import ActionFailed, App, Context, Retry, SetupError
from durabridge.contract import DataPart, FilePart, Part, TextPart
from durabridge.drivers import Description, Follower, RemoteFailed, RemoteFile, add_task, as_json
from durabridge.drivers.credentials import Headers, with_token
from durabridge_a2a.client import tools
from durabridge_a2a.client.connection import Endpoint, Verifier
from durabridge_a2a.client.driver import AgentDriver
from durabridge_a2a.client.link import Link, Outgoing
from durabridge_a2a.client.plain import exchange
from durabridge_a2a.client.results import RemoteResult, ToolResult
from durabridge_a2a.questions import APPROVAL_RESPONSE

Piece: TypeAlias = str | Mapping[str, Any] | BaseModel | RemoteFile
Saying: TypeAlias = Piece | Sequence[Piece]

RETRY: Final = Retry(attempts=10, max_delay=60)


class RemoteAgent:
    """`docs/guides/remote.md` explains each argument. Making one does no I/O, so it can stand at a module's top."""

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        headers: Headers | None = None,
        skill: str | None = None,
        verify: Verifier | None = None,
        idempotent: bool | None = None,
        retry: Retry = RETRY,
        poll_seconds: float = 10,
        send_seconds: float = 300,
    ) -> None:
        if not (0 < poll_seconds < math.inf and 0 < send_seconds < math.inf):
            raise SetupError("poll_seconds and send_seconds must be positive numbers.")
        self.url = url.strip().rstrip("/")
        self.skill = skill
        self._link = Link(Endpoint(self.url, with_token(headers, token), verify), send_seconds)
        self._driver = AgentDriver(self._link, retry, poll_seconds, idempotent)

    async def card(self) -> a2a.AgentCard:
        try:
            return await self._link.card()
        except ActionFailed as error:
            raise RemoteFailed(str(error)) from error

    async def call(
        self,
        ctx: Context,
        name: str,
        message: Saying,
        *,
        skill: str | None = None,
        conversation_id: str | None = None,
        timeout: float | None = None,
        progress: bool = False,
        stream: bool = False,
    ) -> RemoteResult:
        """Have the agent do something, durably, and return its completed task. Raises `RemoteFailed` or `Expired`."""
        arguments = {"parts": _parts(message), "skill": skill or self.skill, "conversation_id": conversation_id}
        follower = Follower(ctx, name, self._driver, timeout=timeout, progress=progress, stream=stream)
        return cast(RemoteResult, await follower.result(arguments))

    async def send(
        self,
        message: Saying | None,
        *,
        task_id: str | None = None,
        skill: str | None = None,
        conversation_id: str | None = None,
        wait: float = 300,
    ) -> RemoteResult:
        """Outside a task. With `task_id` the message answers that task's question, and None just waits for it."""
        parts = () if message is None and task_id else _parts(message)
        outgoing = Outgoing(self.url, str(uuid.uuid4()), parts, skill or self.skill, conversation_id, task_id)
        return await exchange(self._link, outgoing, wait, self._driver.poll_seconds)

    async def decide(self, task_id: str, decisions: Mapping[str, bool], *, wait: float = 300) -> RemoteResult:
        """Decide a tool result's `pending_approvals`, by id. This is for your code, and not for the model."""
        decided = {id: {"approved": approved is True} for id, approved in decisions.items()}
        return await self.send({"kind": APPROVAL_RESPONSE, "decisions": decided}, task_id=task_id, wait=wait)

    def as_tool(
        self,
        name: str = "ask_agent",
        description: str = "Ask another agent.",
        *,
        ctx: Context | None = None,
        wait: float = 300,
    ) -> Callable[..., Awaitable[ToolResult]]:
        """An async function with a name, a docstring and annotations. Given a task's `ctx`, it is durable."""
        tool = tools.durable(self, ctx, name) if ctx else tools.plain(self, wait)
        tool.__name__ = tool.__qualname__ = name
        tool.__doc__ = f"{description}\n\n{tool.__doc__}"
        return tool

    def register(self, app: App, name: str, description: str = "Ask another agent.", **options: Any) -> None:
        """Serve the agent as a task of `app`, and so as an MCP tool. `options` are those of `app.task`."""
        task = tools.task(self)
        task.__doc__ = description
        app.task(name=name, **options)(task)

    def add_to(self, app: App, /, *, name: str = "", **options: Any) -> None:
        """What `app.add` calls. With an `input`, the task's arguments go to the agent as one data part."""

        async def forward(ctx: Context, arguments: Mapping[str, Any]) -> Any:
            return await tools.forward(self, ctx, arguments, self.skill)

        if not name:
            raise SetupError('Give the agent a name: app.add(agent, name="...").')
        if "input" in options:
            add_task(app, Description(name), forward, **options)
        elif "output" in options:
            raise SetupError(f"The agent {name!r} has an output, so it needs an input too.")
        else:
            self.register(app, name, **options)


def _parts(message: Saying | None) -> tuple[Part, ...]:
    pieces = message if isinstance(message, list | tuple) else [message]
    if not pieces:
        raise ValueError("A message needs at least one part.")
    return tuple(map(to_part, pieces))


def to_part(piece: object) -> Part:
    match piece:
        case str():
            return TextPart(piece)
        case Mapping() | BaseModel():
            return DataPart(as_json(dict(piece) if isinstance(piece, Mapping) else piece))
        case RemoteFile(url=""):
            return FilePart.of(piece.name, piece.media_type, piece.data)
        case RemoteFile():
            return FilePart(piece.name, piece.media_type, url=piece.url)
    raise TypeError(f"A message is text, a dict, a model, a RemoteFile or a list of those, not {type(piece).__name__}.")
