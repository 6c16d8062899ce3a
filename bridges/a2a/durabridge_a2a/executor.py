"""Runs an existing a2a-sdk `AgentExecutor`, unchanged, as a durable task.

    add_executor(app, MyExecutor())

Each turn is one step. Between turns the task is parked, like any that waits for an answer.
"""

import asyncio
import itertools
import secrets
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Final, TypeVar

from a2a import types as a2a
from a2a.auth.user import User
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.context import ServerCallContext
from a2a.server.events import Event, EventQueue
from a2a.utils.constants import INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES
from a2a.utils.errors import A2AError, InternalError
from google.protobuf.json_format import ParseDict
from pydantic import BaseModel

from durabridge import App, Context, Identity, Rejected, TaskError
from durabridge.contract import REPLY, Artifact, Chunk, Content, Message, Question, TextPart
from durabridge.logs import logger
from durabridge_a2a import records

T = TypeVar("T")
States: Final = a2a.TaskState

INTERRUPTED: Final = "The agent was interrupted in the middle of its work, and is not set up to do it again."


def add_executor(
    app: App,
    executor: AgentExecutor,
    *,
    name: str = "agent",
    description: str = "",
    rerun: bool = False,
    version: int | str = 1,
    timeout: float | None = None,
) -> None:
    """With `rerun`, a turn that a crash cut off runs again, along with any effect that is not in a step."""

    async def task(ctx: Context, message: Message) -> None:
        state = None
        for number in itertools.count(1):
            turn = _Turn(executor, ctx, f"turn-{number}", message, state, rerun)
            end = await ctx.step(turn.name, partial(_Turn.take, turn), returns=_End, nested=True, free=True)
            if end.state not in INTERRUPTED_TASK_STATES:
                return await _finish(app, ctx, end)
            state = end.state
            prompt = end.message
            assert prompt is not None
            text = await ctx.ask(turn.question_id, prompt, auth=state == States.TASK_STATE_AUTH_REQUIRED)
            said = (await ctx.journal.read()).messages
            after = said[[it.id for it in said].index(prompt.id) + 1 :]
            # An answer over another protocol comes with no message.
            reply = next((it for it in after[:1] if it.role == "user"), None)
            message = reply or Message(f"{ctx.key}-answer-{number}", "user", (TextPart(text),))
        return None

    task.__doc__ = description or app.description
    app.task(name=name, version=version, timeout=timeout)(task)


class TurnContext:
    """The part of `ctx` that an executor can use. Its step names need only be unique within a turn."""

    def __init__(self, ctx: Context) -> None:
        self.key, self.identity, self.grants, self.state = ctx.key, ctx.identity, ctx.grants, ctx.state
        self._ctx = ctx

    async def step(self, name: str, fn: Callable[..., Any], *args: Any, **options: Any) -> Any:
        return await self._ctx.step(name, fn, *args, **options)

    async def map(self, name: str, fn: Callable[[T], Any], items: Iterable[T], **options: Any) -> list[Any]:
        return await self._ctx.map(name, fn, items, **options)

    async def history(self) -> list[Message]:
        return await self._ctx.history()


def ctx_of(context: RequestContext) -> TurnContext:
    ctx: TurnContext = context.call_context.state["ctx"]
    return ctx


class _End(BaseModel):
    state: int = States.TASK_STATE_COMPLETED
    message: Message | None = None


async def _finish(app: App, ctx: Context, end: _End) -> None:
    if end.message:
        ctx.journal.end_with(end.message)
    match end.state:
        case States.TASK_STATE_FAILED:
            raise TaskError("The agent failed.")
        case States.TASK_STATE_REJECTED:
            raise Rejected("The agent declined the work.")
        case States.TASK_STATE_CANCELED:
            await ctx.step("cancel", app.supervisor.cancel, ctx.retry_key or ctx.key)
            await ctx.receive("the cancel")


class _Turn(EventQueue):
    """One call of `execute`, and the queue that it writes to."""

    def __init__(
        self, executor: AgentExecutor, ctx: Context, name: str, message: Message, state: int | None, rerun: bool
    ) -> None:
        self.name = name
        self.question_id = f"{name}-input"
        self._executor = executor
        self._ctx = ctx
        self._message = message
        self._state = state
        self._rerun = rerun
        self._end: _End | None = None
        self._said: set[str] = set()

    async def enqueue_event(self, event: Event) -> None:
        if self._end and self._end.state in TERMINAL_TASK_STATES:
            return
        match event:
            case a2a.Message():  # a reply with no task, in the SDK's terms
                await self._chunk(a2a.Artifact(artifact_id="response", parts=event.parts), append=False, last=True)
                self._end = _End(message=await self._say(event))
            case a2a.TaskArtifactUpdateEvent():
                await self._chunk(event.artifact, append=event.append, last=event.last_chunk)
            case a2a.Task():
                for artifact in event.artifacts:
                    await self._chunk(artifact, append=False, last=True)
                await self._status(event.status)
            case a2a.TaskStatusUpdateEvent():
                await self._status(event.status)

    async def take(self) -> _End:
        journal, attempt = self._ctx.journal, secrets.token_hex(8)
        journal.stay()
        first_attempt, revision = await self._ctx.step("the turn began", lambda: (attempt, journal.revision))
        before = await journal.read(revision)
        if first_attempt != attempt:
            await self._retract(before)
            if not self._rerun:
                raise TaskError(INTERRUPTED)
        self._said = {message.id for message in (await journal.read()).messages}
        context = await self._request_context(before)
        try:
            await self._executor.execute(context, self)
        except asyncio.CancelledError:
            if journal.cancel_requested:
                await self._tell_of_cancel(context)
            raise
        except A2AError as error:  # the SDK would have shown its text
            raise (error if isinstance(error, InternalError) else TaskError(error.message)) from error
        return self._end or _End()

    async def _retract(self, before: Content) -> None:
        """A rerun invents new artifact ids, and A2A cannot remove an artifact. So the old ones are emptied."""
        earlier = {artifact.name: artifact for artifact in before.artifacts}
        for artifact in (await self._ctx.journal.read()).artifacts:
            emptied = Artifact(artifact.name, (TextPart(""),), {"metadata": {"retracted": True}})
            if (restored := earlier.get(artifact.name, emptied)) != artifact:
                await self._ctx.journal.emit(Chunk(restored))

    async def _request_context(self, before: Content) -> RequestContext:
        ctx, message = self._ctx, self._message
        write = partial(records.write_message, task_id=ctx.key, context_id=ctx.conversation_id, download=ctx.read)
        request = a2a.SendMessageRequest(message=await write(message))
        if message.accepts:
            request.configuration.accepted_output_modes.extend(message.accepts)
        ParseDict((message.extra or {}).get(records.REQUEST_METADATA, {}), request.metadata)
        task = None
        if self._state is not None:
            asked = next(it for it in reversed(before.messages) if it.role == "agent")
            task = a2a.Task(
                id=ctx.key,
                context_id=ctx.conversation_id,
                status=ParseDict({"state": self._state}, a2a.TaskStatus(message=await write(asked))),
                history=[await write(it) for it in before.messages],
                artifacts=[await records.write_artifact(it, ctx.read) for it in before.artifacts],
            )
        call = ServerCallContext(
            user=_User(ctx.identity), tenant=ctx.identity.tenant_id, state={"ctx": TurnContext(ctx)}
        )
        return RequestContext(call, request, ctx.key, ctx.conversation_id, task)

    async def _tell_of_cancel(self, context: RequestContext) -> None:
        self._end = _End(state=States.TASK_STATE_CANCELED)
        try:
            await self._executor.cancel(context, self)
        except Exception as error:  # many executors refuse to cancel, and the turn has been stopped anyway
            logger.info("The executor's cancel raised for task %s: %s", self._ctx.key, type(error).__name__)

    async def _chunk(self, artifact: a2a.Artifact, *, append: bool, last: bool) -> None:
        read = records.read_artifact(artifact)
        if read.name == REPLY:
            read = replace(read, name=f"agent-{REPLY}")
        if read.parts or append:
            await self._ctx.journal.emit(Chunk(read, append, last))

    async def _status(self, status: a2a.TaskStatus) -> None:
        journal, message = self._ctx.journal, await self._say(status.message)
        if self._end:  # it asked, and has gone on without the answer
            journal.withdraw(self.question_id)
            self._end = None
        if status.state in INTERRUPTED_TASK_STATES:
            message = message or await self._say(a2a.Message(parts=[a2a.Part(text="More input is needed.")]))
            assert message is not None
            if status.state == States.TASK_STATE_AUTH_REQUIRED:  # an executor may wait right there for the sign-in
                journal.show(Question(self.question_id, message.text, {"type": "string"}, message=message, auth=True))
        if status.state in INTERRUPTED_TASK_STATES | TERMINAL_TASK_STATES:
            self._end = _End(state=status.state, message=message)
        else:
            await journal.report(message)

    async def _say(self, message: a2a.Message) -> Message | None:
        if not message.parts:
            return None
        read = records.read_message(message)
        read = replace(read, id=self._fresh(read.id), role="agent")
        await self._ctx.journal.emit(read)
        return read

    def _fresh(self, id: str) -> str:
        """Some executors give all their messages one id, or none."""
        id = id if id and id not in self._said else secrets.token_hex(16)
        self._said.add(id)
        return id


class _User(User):
    def __init__(self, identity: Identity) -> None:
        self._identity = identity

    @property
    def is_authenticated(self) -> bool:
        return True

    @property
    def user_name(self) -> str:
        return self._identity.actor_id
