"""One caller's tasks and updates, each written where and how its size calls for."""

from dataclasses import replace
from functools import partial
from typing import Final

from a2a import types as a2a

from durabridge.contract import Event, FilePart, Message, State, Status
from durabridge.gateway import Gateway, TaskView
from durabridge_a2a import adk
from durabridge_a2a.inserts import PIECE_BYTES
from durabridge_a2a.server.aside import step_aside, step_back
from durabridge_a2a.server.caller import Caller
from durabridge_a2a.server.outbound import Writer
from durabridge_a2a.server.weights import HEAVY, weight

SMALL_FILES: Final = 16
"""So many small files are read before a reply begins, so that an outage still gets a proper error."""


class Replies:
    """Its methods may be called aside, and may return aside: what follows them is the SDK's conversion."""

    def __init__(self, gateway: Gateway, caller: Caller, *, to_sender: bool = False) -> None:
        self._gateway = gateway
        self._caller = caller
        self._to_sender = to_sender  # others who read the task get no sender's dialect
        self._files_read = 0
        self._is_heavy = False

    async def task(self, view: TaskView, history_length: int | None = None, *, artifacts: bool = True) -> a2a.Task:
        messages = view.content.messages
        shown = messages if history_length is None else messages[max(0, len(messages) - history_length) :]
        await self.weigh(view.status, shown, artifacts and view.content.artifacts)
        writer = self.writer(view)
        # ADK would take a task's artifacts for its question.
        hides_question = writer.for_adk and view.status.state == State.INPUT_REQUIRED
        return await writer.task(history_length, artifacts=artifacts and not hides_question)

    async def status(self, view: TaskView) -> a2a.TaskStatusUpdateEvent:
        await self.weigh(view.status)
        task = await self.writer(view).task(0, artifacts=False)
        return a2a.TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=task.status)

    async def update(
        self, writer: Writer, event: Event
    ) -> a2a.TaskStatusUpdateEvent | a2a.TaskArtifactUpdateEvent | None:
        if isinstance(event.body, Message):  # a task's stream has no place for one, and a question is in the status
            return None
        self._is_heavy = False
        if writer.for_adk and isinstance(event.body, Status) and event.body.state == State.COMPLETED:
            event = replace(event, body=await self._with_reply(writer.view.key, event.body))
        await self.weigh(event.body)
        return await writer.update(event)

    async def weigh(self, *things: object) -> None:
        self._is_heavy = self._is_heavy or weight(things) > HEAVY
        if self._is_heavy:
            await step_aside()

    def writer(self, view: TaskView) -> Writer:
        for_adk = self._to_sender and any(map(adk.is_sender_of, view.content.messages[:1]))
        return Writer(view, partial(self._bytes_of, view.key), self._caller.inserts, for_adk)

    async def _with_reply(self, key: str, status: Status) -> Status:
        view = await self._gateway.get(self._caller.identity, key)
        return replace(status, message=adk.closing_message(key, view.content) or status.message)

    async def _bytes_of(self, key: str, file: FilePart) -> bytes:
        identity, inserts = self._caller.identity, self._caller.inserts
        if inserts is not None and (file.size > PIECE_BYTES or self._files_read >= SMALL_FILES):
            return inserts.mark_file(partial(self._gateway.read_file, identity, key, file))
        self._files_read += 1
        await step_back()
        pieces = [piece async for piece in self._gateway.read_file(identity, key, file)]
        await self.weigh()
        return b"".join(pieces)
