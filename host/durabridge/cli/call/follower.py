"""Follows one task for a person at a terminal: prints its progress, asks its questions, and waits out outages.

`drivers.Follower` does the same job inside a task, with the same drivers. The two share no loop, because that one is
made of recorded `ctx` calls and this one records nothing. Here, a request whose reply was lost is sent again only if
the server promises to recognise it, and an outage is waited out only for as long as `--patience`.
"""

import asyncio
import math
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Final, TypeVar

from durabridge.cli.call import files, schemas
from durabridge.cli.call.errors import OUTAGES, CallError, Unfinished, text_of, wants_credentials
from durabridge.cli.call.outages import OutageWaiter
from durabridge.cli.call.prompts import Prompter
from durabridge.cli.call.reply import ReplyPrinter
from durabridge.cli.call.terminal import Terminal
from durabridge.contract import Chunk, FilePart, Identity, Question, TaskSpec
from durabridge.drivers import Answer, InDoubt, Order, Refusal, Reply, Report, Unreachable
from durabridge.drivers.terminal import CallRequest, Caveat, News, Opened, Progress, RemoteServer, poll_pauses

T = TypeVar("T")

LINGER_SECONDS: Final = 5
"""How long a server may go on listing a question that it has the answer to. After that it is asking again."""


class TerminalFollower:
    def __init__(
        self, server: RemoteServer, task: TaskSpec | None, terminal: Terminal, reply: ReplyPrinter, patience: float
    ) -> None:
        self._server = server
        self._driver = server.driver(task, self._hear)
        self._terminal = terminal
        self._reply = reply
        self._outages = OutageWaiter(terminal, patience)
        self._prompter = Prompter(terminal, may_decline=self._driver.takes_declines)
        self.task_id = ""  # only one that can be attached to
        self.conversation_id = ""
        self.report = self._driver.report_type(state="")
        self.questions: tuple[Question, ...] = ()  # those of the report that have not been answered
        self.may_have_started = False
        self.is_repeatable = bool(server.offer.repeatable)
        self._has_heard = False  # since the last request was sent
        self._input_ended = False
        self._progress = ""
        self._answered: Report | None = None
        self._lingers_until: dict[str, float] = {}
        self._told: set[Caveat | FilePart] = set()

    async def start(self, request: CallRequest) -> None:
        self.is_repeatable = request.task is not None and request.task.name in self._server.offer.repeatable
        await self._send(Order(request.key, self._server.arguments(request), Identity("local", "terminal")))
        await self._to_end()

    async def attach(self, task_id: str) -> None:
        self._name(task_id)
        await self._to_end()

    async def cancel(self, task_id: str) -> None:
        self._name(task_id)
        objection: Exception | None = None
        try:
            if not await self._patiently(lambda: self._driver.cancel(self.report)):
                objection = CallError("The server cannot cancel this task.")
        except (Refusal, InDoubt) as error:
            objection = error
        await self._observe(until=lambda: objection is not None)
        if objection and not self.report.has_ended:
            raise objection

    def list_files(self) -> None:
        for file in self._reply.attachments():
            self._tell_once(file, f"Attached: {files.describe(file)}")

    async def _to_end(self) -> None:
        while not self.report.has_ended:
            if self.questions:
                await self._answer()
            elif self.report.task_id:
                await self._observe(until=lambda: bool(self.questions))
            else:
                raise Unfinished("The server ended the call with no reply and no task.")

    async def _observe(self, until: Callable[[], bool]) -> None:
        for pause in poll_pauses(self._driver):
            self._hear(await self._patiently(lambda: self._driver.observe(self.report)))
            if self.report.has_ended or until():
                return
            await asyncio.sleep(pause)

    async def _answer(self) -> None:
        asked, questions = self.report, self.questions
        answers = await self._ask()
        answered = [it.question for it in answers]
        self.questions = ()
        self._answered = asked
        for question in answered:
            # A page to visit has no schema, and stays listed until the user is done there.
            self._lingers_until[question.id] = time.monotonic() + LINGER_SECONDS if question.schema else math.inf
        try:
            if await self._send(Reply(str(uuid.uuid4()), asked, answers)):
                return
        except (Refusal, InDoubt) as error:
            if wants_credentials(error):
                raise
            self._terminal.say(f"The answer was refused: {text_of(error)}")
        self._answered = None
        for question in answered:
            del self._lingers_until[question.id]
        if not asked.task_id:  # a task is read again instead, since it may have moved on
            self.questions = questions

    async def _ask(self) -> tuple[Answer, ...]:
        self.list_files()
        is_on_screen = self._reply.live and self._reply.text
        if self._reply.value and not is_on_screen:  # the question may be about it
            draft = schemas.spell(self._reply.value).rstrip()
            self._tell_once(Caveat(draft), f"So far: {draft}")
        answers = []
        try:
            for question in () if self._input_ended else self.questions:
                given = await self._prompter.ask(question)
                answers.append(Answer(str(uuid.uuid4()), question, given.value, declined=given.declined))
        except EOFError:
            self._input_ended = True
        if self._input_ended and not (answers and self.task_id):  # what has been answered is sent first
            raise Unfinished("The input ended before the question was answered.")
        return tuple(answers)

    async def _send(self, request: Order | Reply) -> bool:
        """Returns whether the request is known to have arrived. It is resent only if that cannot repeat the work."""
        driver = self._driver
        while True:
            before = self.may_have_started
            self.may_have_started = True
            self._has_heard = False
            try:
                report = await (driver.start(request) if isinstance(request, Order) else driver.answer(request))
            except OUTAGES as error:
                is_unsent = isinstance(error, Unreachable)
                self.may_have_started = before or not is_unsent
                is_safe = is_unsent or self.is_repeatable
                if not is_safe and not self.task_id:
                    raise _lost_reply(error) from None
                await self._outages.wait_out(error)
                if self.task_id and self._has_heard:
                    return True
                if not is_safe:
                    return await self._patiently(lambda: driver.find(request)) is not None
            except (Refusal, InDoubt) as error:
                if not (self.task_id and self._has_heard):
                    raise
                self._terminal.say(f"The stream broke off: {text_of(error)}")  # a look will tell how the task is
                return True
            else:
                self._hear(report or driver.report_type())
                return True

    async def _patiently(self, request: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await request()
            except OUTAGES as error:
                if not self.task_id and self.report.is_held:  # the work lived on that connection
                    raise _lost_reply(error) from None
                await self._outages.wait_out(error)

    def _hear(self, news: News | Report) -> None:
        self._outages.end()
        self._has_heard = True
        match news:
            case Opened():
                self._take_ids(news)
            case Report():
                self._take_report(news)
            case Progress(text):
                self.report = replace(self.report, state="working", status=text, questions=())
                self._answered = None
                self._tell_progress(text)
            case Chunk():
                self._reply.take(news)
            case Caveat(text):
                self._tell_once(news, text)

    def _take_ids(self, opened: Opened) -> None:
        named = []
        if opened.task_id and not self.task_id:
            self._name(opened.task_id)
            named.append(f"task {opened.task_id}")
        if opened.conversation_id and not self.conversation_id:
            self.conversation_id = opened.conversation_id
            named.append(f"conversation {opened.conversation_id}")
        if named:
            line = ", ".join(named)
            self._terminal.say(line[0].upper() + line[1:])

    def _name(self, task_id: str) -> None:
        self.task_id = task_id
        self.report = replace(self.report, task_id=task_id)

    def _take_report(self, report: Report) -> None:
        self.report = replace(report, task_id=self.report.task_id or report.task_id)
        self.questions = self._unanswered(self.report)
        is_working = not (report.has_ended or report.questions)
        is_last_word = report.state == "completed" and report.status != self._reply.text
        if is_working or is_last_word:
            self._tell_progress(report.status)

    def _tell_progress(self, text: str) -> None:
        if text and text != self._progress:
            self._progress = text
            self._terminal.say(text)

    def _unanswered(self, report: Report) -> tuple[Question, ...]:
        """The questions still to be asked. A server may go on showing one for a while after it has the answer."""
        if not self._driver.reuses_question_ids:
            return tuple(it for it in report.questions if self._lingers_until.get(it.id, 0) < time.monotonic())
        if report != self._answered:
            self._answered = None
        return () if self._answered else report.questions

    def _tell_once(self, about: Caveat | FilePart, text: str) -> None:
        if about not in self._told:
            self._told.add(about)
            self._terminal.say(text)


def _lost_reply(error: Exception) -> Unfinished:
    return Unfinished(
        f"The reply was lost ({error}). The request is not sent again, because this server might do the work twice."
    )
