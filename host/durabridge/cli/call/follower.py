"""Sees one task through: its updates, its questions, and the times when its server is away."""

import asyncio
import time
import uuid
from collections.abc import Callable
from contextlib import aclosing
from functools import partial

from durabridge.cli.call import files, schemas
from durabridge.cli.call.prompts import Prompter
from durabridge.cli.call.reply import Reply
from durabridge.cli.call.terminal import Terminal
from durabridge.clients import Caveat, Client, Lost, Objection, Opened, Order, Update, Updates
from durabridge.contract import REPLY, Answer, Artifact, Chunk, FilePart, State, Status, TextPart
from durabridge.retry_after import asked_pause


class Unfinished(Exception):
    """We stop here, though the work may go on."""


class Follower:
    def __init__(self, client: Client, terminal: Terminal, reply: Reply, patience: float) -> None:
        self.task_id = ""
        self.conversation_id = ""
        self.status = Status(State.QUEUED)
        self.may_have_started = False
        self._client = client
        self._terminal = terminal
        self._reply = reply
        self._patience = patience
        self._prompter = Prompter(terminal, may_decline="decline" in client.offer.features)
        self._repeatable = bool(client.offer.repeatable)
        self._lost_at: float | None = None
        self._is_refused = False
        self._heard = False
        self._input_ended = False
        self._told: set[Caveat | FilePart] = set()

    async def start(self, order: Order) -> None:
        self._repeatable = order.task is not None and order.task.name in self._client.offer.repeatable
        await self._send(partial(self._client.start, order))
        await self._to_end()

    async def attach(self, task_id: str) -> None:
        self.task_id = task_id
        await self._to_end()

    async def cancel(self, task_id: str) -> None:
        self.task_id = task_id
        while True:
            try:
                await self._client.cancel(task_id)
                break
            except Lost as lost:
                await self._wait_out(lost)
            except Objection:
                await self._follow(lambda status: True)
                if not self.status.state.is_terminal:
                    raise
                break
        await self._follow(lambda status: status.state.is_terminal)

    def list_files(self) -> None:
        for file in self._reply.attachments():
            self._tell_once(file, f"Attached: {files.describe(file)}")

    async def _to_end(self) -> None:
        while not self.status.state.is_terminal:
            if self.status.questions:
                await self._answer()
            elif self.task_id:
                await self._follow(_ends_turn)
            else:
                raise Unfinished("The server ended the call with no reply and no task.")

    async def _answer(self) -> None:
        asking, answers = self.status, dict[str, Answer]()
        self.list_files()
        if self._reply.value and not (self._reply.live and self._reply.text):  # the question may be about it
            draft = schemas.spell(self._reply.value).rstrip()
            self._tell_once(Caveat(draft), f"So far: {draft}")
        try:
            for question in () if self._input_ended else asking.questions:
                answers[question.id] = await self._prompter.ask(question)
        except EOFError:
            self._input_ended = True
        if self._input_ended and not (answers and self.task_id):  # what has been answered is sent first
            raise Unfinished("The input ended before the question was answered.")
        answered = [it for it in asking.questions if it.id in answers]
        self.status = Status(State.RUNNING)
        try:
            await self._send(partial(self._client.answer, self.task_id, answered, answers, str(uuid.uuid4())))
        except Objection as objection:
            self._terminal.say(f"The answer was refused: {objection}")
            if not self.task_id:  # a task is read again instead, since it may have moved on
                self.status = asking

    async def _send(self, request: Callable[[], Updates]) -> None:
        """Again after a loss only if that cannot have the work done twice."""
        while True:
            self._heard, before = False, self.may_have_started
            self.may_have_started = True
            try:
                await self._read(request(), _ends_turn)
                return None
            except Objection as objection:
                if not (self._heard and self.task_id):
                    raise
                return self._terminal.say(f"The stream broke off: {objection}")  # a read will tell how the task is
            except Lost as lost:
                self.may_have_started = before or not lost.unsent
                is_safe = lost.unsent or self._repeatable
                if not is_safe and not self.task_id:
                    raise Unfinished(
                        f"The reply was lost ({lost}). The request is not sent again, "
                        "because this server might do the work twice."
                    ) from None
                await self._wait_out(lost)
                if self.task_id and (self._heard or not is_safe):
                    return None

    async def _follow(self, until: Callable[[Status], bool]) -> None:
        while True:
            try:
                return await self._read(self._client.follow(self.task_id), until)
            except Lost as lost:
                await self._wait_out(lost)

    async def _read(self, updates: Updates, until: Callable[[Status], bool]) -> None:
        async with aclosing(updates):
            async for update in updates:
                self._take(update)
                if isinstance(update, Status) and until(update):
                    return

    def _take(self, update: Update) -> None:
        if self._lost_at is not None:
            self._terminal.say("Accepted." if self._is_refused else "Reconnected.")
        self._heard, self._lost_at = True, None
        match update:
            case Opened(task_id, conversation_id):
                named = [f"task {task_id}"] if task_id and not self.task_id else []
                if conversation_id and not self.conversation_id:
                    named.append(f"conversation {conversation_id}")
                if line := ", ".join(named):
                    self._terminal.say(line[0].upper() + line[1:])
                self.task_id, self.conversation_id = self.task_id or task_id, self.conversation_id or conversation_id
            case Chunk():
                self._reply.take(update)
            case Caveat(text):
                self._tell_once(update, text)
            case Status(State.COMPLETED, message=message) if message and self._reply.value is None:
                # Some agents reply in their last status, and make no artifact.
                others = tuple(it for it in message.parts if not isinstance(it, TextPart))
                self._reply.take(Chunk(Artifact(REPLY, (TextPart(message.text), *others)), append=True))
                self.status = Status(State.COMPLETED)
            case Status(state, text):
                is_progress = not state.is_terminal or (state == State.COMPLETED and text != self._reply.text)
                if text and is_progress and text != self.status.text:
                    self._terminal.say(text)
                self.status = update

    async def _wait_out(self, lost: Lost) -> None:
        self._is_refused = lost.unsent and lost.retry_after is not None  # it answered, and did nothing
        refusal = f"The server refused the request ({lost})."
        if self._lost_at is None:
            self._lost_at = time.monotonic()
            if self._patience:
                trouble = refusal if self._is_refused else f"The server is away ({lost})."
                self._terminal.say(f"{trouble} Trying again for {self._patience:g} s.")
        away = time.monotonic() - self._lost_at
        if away >= self._patience:
            raise Unfinished(refusal if self._is_refused else f"The server did not come back ({lost}).")
        asked = asked_pause(lost, time.time())
        if away + asked > self._patience:
            raise Unfinished(f"The server asks for a pause of {asked:g} s, which is past --patience ({lost}).")
        await asyncio.sleep(max(min(0.1 + away / 10, 2), asked))

    def _tell_once(self, about: Caveat | FilePart, text: str) -> None:
        if about not in self._told:
            self._told.add(about)
            self._terminal.say(text)


def _ends_turn(status: Status) -> bool:
    return status.state.is_terminal or bool(status.questions)
