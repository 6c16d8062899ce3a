"""Follows one piece of work that runs on another system, from inside a task.

The follower starts the work, polls it, asks its questions as the task's own, and sends the answers back. It uses only
the public `ctx` calls, so it survives a crash as any task does.

The start and each reply are actions, so neither is sent twice unless the driver says that is safe (`link.py`). Each
wait is a poll (`watch.py`). `relay.py` keeps the task's open questions in step with the work's. The start's undo stops
the work, which is how canceling the task cancels the work (`stopping.py`).

The names of these calls, their functions and their arguments are in the records of unfinished tasks, so they must not
change.
"""

import asyncio
import itertools
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Final

from durabridge import ActionFailed, Context, Expired, Retry, StepFailed, TaskError
from durabridge.drivers.errors import Refusal, Refused, RemoteFailed, Unreachable
from durabridge.drivers.interface import Operations
from durabridge.drivers.link import Link
from durabridge.drivers.messages import Order, Reply, Report, stable_id
from durabridge.drivers.questions import gists, least
from durabridge.drivers.relay import Relay, stop
from durabridge.drivers.stopping import NotStopped, StillAtWork, patience, stop_work
from durabridge.drivers.watch import Watch

STALE_SECONDS: Final = 60
"""How long work that reuses ids may still show a question after its answer, before that counts as asking again."""
GRACE_SECONDS: Final = 5
"""Added to the time limit that the other side is given, so that our own timeout comes first."""


@dataclass(frozen=True, slots=True)
class Terms:
    """What is decided and recorded before the start, so that a request that is sent again is identical to the first."""

    idempotent: bool
    deadline: float | None
    limit: float | None  # in seconds, for the other side


class Follower:
    """With `progress` the work's status text becomes the task's, and with `stream` its text joins the reply."""

    def __init__(
        self,
        ctx: Context,
        name: str,
        driver: Operations,
        *,
        timeout: float | None = None,
        progress: bool = False,
        stream: bool = False,
    ) -> None:
        self._ctx = ctx
        self._name = name
        self._driver = driver
        self._timeout = timeout
        self._relay = Relay(ctx, name, together=driver.answers_together, takes_declines=driver.takes_declines)
        self._watch = Watch(ctx, driver, progress=progress, stream=stream)
        self._is_over = False

    async def result(self, arguments: Mapping[str, Any]) -> Report:
        """Does the work, and returns its completed report. Raises `RemoteFailed`, `Expired` or `Declined`."""
        ctx, name = self._ctx, self._name
        try:
            self._terms = terms = await ctx.step(f"{name}/card", self._agree, retry=self._retry_in_time())
            self._watch.deadline = terms.deadline
            order = Order(stable_id(ctx.key, name), arguments, ctx.identity, terms.limit, self._watch.shows_progress)
            report = await self._watch.take(await self._send(name, order))
            if not report.has_ended:
                report = await self._follow_or_cancel(report)
        except TaskError:
            raise
        except StepFailed as error:
            raise (Refused if error.error_type == Refusal.__name__ else RemoteFailed)(error.message) from error
        if report.state == "expired":
            raise Expired("The work ran out of time.")
        if report.error:
            raise RemoteFailed(report.error, report)
        return report

    def _retry_in_time(self) -> Retry:
        """The driver's retry policy, cut down to the attempts that fit within the call's timeout."""
        retry = replace(self._driver.retry, on=Unreachable)
        timeout = self._timeout
        if timeout is None:
            return retry
        starts = itertools.accumulate(map(retry.pause, range(1, retry.attempts)))
        in_time = list(itertools.takewhile(lambda at: at <= timeout, starts))
        return replace(retry, attempts=1 + len(in_time))

    async def _agree(self) -> Terms:
        idempotent = await self._driver.is_idempotent()
        now = self._ctx.now()
        deadline = None if self._timeout is None else now + self._timeout
        earliest = least(deadline, self._ctx.deadline)
        limit = None if earliest is None else earliest - now + GRACE_SECONDS
        return Terms(idempotent, deadline, limit)

    async def _send(self, name: str, request: Order | Reply) -> Report:
        """Sends the request as an action. If it certainly did not arrive, it is sent again as a new action."""
        ctx, driver, retry = self._ctx, self._driver, self._driver.retry
        compared = driver.compared(request)
        if ctx.retry_key and isinstance(request, Order):  # the old id would find the work that was stopped
            request = replace(request, id=stable_id(ctx.retry_key, request.id))
        link = Link(driver, request, self._terms.idempotent)
        for number in itertools.count(1):
            try:
                return await ctx.action(
                    name if number == 1 else f"{name}/again-{number}",
                    link.send,
                    compared,
                    idempotent=self._terms.idempotent,
                    reconcile=link.find if self._terms.idempotent or driver.can_find(request) else None,
                    # With no task yet, even an answer may be what starts the work.
                    undo=None if self._watch.last.task_id else self._cancel,
                    retry=patience(driver, NotStopped, retry),
                    returns=driver.report_type,
                )
            except StepFailed as error:
                if error.error_type not in (Unreachable.__name__, ActionFailed.__name__) or number >= retry.attempts:
                    raise
                pause = max(retry.pause(number), asked_pause(error))
            time_left = self._watch.time_left()
            await ctx.sleep(f"{name}/pause-{number}", pause if time_left is None else max(0, min(pause, time_left)))
            if time_left is not None and await ctx.step(f"{name}/late-{number}", self._is_late):
                break
        raise Expired("The task timed out while it waited.")

    async def _follow_or_cancel(self, started: Report) -> Report:
        try:
            report = await self._follow(started)
        except Exception:
            await self._relay.show()
            # This does not wait out an outage, which could outlast the timeout. If the task fails, the undo does.
            with suppress(StepFailed):
                retry = patience(self._driver, StillAtWork, Retry())
                await self._ctx.step(f"{self._name}/cancel", self._cancel, started, retry=retry)
                await self._mark_over()
            raise
        finally:
            await self._relay.show()
        await self._mark_over()
        return report

    async def _mark_over(self) -> None:
        """Records that the undo has nothing left to stop.

        This is an action and not a step, because a task that is being stopped replays only as far as its last action.
        """
        self._is_over = True
        await self._ctx.action(f"{self._name}/over", _nothing, idempotent=True)

    async def _follow(self, report: Report) -> Report:
        note = ""
        for number in itertools.count(1):
            if report.has_ended:
                break
            name = f"{self._name}/{number}"
            await self._relay.show(report.questions, note)
            note = ""
            if not report.questions:
                report = await self._watch.until(f"{name}/wait", lambda it: bool(it.questions))
            elif moved := await self._moves_on_unanswered(name, report):
                report = moved
            else:
                report, note = await self._answer(name)
        return report

    async def _answer(self, name: str) -> tuple[Report, str]:
        """Sends the client's answers. Returns the next report, and a note to show if the work asks again."""
        watch = self._watch
        # Look again first, so that no approval goes to a question that has since changed. This also waits out an
        # outage.
        asked = await watch.until(f"{name}/check", lambda _: True)
        answers = () if asked.has_ended else self._relay.answers(asked.questions)
        if not answers:
            return asked, ""
        try:
            response = await self._send(f"{name}/answer", Reply(stable_id(self._ctx.key, name), asked, answers))
            note = response.objection
        except StepFailed as error:
            if error.error_type != Refusal.__name__:  # it did not arrive, so the answers stand for another round
                await self._ctx.sleep(f"{name}/rest", self._driver.poll_seconds)
                return asked, ""
            note = f"({error.message})"
        sent = gists(it.question for it in answers)
        await self._relay.forget(sent)
        if not note:
            await watch.take(response)
            if self._driver.reuses_question_ids:
                answered = replace(asked, questions=tuple(it.question for it in answers))
                with suppress(Expired):
                    moved = await watch.until(
                        f"{name}/next", lambda it: not it.is_stale_after(answered), most=STALE_SECONDS
                    )
                    return moved, ""
            else:
                watch.answered |= sent
        return await watch.until(f"{name}/again", lambda _: True), note

    async def _moves_on_unanswered(self, name: str, asked: Report) -> Report | None:
        """Waits for our client's answer, and returns None. Returns a report if the work's questions change first.

        That happens when a question expires on the other side, or a sign-in is completed elsewhere.
        """

        def asks_otherwise(report: Report) -> bool:
            return gists(report.questions) != gists(asked.questions)

        watching = asyncio.create_task(self._watch.until(f"{name}/watch", asks_otherwise, delay=1))
        asking = asyncio.create_task(self._relay.answered())
        try:
            await asyncio.wait([watching, asking], return_when=asyncio.FIRST_COMPLETED)
            if await self._ctx.step(f"{name}/answered", _is_done, asking):
                await asking
                return None
            return await watching
        finally:
            await stop(watching, asking)

    async def _cancel(self, started: Report) -> None:
        last = self._watch.last if self._watch.last.task_id else started
        if last.task_id and not (started.has_ended or self._is_over):
            await stop_work(self._driver, last)

    async def _is_late(self) -> bool:
        return self._watch.is_late()


def asked_pause(error: Exception) -> float:
    """The seconds in the other side's `Retry-After`, or 0."""
    return Retry(delay=0).pause_after(1, error, time.time()) or 0


async def _nothing() -> None:
    pass


async def _is_done(task: asyncio.Task[None]) -> bool:
    return task.done()
