"""Another agent as a function: for a model to call, or for an app to serve. Their docstrings are read by models."""

from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, Protocol, TypeAlias

from pydantic import Field

from durabridge import Context, Declined
from durabridge.drivers import Refused, RemoteFailed, attach_files, failing_in_public, stable_id
from durabridge_a2a.client.results import RemoteResult, ToolResult

Text: TypeAlias = Annotated[str, Field(description="What the agent should do.")]
Data: TypeAlias = Annotated[dict[str, Any] | None, Field(description="Arguments, for a skill that takes them.")]
Skill: TypeAlias = Annotated[str | None, Field(description="A skill's id, if the agent has several.")]


class Agent(Protocol):
    """What these functions use of a `RemoteAgent`."""

    url: str
    skill: str | None

    @property
    def call(self) -> Callable[..., Awaitable[RemoteResult]]: ...
    @property
    def send(self) -> Callable[..., Awaitable[RemoteResult]]: ...


def plain(agent: Agent, wait: float) -> Callable[..., Awaitable[ToolResult]]:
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


def durable(agent: Agent, ctx: Context, name: str) -> Callable[..., Awaitable[ToolResult]]:
    times: Counter[str] = Counter()

    async def tool(message: str) -> ToolResult:
        # By content, since a framework may start parallel calls in any order.
        times[message] += 1
        id = stable_id(agent.url, agent.skill or "", message, str(times[message]))
        try:
            result = await agent.call(ctx, f"{name}-{id[:13]}", message)
        except (RemoteFailed, Declined) as error:
            return _failure(error, None)
        return result.for_tool()

    tool.__doc__ = "Args:\n    message: What the agent should do."
    return tool


def task(agent: Agent) -> Callable[..., Awaitable[Any]]:
    async def any_skill(ctx: Context, message: Text, data: Data = None, skill: Skill = None) -> Any:
        return await forward(agent, ctx, _saying(message, data), skill)

    async def one_skill(ctx: Context, message: Text, data: Data = None) -> Any:
        return await forward(agent, ctx, _saying(message, data), agent.skill)

    return one_skill if agent.skill else any_skill


async def forward(agent: Agent, ctx: Context, saying: Any, skill: Skill) -> Any:
    call = partial(agent.call, ctx, message=saying, skill=skill, progress=True, stream=True)
    # Keeps the turns of a conversation together there. With the owner, since retention frees an id for anyone.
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
