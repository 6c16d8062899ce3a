"""Another agent as a function: for a model to call, or for an app to serve. Their docstrings are read by models."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from durabridge import Context, Declined, Rejected, TaskError
from durabridge.logs import logger
from durabridge_a2a.remote.durable import Refused, stable_id
from durabridge_a2a.remote.results import RemoteFailed, RemoteResult, ToolResult

if TYPE_CHECKING:
    from durabridge_a2a.remote.agent import RemoteAgent


def plain(agent: "RemoteAgent", wait: float) -> Callable[..., Awaitable[ToolResult]]:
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


def durable(agent: "RemoteAgent", ctx: Context, name: str) -> Callable[..., Awaitable[ToolResult]]:
    times: Counter[str] = Counter()

    async def tool(message: str) -> ToolResult:
        # By content, since a framework may start parallel calls in any order.
        times[message] += 1
        try:
            result = await agent.call(ctx, f"{name}-{stable_id(message, str(times[message]))[:13]}", message)
        except (RemoteFailed, Declined) as error:
            return _failure(error, None)
        return result.for_tool()

    tool.__doc__ = "Args:\n    message: What the agent should do."
    return tool


def task(agent: "RemoteAgent") -> Callable[..., Awaitable[Any]]:
    async def forward(
        ctx: Context,
        message: Annotated[str, Field(description="What the agent should do.")],
        data: Annotated[dict[str, Any] | None, Field(description="Arguments, for a skill that takes them.")] = None,
        skill: Annotated[str | None, Field(description="A skill's id, if the agent has several.")] = None,
    ) -> Any:
        parts = [it for it in (message, data) if it] or [message]
        try:
            try:
                # An id of our making keeps the turns of one conversation together there.
                conversation_id = stable_id(ctx.conversation_id)
                result = await agent.call(
                    ctx, "agent", parts, skill=skill, conversation_id=conversation_id, progress=True
                )
            except Refused:  # as an agent may, that makes its own ids
                result = await agent.call(ctx, "agent-2", parts, skill=skill, progress=True)
        except RemoteFailed as error:
            if error.result:
                raise (Rejected if error.result.state == "rejected" else TaskError)(str(error)) from error
            logger.warning(
                "Task %s could not use its agent. %s", ctx.key, "It refused." if isinstance(error, Refused) else error
            )
            raise TaskError(str(error) if isinstance(error, Refused) else "The agent is not available.") from error
        return await _hand_on(ctx, result)

    return forward


async def _hand_on(ctx: Context, result: RemoteResult) -> Any:
    names = {"", "reply"}
    for number, file in enumerate(result.files, 1):
        name = file.name
        while name in names:
            name = f"{number}-{name or 'file'}"
        names.add(name)
        content = {"url": file.url, "media_type": file.media_type} if file.url else file.data
        await ctx.attach(name, content, media_type=file.media_type)
    return result.data[0] if len(result.data) == 1 and not result.text else result.output


def _failure(error: Exception, task_id: str | None) -> ToolResult:
    known = error.result if isinstance(error, RemoteFailed) else None
    result = (known or RemoteResult(task_id, state="unknown")).for_tool()
    result["error"] = str(error)
    return result
