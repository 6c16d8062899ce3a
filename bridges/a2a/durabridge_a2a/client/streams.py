"""The link for `durabridge call`. It streams if the agent can, and passes each piece to the listener as it comes.

`send` reads its stream until the task ends or asks something. `get` reads the task, and then subscribes to it for as
long as it is working. The result of a subscription is always confirmed by another `get`, because in 0.3 a subscription
may miss the events just before it.
"""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Final, cast

import httpx
from a2a import types as a2a
from a2a.utils.errors import A2AError
from google.protobuf.json_format import ParseError

from durabridge.contract import REPLY, Artifact, Chunk, DataPart, InvalidInput, Message, TextPart
from durabridge.drivers import Refusal
from durabridge.drivers.terminal import Caveat, Listener, Opened, Progress
from durabridge_a2a import extensions, records
from durabridge_a2a.client.connection import REQUEST_SECONDS, Endpoint, briefly
from durabridge_a2a.client.link import AgentLink, Outgoing, write_request
from durabridge_a2a.client.results import Mark, RemoteResult, of_message, of_task
from durabridge_a2a.client.thoughts import take_thoughts
from durabridge_a2a.numbers import refuse_rounded

_ROUNDED: Final = Caveat("The reply has a number of 2^53 or more. A2A's numbers are doubles, so it may be rounded.")


class StreamingLink(AgentLink):
    def __init__(self, endpoint: Endpoint, card: a2a.AgentCard, listener: Listener) -> None:
        super().__init__(endpoint, REQUEST_SECONDS)
        self._keep(card)
        self._listener = listener
        self._subscribes = card.capabilities.streaming
        self._is_idempotent = extensions.is_idempotent(card)
        self._has_reply = False
        self._last = RemoteResult()

    async def send(self, outgoing: Outgoing) -> RemoteResult:
        try:
            request = await write_request(outgoing)
        except (ValueError, ParseError, InvalidInput) as error:
            raise Refusal(f"A message is not valid A2A: {error}") from error
        # Only time out on a silent agent if the message may safely be sent again.
        context = briefly() if self._is_idempotent else None
        asked = self._last
        async with (
            self._client(streaming=True) as client,
            _closing(client.send_message(request, context=context)) as events,
        ):
            async for event in events:
                if event.HasField("message"):
                    return self._read_message(event.message)
                task = self._read_event(event)
                if task is None:
                    continue
                is_update = event.HasField("status_update")
                if is_update and self._last.state == "completed" and not (self._has_reply or self._last.said):
                    return RemoteResult()  # the reply may be in the history, which only `get` reads
                if is_update and self._last.questions:
                    # The agent has worked since, so this is a new question even if it looks the same.
                    self._listener(Progress(""))
                if self._last.has_ended or (self._last.questions and (is_update or self._last != asked)):
                    return self._conclude(task)
        return self._last

    async def get(self, task_id: str, written: Mark | None = None) -> RemoteResult:
        async with self._client() as client:
            task = self._read_task(await client.get_task(a2a.GetTaskRequest(id=task_id)))
            report = self._conclude(task)
        if self._subscribes and _is_at_work(report):
            return await self._subscribe(report)
        return report

    async def cancel(self, task_id: str) -> bool:
        self._subscribes = False  # a task that cannot be stopped would hold up the next look
        return await super().cancel(task_id)

    async def _subscribe(self, report: RemoteResult) -> RemoteResult:
        """Returns the last report of the task at work. The next look tells how it ended, or that the agent is away."""
        request = a2a.SubscribeToTaskRequest(id=report.task_id)
        async with self._client(streaming=True) as client:
            with suppress(A2AError, httpx.HTTPError):
                async with _closing(client.subscribe(request, context=briefly())) as events:
                    async for event in events:
                        self._read_event(event)
                        if not _is_at_work(self._last):
                            break
                        report = self._last
        return report

    def _read_event(self, event: a2a.StreamResponse) -> a2a.Task | None:
        """The task, if the event has its status."""
        if event.HasField("task"):
            return self._read_task(event.task)
        if event.HasField("status_update"):
            moved = event.status_update
            return self._read_task(a2a.Task(id=moved.task_id, context_id=moved.context_id, status=moved.status))
        if event.HasField("artifact_update"):
            update = event.artifact_update
            self._listener(Opened(update.task_id, update.context_id))
            self._tell_thoughts(update.artifact)
            self._tell(records.read_artifact(update.artifact), append=update.append)
        return None

    def _read_task(self, task: a2a.Task) -> a2a.Task:
        """Passes the task's artifacts and progress to the listener, and removes the artifacts from the task."""
        self._listener(Opened(task.id, task.context_id))
        self._tell_thoughts(task)
        for artifact in task.artifacts:
            self._tell(records.read_artifact(artifact), append=False)
        del task.artifacts[:]
        self._last = of_task(task)
        if _is_at_work(self._last):
            self._listener(Progress(self._last.status))
        return task

    def _conclude(self, task: a2a.Task) -> RemoteResult:
        """Some agents reply in their last message, and make no artifact."""
        closing = None if self._has_reply else records.read_closing_message(task)
        if closing is None:
            return self._last
        self._tell(_as_reply(closing), append=True)
        return replace(self._last, status="")

    def _read_message(self, message: a2a.Message) -> RemoteResult:
        self._listener(Opened(message.task_id, message.context_id))
        self._tell_thoughts(message)
        self._tell(_as_reply(records.read_message(message)), append=False)
        return of_message(message)

    def _tell(self, artifact: Artifact, *, append: bool) -> None:
        data = [part.data for part in artifact.parts if isinstance(part, DataPart)]
        has_text = any(isinstance(part, TextPart) and part.text for part in artifact.parts)
        self._has_reply |= has_text or bool(data)
        try:
            refuse_rounded(data, {})
        except InvalidInput:
            self._listener(_ROUNDED)
        self._listener(Chunk(artifact, append))

    def _tell_thoughts(self, source: a2a.Task | a2a.Message | a2a.Artifact) -> None:
        """Removes the thoughts from `source`, so this must be called before anything else reads it."""
        for text in take_thoughts(source):
            self._listener(Caveat(f"Thought: {text}"))


def _is_at_work(report: RemoteResult) -> bool:
    return not (report.has_ended or report.questions)


def _as_reply(message: Message) -> Artifact:
    others = tuple(part for part in message.parts if not isinstance(part, TextPart))
    return Artifact(REPLY, (TextPart(message.text), *others) if message.text else others)


def _closing(events: AsyncIterator[a2a.StreamResponse]) -> aclosing[AsyncGenerator[a2a.StreamResponse, None]]:
    return aclosing(cast(AsyncGenerator[a2a.StreamResponse, None], events))
