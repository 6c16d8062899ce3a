"""`ctx.sleep`, `ctx.receive` and `ctx.ask`: calls that wait for the clock, the server or the client."""

import json
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from durabridge.contract import Answer, Question
from durabridge.engine.digests import digest
from durabridge.engine.errors import Declined, Expired
from durabridge.engine.lifecycle import answer_name, signal_name
from durabridge.engine.records import Call
from durabridge.engine.runs.ledger import Entry
from durabridge.engine.runs.run import Run, Wait
from durabridge.engine.values import Codec, explain


async def sleep(run: Run, name: str, seconds: float) -> None:
    call = await begin(run, name, Call(kind="sleep", until=run.resources.now() + seconds))
    await _collect(run, name, call, Wait(until=call.until))


async def receive(run: Run, name: str, codec: Codec, timeout: float | None) -> Any:
    until = None if timeout is None else run.resources.now() + timeout
    call = await begin(run, name, Call(kind="receive", until=until))
    mail = await _collect(run, name, call, Wait(call.until, signal_name(name), signal=name))
    if mail is None:
        raise Expired("The task timed out while it waited.")
    return codec.accept(json.loads(mail))


async def ask(run: Run, question: Question, codec: Codec, timeout: float | None) -> Any:
    """The gateway checks an answer against the schema. What only a validator can refuse is asked again."""
    name, prompt = question.id, question.prompt
    turn = 1
    while True:
        call = await begin(run, question.id, Call(kind="ask", digest=digest(prompt)))
        answer = await put(run, question.id, call, question, timeout)
        if answer is None:
            raise Expired(f"No answer came in time to: {prompt}")
        if answer.declined:
            raise Declined(f"The client declined to answer: {prompt}")
        try:
            return codec.accept(answer.value)
        except ValidationError as error:
            turn += 1
            question = replace(question, id=f"{name}#{turn}", prompt=f"{prompt} ({explain(error, skip=1)})")


async def put(run: Run, name: str, call: Call, question: Question, timeout: float | None) -> Answer | None:
    """Put a question to the client. None if its time runs out."""
    on_show = shown(run, question)
    wait = Wait(mail=answer_name(question.id), question=question, patience=timeout)
    if on_show:
        wait = Wait(on_show.expires_at, wait.mail, question=on_show)
    try:
        mail = await _collect(run, name, call, wait)
    finally:
        if shown(run, question) and not run.unwinding:
            run.draft.withdraw(question.id)
    return None if mail is None else Answer(**json.loads(mail))


def shown(run: Run, question: Question) -> Question | None:
    return next((it for it in run.ledger.header.task.status.questions if it.id == question.id), None)


async def begin(run: Run, name: str, call: Call) -> Call:
    if recorded := await run.recall(name, call):
        return recorded
    run.draft.stage(Entry(name, call))
    return call


async def _collect(run: Run, name: str, call: Call, wait: Wait) -> bytes | None:
    """The mail, or None if the timer won. The store decides a close race, and a replay keeps its verdict."""
    if not call.turn:
        await run.wait(wait)
        call = await run.work(_record_end(run, name, call, wait))
    mail = None if call.expired or wait.mail is None else run.ledger.mail[wait.mail]
    # An answer may be a refusal, so it gets an error's time to spread.
    await run.replay.take_turn(call, raises=call.expired or wait.question is not None)
    return mail


async def _record_end(run: Run, name: str, call: Call, wait: Wait) -> Call:
    call = call.model_copy(update={"turn": run.replay.next_number()})
    run.draft.stage(Entry(name, call))
    if wait.mail:
        expired = call.model_copy(update={"expired": True})
        run.draft.stage(Entry(name, expired, unless=lambda: wait.mail in run.ledger.mail))
    if wait.question:
        run.draft.withdraw(wait.question.id)
    await run.draft.flush()
    return run.ledger.calls[name]
