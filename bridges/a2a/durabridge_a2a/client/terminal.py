"""The A2A client of `durabridge call`, for any agent."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import Final, cast

import httpx
from a2a import types as a2a
from a2a.client.errors import A2AClientError
from a2a.utils.errors import A2AError
from google.protobuf.json_format import ParseError

from durabridge.clients import (
    CallError,
    Caveat,
    Client,
    Lost,
    Objection,
    Offer,
    Opened,
    Order,
    Unauthorized,
    Update,
    Updates,
)
from durabridge.contract import (
    REPLY,
    Answer,
    Artifact,
    Chunk,
    DataPart,
    FilePart,
    InvalidInput,
    Message,
    Part,
    Question,
    SetupError,
    State,
    Status,
    TaskSpec,
    TextPart,
)
from durabridge_a2a import extensions, records
from durabridge_a2a.client.connection import (
    REQUEST_SECONDS,
    Connection,
    Endpoint,
    briefly,
    is_passing,
    is_unsent,
    reason_of,
    retry_after,
)
from durabridge_a2a.client.foreign_cards import UnusableCard
from durabridge_a2a.client.thoughts import take_thoughts
from durabridge_a2a.numbers import refuse_rounded
from durabridge_a2a.questions import read_questions, write_answers

_STATES: Final = {
    a2a.TaskState.TASK_STATE_INPUT_REQUIRED: State.INPUT_REQUIRED,
    a2a.TaskState.TASK_STATE_AUTH_REQUIRED: State.INPUT_REQUIRED,
    a2a.TaskState.TASK_STATE_COMPLETED: State.COMPLETED,
    a2a.TaskState.TASK_STATE_FAILED: State.FAILED,
    a2a.TaskState.TASK_STATE_REJECTED: State.REJECTED,
    a2a.TaskState.TASK_STATE_CANCELED: State.CANCELED,
}
_ROUNDED: Final = Caveat("The reply has a number of 2^53 or more. A2A's numbers are doubles, so it may be rounded.")


@asynccontextmanager
async def connect(url: str, headers: Mapping[str, str]) -> AsyncIterator[Client]:
    try:
        endpoint = Endpoint(url, headers)
    except SetupError as error:
        raise CallError(str(error)) from None
    async with AsyncExitStack() as stack:
        with _call_errors(endpoint):
            agent = _Agent(endpoint, await stack.enter_async_context(endpoint.connect(streaming=True)))
        yield agent


class _Agent:
    def __init__(self, endpoint: Endpoint, connection: Connection) -> None:
        self.offer = _read_card(connection.card)
        self._endpoint = endpoint
        self._http = connection.http
        self._client = connection.client
        self._streams = connection.card.capabilities.streaming
        self._conversation_id = ""
        self._asked: a2a.TaskStatus | None = None
        self._answered: a2a.TaskStatus | None = None
        self._answer_id = ""
        self._has_reply = False

    def start(self, order: Order) -> Updates:
        arguments, task = dict(order.arguments), order.task
        if task and order.text_parameter and order.text_parameter not in task.input_schema.get("required", ()):
            arguments[order.text_parameter] = order.text  # the agent itself gives text only to what is required
        parts: list[Part] = [] if order.text is None else [TextPart(order.text)]
        if arguments or not (parts or order.files):
            parts.append(DataPart(arguments))
        extra = {"metadata": {"skillId": task.name}} if task else None
        return self._send(Message(order.key, "user", (*parts, *order.files), extra=extra), "", order.conversation_id)

    async def answer(
        self, task_id: str, questions: Sequence[Question], answers: Mapping[str, Answer], key: str
    ) -> Updates:
        parts = write_answers(questions, {id: answer.value for id, answer in answers.items()})
        self._answer_id = key
        async with aclosing(self._send(Message(key, "user", parts), task_id, self._conversation_id)) as updates:
            async for update in updates:
                yield update

    async def follow(self, task_id: str) -> Updates:
        """A stream only bridges the time between reads, because in 0.3 it need not start where a read left off."""
        pause = 0.02
        while True:
            with _call_errors(self._endpoint):
                task = await self._client.get_task(a2a.GetTaskRequest(id=task_id), context=briefly())
                updates = list(self._read_task(task))
            for update in updates:
                yield update
            if self._streams:
                with suppress(Objection, Lost):  # the next read tells whether the task has ended or the agent is away
                    events = self._client.subscribe(a2a.SubscribeToTaskRequest(id=task_id), context=briefly())
                    async with aclosing(self._read_stream(events)) as stream:
                        async for update in stream:
                            if isinstance(update, Status) and update.state != State.RUNNING:
                                break
                            yield update
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 1)

    async def cancel(self, task_id: str) -> None:
        with _call_errors(self._endpoint):
            await self._client.cancel_task(a2a.CancelTaskRequest(id=task_id), context=briefly())

    async def download(self, file: FilePart) -> bytes:
        with _call_errors(self._endpoint):
            if not self._endpoint.shares_origin(file.url):
                raise CallError("It is on another server, so it is not fetched.")
            return (await self._http.get(file.url, timeout=REQUEST_SECONDS)).raise_for_status().content

    async def _send(self, message: Message, task_id: str, conversation_id: str) -> Updates:
        with _call_errors(self._endpoint):
            written = await records.write_message(message, task_id, conversation_id)
        # Giving up on a silent agent is of use only if the message may be sent again.
        context = briefly() if self.offer.repeatable else None
        events = self._client.send_message(a2a.SendMessageRequest(message=written), context=context)
        async with aclosing(self._read_stream(events, answers=self._asked)) as updates:
            async for update in updates:
                yield update

    async def _read_stream(
        self, events: AsyncIterator[a2a.StreamResponse], answers: a2a.TaskStatus | None = None
    ) -> Updates:
        with _call_errors(self._endpoint):
            async with aclosing(cast(AsyncGenerator[a2a.StreamResponse, None], events)):
                async for event in events:
                    self._answered = answers or self._answered
                    for update in self._read_event(event):
                        yield update

    def _read_event(self, event: a2a.StreamResponse) -> Iterator[Update]:
        match event.WhichOneof("payload"):
            case "task":
                yield from self._read_task(event.task)
            case "message":
                yield self._open(event.message.task_id, event.message.context_id)
                yield from _thoughts(event.message)
                yield from _chunks(_as_reply(records.read_message(event.message)))
                yield Status(State.COMPLETED)
            case "status_update":
                self._answered = None
                yield self._open(event.status_update.task_id, event.status_update.context_id)
                yield from _thoughts(event.status_update.status)
                status = self._read_status(event.status_update.status)
                # With no reply so far it may be in the history, which only a read of the task shows.
                if status.state != State.COMPLETED or status.message or self._has_reply:
                    yield status
            case "artifact_update":
                update = event.artifact_update
                yield self._open(update.task_id, update.context_id)
                yield from _thoughts(update.artifact)
                yield from self._read_artifact(update.artifact, update.append)

    def _read_task(self, task: a2a.Task) -> Iterator[Update]:
        yield self._open(task.id, task.context_id)
        yield from _thoughts(task)
        for artifact in task.artifacts:
            yield from self._read_artifact(artifact)
        if self._answer_id and any(it.message_id == self._answer_id for it in task.history):
            self._answered, self._answer_id = self._asked, ""
        if closing := records.read_closing_message(task):
            yield Status(State.COMPLETED, closing.text, message=closing)
        elif task.status == self._answered:  # an agent may show a question until it has something to say of the answer
            yield Status(State.RUNNING)
        else:
            yield self._read_status(task.status)

    def _read_artifact(self, artifact: a2a.Artifact, append: bool = False) -> Iterator[Update]:
        self._has_reply |= records.holds_reply(artifact)
        return _chunks(records.read_artifact(artifact), append)

    def _read_status(self, status: a2a.TaskStatus) -> Status:
        state = _STATES.get(status.state, State.RUNNING)
        message = records.read_message(status.message) if status.HasField("message") else None
        if state != State.INPUT_REQUIRED:
            return Status(state, message.text if message else "", message=message)
        self._asked, self._answer_id = status, ""
        auth = status.state == a2a.TaskState.TASK_STATE_AUTH_REQUIRED
        return Status(state, questions=tuple(replace(it, auth=auth) for it in read_questions(message)))

    def _open(self, task_id: str, conversation_id: str) -> Opened:
        self._conversation_id = conversation_id or self._conversation_id
        return Opened(task_id, conversation_id)


def _read_card(card: a2a.AgentCard) -> Offer:
    """Only a server that has the schemas is known to route by skill."""
    schemas = extensions.schemas_in(card)
    tasks = tuple(
        TaskSpec(
            it.id, it.description, schemas.get(it.id, {}).get("input", {}), schemas.get(it.id, {}).get("output", {})
        )
        for it in card.skills
    )
    repeatable = frozenset(it.name for it in tasks if extensions.is_idempotent(card))
    return Offer(card.name, card.description, tasks, bool(schemas), repeatable, frozenset({"file", "conversation"}))


def _as_reply(message: Message) -> Artifact:
    others = tuple(part for part in message.parts if not isinstance(part, TextPart))
    return Artifact(REPLY, (TextPart(message.text), *others) if message.text else others)


def _chunks(artifact: Artifact, append: bool = False) -> Iterator[Update]:
    try:
        refuse_rounded([part.data for part in artifact.parts if isinstance(part, DataPart)], {})
    except InvalidInput:
        yield _ROUNDED
    yield Chunk(artifact, append)


def _thoughts(source: a2a.Task | a2a.Message | a2a.TaskStatus | a2a.Artifact) -> list[Caveat]:
    """Takes them out of `source`, so this comes before any other reading of it."""
    return [Caveat(f"Thought: {text}") for text in take_thoughts(source)]


@contextmanager
def _call_errors(endpoint: Endpoint) -> Iterator[None]:
    try:
        yield
    except (A2AError, httpx.HTTPError) as error:
        raise _explain(error, endpoint) from None
    except (ValueError, ParseError, InvalidInput, httpx.InvalidURL) as error:
        raise CallError(f"A message is not valid A2A: {error}") from None


def _explain(error: A2AError | httpx.HTTPError, endpoint: Endpoint) -> CallError:
    cause = error if isinstance(error, httpx.HTTPError) else error.__cause__
    if isinstance(cause, httpx.ReadTimeout):
        return Lost(f"no reply in {REQUEST_SECONDS} s")
    if isinstance(cause, httpx.TransportError):
        return Lost(f"{cause.request.url.netloc.decode()}: {cause or type(cause).__name__}", unsent=is_unsent(cause))
    is_agents_own = isinstance(error, A2AError) and not isinstance(error, A2AClientError)
    if isinstance(cause, httpx.HTTPStatusError) and is_passing(cause):
        said = f"HTTP {cause.response.status_code}: {error if is_agents_own else cause.response.reason_phrase}"
        return Lost(said, unsent=is_unsent(cause), retry_after=retry_after(cause))
    if isinstance(error, A2AError) and is_agents_own:
        advice = error.data or {}
        if advice.get("retryable"):
            return Lost(str(error), retry_after=advice.get("retryAfterSeconds"))
        return Objection(reason_of(error))
    if not isinstance(cause, httpx.HTTPStatusError):
        return CallError(str(error)) if isinstance(error, UnusableCard) else Objection(str(error))
    code, asked = cause.response.status_code, cause.request.url
    said = f"HTTP {code} {cause.response.reason_phrase} from {asked}"
    if code in (401, 403) and not endpoint.shares_origin(asked):
        return CallError(f"{said}. The card names that server, and credentials go only to the one in the URL.")
    if code in (401, 403):
        return Unauthorized(f"{said}.")
    if cause.response.has_redirect_location:
        return CallError(f"{said}, which points to {cause.response.headers['location']}.")
    return CallError(f"{said}.") if code != 413 else Objection(f"{said}: {cause.response.text[:300]}")
