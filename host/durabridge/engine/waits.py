"""`ctx.sleep`, `ctx.receive` and `ctx.ask`: calls that wait for the clock, the server or the client."""

import json
from typing import Any

from pydantic import ValidationError

from durabridge.contract import Answer, Question
from durabridge.engine.errors import Declined, Expired
from durabridge.engine.ledger import Entry
from durabridge.engine.lifecycle import answer_name, signal_name
from durabridge.engine.records import Call
from durabridge.engine.run import Run, Wait
from durabridge.engine.values import Codec, digest, explain


async def sleep(run: Run, name: str, seconds: float) -> None:
    call = await _begin(run, name, Call(kind="sleep", until=run.resources.now() + seconds))
    await run.wait(Wait(until=call.until))


async def receive(run: Run, name: str, codec: Codec, timeout: float | None) -> Any:
    until = None if timeout is None else run.resources.now() + timeout
    call = await _begin(run, name, Call(kind="receive", until=until))
    mail = await _collect(run, name, call, Wait(call.until, signal_name(name), signal=name))
    if mail is None:
        raise Expired("The task timed out while it waited.")
    return codec.accept(json.loads(mail))


async def ask(run: Run, name: str, prompt: str, codec: Codec, timeout: float | None) -> Any:
    """The gateway checks an answer against the schema. What only a validator can refuse is asked again."""
    question = Question(name, prompt, codec.schema())
    turn = 1
    while True:
        call = await _begin(run, question.id, Call(kind="ask", digest=digest(prompt)))
        answer = await put(run, question.id, call, question, timeout)
        if answer is None:
            raise Expired(f"No answer came in time to: {prompt}")
        if answer.declined:
            raise Declined(f"The client declined to answer: {prompt}")
        try:
            return codec.accept(answer.value)
        except ValidationError as error:
            turn += 1
            question = Question(f"{name}#{turn}", f"{prompt} ({explain(error, skip=1)})", question.schema)


async def put(run: Run, name: str, call: Call, question: Question, timeout: float | None) -> Answer | None:
    """Put a question to the client. None if its time runs out."""
    shown = next((it for it in run.ledger.header.task.status.questions if it.id == question.id), None)
    wait = Wait(shown.expires_at if shown else None, answer_name(question.id), question=question, patience=timeout)
    try:
        mail = await _collect(run, name, call, wait)
    finally:
        if shown:
            run.withdraw(question.id)
    return None if mail is None else Answer(**json.loads(mail))


async def _begin(run: Run, name: str, call: Call) -> Call:
    if recorded := await run.recall(name, call):
        return recorded
    run.stage(Entry(name, call))
    return call


async def _collect(run: Run, name: str, call: Call, wait: Wait) -> bytes | None:
    """The mail, or None if the timer won. The store decides a close race, and a replay keeps its verdict."""
    assert wait.mail is not None
    if call.expired:
        return None
    await run.wait(wait)
    if wait.mail not in run.ledger.mail:
        expiry = Entry(name, call.model_copy(update={"expired": True}), unless_mail=wait.mail)
        await run.work(run.record(expiry))
        if run.ledger.calls.get(name) == expiry.call.encode():
            return None
    return run.ledger.mail[wait.mail]
