"""Asks our own client the questions that the work is asking."""

import asyncio
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from durabridge import Approval, Context, Declined, Denied, Expired
from durabridge.contract import DataPart, Question
from durabridge.drivers.messages import Answer, stable_id
from durabridge.drivers.questions import gist, gists, tame, time_to_answer


class _Outcome(NamedTuple):
    """`lack` is the error to raise in place of the answer, for a driver that cannot pass on a decline or an expiry."""

    answer: Answer
    lack: Declined | Expired | None = None


class Relay:
    """A question stays open, and an answer is kept, for as long as the work goes on asking it."""

    def __init__(self, ctx: Context, name: str, *, together: bool, takes_declines: bool) -> None:
        self._ctx = ctx
        self._name = name
        self._together = together
        self._takes_declines = takes_declines
        self._asks: dict[str, asyncio.Task[_Outcome]] = {}
        self._times: Counter[str] = Counter()

    async def show(self, questions: Sequence[Question] = (), note: str = "") -> None:
        """Makes these the open questions: withdraws all others, and asks those that are new."""
        await self.forget(self._asks.keys() - gists(questions))
        for question in questions:
            if gist(question) not in self._asks:
                name = f"{self._name}:{'question' if question.message else question.id}"
                self._times[name] += 1
                name += f"~{self._times[name]}" if self._times[name] > 1 else ""
                self._asks[gist(question)] = asyncio.create_task(self._ask(name, question, note))

    async def forget(self, gone: Iterable[str]) -> None:
        await stop(*[self._asks.pop(it) for it in sorted(gone)])

    async def answered(self) -> None:
        enough = asyncio.ALL_COMPLETED if self._together else asyncio.FIRST_COMPLETED
        await asyncio.wait(self._asks.values(), return_when=enough)

    def answers(self, questions: Sequence[Question]) -> tuple[Answer, ...]:
        """The answers that are ready to send, given that these questions are open. Raises `Declined` or `Expired`."""
        if self._together and gists(questions) != self._asks.keys():
            return ()
        asks = [self._asks[gist(it)] for it in questions if gist(it) in self._asks]
        ready = [it.result() for it in asks if it.done()]
        for _, lack in ready:
            if lack and not self._takes_declines:
                raise lack
        answers = tuple(it.answer for it in ready)
        return answers if self._together else answers[:1]

    async def _ask(self, name: str, question: Question, note: str) -> _Outcome:
        ctx = self._ctx
        id = stable_id(ctx.key, name)
        parts = question.message.parts if question.message else ()
        data = [json.dumps(it.data, ensure_ascii=False) for it in parts if isinstance(it, DataPart)]
        prompt = "\n".join(filter(None, [question.prompt, *data, note]))
        timeout = time_to_answer(question, ctx.now())
        try:
            if request := question.approval:
                approvers = question.approvers or None
                approval = Approval(prompt, request.details, tool=request.tool, approvers=approvers, timeout=timeout)
                await ctx.approve(name, approval)
                value = {"approved": True}
            else:
                value = await ctx.ask(name, prompt, tame(question.schema), auth=question.auth, timeout=timeout)
        except Denied as denial:
            decision = {"approved": False, "reason": str(denial) if denial.expired else denial.reason}
            return _Outcome(Answer(id, question, decision, denial.by, expired=denial.expired))
        except Declined as declined:
            return _Outcome(Answer(id, question, by=ctx.answered_by(name), declined=True), declined)
        except Expired as expired:
            return _Outcome(Answer(id, question, expired=True), expired)
        return _Outcome(Answer(id, question, value, ctx.answered_by(name)))


async def stop(*tasks: asyncio.Task[Any]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
