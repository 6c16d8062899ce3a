"""`ctx.sleep`, `ctx.receive` and `ctx.ask`: calls that wait for the clock, the server or the client."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from durabridge.contract import Answer, FieldProblem, Question, RefusedAnswer
from durabridge.engine.ctx.calls import DurableCall
from durabridge.engine.errors import Declined, Expired
from durabridge.engine.runs.ledger import StagedCall
from durabridge.engine.runs.run import Run
from durabridge.engine.runs.waits import Kind, Wait
from durabridge.engine.task.mail import answer_name, signal_name
from durabridge.engine.task.records import CallRecord, shown_name
from durabridge.engine.values import Codec, NoLongerFits, as_json, explain, field_problems
from durabridge.engine.values.digests import digest
from durabridge.gateway.checking import QUICK_CHARACTERS, in_background
from durabridge.gateway.secrecy import asks_for_secret


class WaitingCall(DurableCall):
    """A call that ends when its `mail` arrives, or else at its deadline. The order of commits decides a close race."""

    mail: str | None = None

    async def begin(self, blank: CallRecord) -> CallRecord | None:
        recorded = await self.recall(blank.model_copy(update={"branch": self.run.function.branch().id}))
        if not recorded:
            self.run.recorder.note(self.name, self.record)
        return recorded

    def carry_on(self) -> None:
        self.wait_for(Wait(Kind.OUTCOME, self._end, self.record.until))

    def _end(self) -> None:
        mail = self.run.ledger.mail
        if self.mail is None:
            self.conclude(self.record)
        elif self.mail in mail:
            self.conclude(self.record.model_copy(update=self._read(mail[self.mail])))
        else:
            self.conclude(self.record.model_copy(update={"expired": True}), unless=lambda: self.mail in mail)

    def _read(self, mail: bytes) -> dict[str, Any]:
        return {}


class TypedCall(WaitingCall):
    """What the type makes of the mail is recorded, since a default or a validator may not do the same twice.

    Small mail is read when it comes, and recorded with the outcome. Large mail would hold the event loop. Its outcome
    is recorded at once, to keep its turn, and it is read in the background when the function asks for its value. The
    record is then completed, before anything that the function does with the value can be recorded.
    """

    may_be_cleanup = False  # a task that is ending takes no input

    def __init__(self, run: Run, name: str, codec: Codec) -> None:
        super().__init__(run, name)
        self._codec = codec

    async def begin(self, blank: CallRecord) -> CallRecord | None:
        if self.run.function.is_winding_up:
            raise RuntimeError(f"{shown_name(self.name)!r} cannot be cleanup: a task that is ending takes no input.")
        return await super().begin(blank)

    async def take_in(self) -> None:
        """Complete the record. A replay waits here too, so that the function's branches run in the same order."""
        if self._is_quick:
            return
        is_read = self.record.value is not None or self.record.refusal
        read = await self.run.function.read(in_background(lambda: {} if is_read else self._recordable()))
        if read:
            self.record = self.record.model_copy(update=read)
            self.run.draft.stage(StagedCall(self.name, self.record))

    async def value(self) -> Any:
        try:
            return self._value() if self._is_quick else await self.run.function.read(in_background(self._value))
        except NoLongerFits as error:
            await self.run.diverge(f"What came for {self.name!r} no longer fits: {error}.")

    def _data(self) -> Any:
        """The mail's value, as plain JSON."""
        raise NotImplementedError

    def _accept(self) -> Any:
        """Convert the mail's value to the call's type, or raise ValidationError."""
        raise NotImplementedError

    @property
    def _letter(self) -> bytes:
        assert self.mail is not None
        return self.run.ledger.mail[self.mail]

    @cached_property
    def _is_quick(self) -> bool:
        return len(self._letter) <= QUICK_CHARACTERS and self._codec.is_quick(self._data())

    def _value(self) -> Any:
        return self._accept() if self.record.value is None else self._codec.restore(self.record.value)

    def _read(self, mail: bytes) -> dict[str, Any]:
        return self._recordable() if self._is_quick else {}

    def _recordable(self) -> dict[str, Any]:
        with suppress(Exception):  # `value` raises it again, in the function
            try:
                return {"value": self._codec.pin(self._accept())}
            except ValidationError as error:
                return self.refusal_for(error)
        return {}

    def refusal_for(self, error: ValidationError) -> dict[str, Any]:
        return {"refusal": explain(error, skip=1), "problems": field_problems(error, self._data(), skip=1)}


class Receipt(TypedCall):
    def __init__(self, run: Run, name: str, codec: Codec) -> None:
        super().__init__(run, name, codec)
        self.mail = signal_name(name)

    def carry_on(self) -> None:
        self.wait_for(Wait(Kind.OUTCOME, self._end, self.record.until, self.mail, signal=self.name))

    def _data(self) -> Any:
        return json.loads(as_json(self._letter.decode()))

    def _accept(self) -> Any:
        return self._codec.accept_signal(self._letter.decode())


class Asking(TypedCall):
    """A question or an approval. Its `patience` starts when it is shown."""

    def __init__(self, run: Run, name: str, question: Question, codec: Codec, patience: float | None) -> None:
        super().__init__(run, name, codec)
        self.mail = answer_name(question.id)
        self._question = question
        self._patience = patience

    async def answer(self) -> Answer | None:
        """Wait for the answer, or return None if the time runs out."""
        record = await self.outcome()
        return None if record.expired else Answer(**json.loads(self._letter))

    def carry_on(self) -> None:
        shown = self.run.ledger.question(self._question.id)
        wait = Wait(Kind.OUTCOME, self._end, mail=self.mail, question=self._question, patience=self._patience)
        self.wait_for(replace(wait, until=shown.expires_at, question=shown, is_shown=True) if shown else wait)

    def give_up(self) -> None:
        super().give_up()
        self.run.draft.withdraw(self._question.id)

    def _data(self) -> Any:
        return Answer(**json.loads(self._letter)).value

    def _accept(self) -> Any:
        return self._codec.accept(self._data())

    def _end(self) -> None:
        super()._end()
        self.run.draft.withdraw(self._question.id)


async def sleep(run: Run, name: str, seconds: float) -> None:
    call = WaitingCall(run, name)
    await call.begin(CallRecord(kind="sleep", until=run.resources.now() + seconds))
    await call.outcome()


async def receive(run: Run, name: str, codec: Codec, timeout: float | None) -> Any:
    call = Receipt(run, name, codec)
    await call.begin(CallRecord(kind="receive", until=None if timeout is None else run.resources.now() + timeout))
    if (await call.outcome()).expired:
        raise Expired("The task timed out while it waited.")
    await call.take_in()
    return await call.value()


async def ask(run: Run, question: Question, codec: Codec, timeout: float | None) -> Any:
    """Ask until an answer is valid. The gateway has checked the schema, but a validator may still refuse."""
    name, prompt = question.id, question.prompt
    number = 1
    while True:
        call = Asking(run, question.id, question, codec, timeout)
        await call.begin(CallRecord(kind="ask", digest=digest(prompt), is_secret=asks_for_secret(question.schema)))
        answer = await call.answer()
        if answer is None:
            raise Expired(f"No answer came in time to: {prompt}")
        if answer.declined:
            raise Declined(f"The client declined to answer: {prompt}")
        await call.take_in()
        record = call.record
        try:
            if not record.refusal:
                return await call.value()
        except ValidationError as error:
            record = record.model_copy(update=call.refusal_for(error))
        number += 1
        refused = RefusedAnswer(prompt, record.problems or (FieldProblem((), record.refusal),))
        question = replace(question, id=f"{name}#{number}", prompt=f"{prompt} ({record.refusal})", refused=refused)
