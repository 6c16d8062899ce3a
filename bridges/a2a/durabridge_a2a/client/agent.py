"""`RemoteAgent`: another A2A agent, to call from a task, to give to a model as a tool, or to serve as one."""

import math
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Final, TypeAlias, cast

from a2a import types as a2a
from pydantic import BaseModel, Field

from durabridge import ActionFailed, App, Context, Declined, Retry, SetupError
from durabridge.contract import DataPart, FilePart, Part, TextPart
from durabridge.drivers import (
    Description,
    Refused,
    RemoteFailed,
    RemoteFile,
    add_task,
    as_json,
    attach_files,
    failing_in_public,
    stable_id,
)
from durabridge.drivers.credentials import Headers, with_token
from durabridge_a2a.client.connection import Endpoint, Verifier
from durabridge_a2a.client.driver import AgentDriver
from durabridge_a2a.client.link import AgentLink, Outgoing
from durabridge_a2a.client.plain import exchange
from durabridge_a2a.client.results import RemoteResult, ToolResult
from durabridge_a2a.questions import APPROVAL_RESPONSE

Piece: TypeAlias = str | Mapping[str, Any] | BaseModel | RemoteFile
Saying: TypeAlias = Piece | Sequence[Piece]
Text: TypeAlias = Annotated[str, Field(description="What the agent should do.")]
Data: TypeAlias = Annotated[dict[str, Any] | None, Field(description="Arguments, for a skill that takes them.")]
Skill: TypeAlias = Annotated[str | None, Field(description="A skill's id, if the agent has several.")]

RETRY: Final = Retry(attempts=10, max_delay=60)


class RemoteAgent:
    """`docs/guides/remote.md` explains each argument. The constructor does no I/O, so it is safe to call on import."""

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
        self._link = AgentLink(Endpoint(self.url, with_token(headers, token), verify), send_seconds)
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
        report = await self._driver.call(ctx, name, arguments, timeout=timeout, progress=progress, stream=stream)
        return cast(RemoteResult, report)

    async def send(
        self,
        message: Saying | None,
        *,
        task_id: str | None = None,
        skill: str | None = None,
        conversation_id: str | None = None,
        wait: float = 300,
    ) -> RemoteResult:
        """Call the agent from outside a task.

        With `task_id`, the message answers that task's question, and a message of None only waits for the task.
        """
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
        tool = _durable_tool(self, ctx, name) if ctx else _plain_tool(self, wait)
        tool.__name__ = tool.__qualname__ = name
        tool.__doc__ = f"{description}\n\n{tool.__doc__}"
        return tool

    def register(self, app: App, name: str, description: str = "Ask another agent.", **options: Any) -> None:
        """Serve the agent as a task of `app`, and so as an MCP tool. `options` are those of `app.task`."""
        task = _task_function(self)
        task.__doc__ = description
        app.task(name=name, **options)(task)

    def add_to(self, app: App, /, *, name: str = "", **options: Any) -> None:
        """What `app.add` calls. With an `input`, the task's arguments go to the agent as one data part."""

        async def forward(ctx: Context, arguments: Mapping[str, Any]) -> Any:
            return await _forward(self, ctx, arguments, self.skill)

        if not name:
            raise SetupError('Give the agent a name: app.add(agent, name="...").')
        if "input" in options:
            add_task(app, Description(name), forward, **options)
        elif "output" in options:
            raise SetupError(f"The agent {name!r} has an output, so it needs an input too.")
        else:
            self.register(app, name, **options)


# The docstrings and annotations of the functions that these three make are read by models.


def _plain_tool(agent: RemoteAgent, wait: float) -> Callable[..., Awaitable[ToolResult]]:
    async def tool(message: str, task_id: str | None = None) -> ToolResult:
        try:
            result = await agent.send(message if message or not task_id else None, task_id=task_id or None, wait=wait)
        except RemoteFailed as error:
            return _failure(error, task_id)
        return result.for_tool()

    tool.__doc__ = """Args:
    message: What the agent should do, or the answer to its question. Empty, to go on waiting for a task.
    task_id: Only to continue a task from an earlier result that is input-required or still working."""
    return tool


def _durable_tool(agent: RemoteAgent, ctx: Context, name: str) -> Callable[..., Awaitable[ToolResult]]:
    times: Counter[str] = Counter()

    async def tool(message: str) -> ToolResult:
        # The call is named by its content, since a framework may start parallel calls in any order.
        times[message] += 1
        id = stable_id(agent.url, agent.skill or "", message, str(times[message]))
        try:
            result = await agent.call(ctx, f"{name}-{id[:13]}", message)
        except (RemoteFailed, Declined) as error:
            return _failure(error, None)
        return result.for_tool()

    tool.__doc__ = "Args:\n    message: What the agent should do."
    return tool


def _task_function(agent: RemoteAgent) -> Callable[..., Awaitable[Any]]:
    async def any_skill(ctx: Context, message: Text, data: Data = None, skill: Skill = None) -> Any:
        return await _forward(agent, ctx, _saying(message, data), skill)

    async def one_skill(ctx: Context, message: Text, data: Data = None) -> Any:
        return await _forward(agent, ctx, _saying(message, data), agent.skill)

    return one_skill if agent.skill else any_skill


async def _forward(agent: RemoteAgent, ctx: Context, saying: Any, skill: Skill) -> Any:
    call = partial(agent.call, ctx, message=saying, skill=skill, progress=True, stream=True)
    # This id keeps the turns of one conversation together at the agent. It includes the owner, because retention frees
    # our own id for anyone to use again.
    conversation_id = stable_id(ctx.identity.tenant_id, ctx.identity.actor_id, ctx.conversation_id)
    with failing_in_public(ctx, "The agent is not available."):
        try:
            result = await call("agent", conversation_id=conversation_id)
        except Refused as refusal:
            if "context" not in str(refusal).lower():
                raise
            result = await call("agent-2")  # for an agent that makes its own ids
    await attach_files(ctx, result.files)
    return result.data[0] if len(result.data) == 1 and not result.text else result.output


def _saying(message: str, data: Data) -> Any:
    return [it for it in (message, data) if it] or message


def _failure(error: Exception, task_id: str | None) -> ToolResult:
    known = error.result if isinstance(error, RemoteFailed) else None
    result = (known or RemoteResult(task_id, "unknown")).for_tool()
    result["error"] = str(error)
    return result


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
