"""Checks that a driver keeps the promises that the follower relies on, against its real engine."""

import asyncio
import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Final

from durabridge import App, Context
from durabridge.drivers import Answer, Driver, Order, Reply, Report
from durabridge.drivers.messages import ENDED
from durabridge.testing.harness import Harness

LOOK_SECONDS: Final = 0.05


async def check_driver(
    driver: Driver, arguments: Mapping[str, Any], *, answers: Mapping[str, Any] | None = None, seconds: float = 30
) -> Report:
    """Does the work twice: to its end, with `answers` by question id, and then only to cancel it.

    Raises `AssertionError` for a broken promise. Returns the first one's last report, with all its text in `new_text`.
    """
    app, outcomes = App("driver-check"), list[Report | Exception]()

    watched = _Watched(driver)

    async def both(ctx: Context) -> None:
        try:
            async with asyncio.timeout(seconds):
                report = await _to_the_end(watched, Order(str(uuid.uuid4()), arguments, ctx.identity), answers or {})
                await _cancel(watched, Order(str(uuid.uuid4()), arguments, ctx.identity))
            outcomes.append(report)
        except TimeoutError as error:
            outcomes.append(error if error.args else TimeoutError(watched.why_unfinished(seconds)))
        except Exception as error:
            outcomes.append(error)

    @app.task
    async def check(ctx: Context) -> None:
        await ctx.step("check", both, ctx)  # in a step, as the follower's requests are

    async with Harness(app, replay=False) as harness:
        await harness.run(check)
    if isinstance(outcomes[0], Exception):
        raise outcomes[0]
    return outcomes[0]


class _Watched:
    """Checks what each operation returns."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._state: str | None = None

    async def start(self, order: Order) -> Report:
        report = self._checked("start", await self.driver.start(order))
        _require(bool(report.task_id or report.has_ended or report.questions), "start() gave no task_id.")
        return report

    async def observe(self, last: Report) -> Report:
        return self._checked("observe", await self.driver.observe(last))

    async def cancel(self, last: Report) -> bool:
        will_show = await self.driver.cancel(last)
        _require(isinstance(will_show, bool), f"cancel() must return True or False, not {will_show!r}.")
        return will_show

    def why_unfinished(self, seconds: float) -> str:
        return f"After {seconds} s the last state was {self._state!r}. Only these end the work: {', '.join(ENDED)}."

    def _checked(self, operation: str, report: Report) -> Report:
        _require(isinstance(report, Report), f"{operation}() must return a Report, not a {type(report).__name__}.")
        self._state = report.state
        return report


async def _to_the_end(watched: _Watched, order: Order, answers: Mapping[str, Any]) -> Report:
    driver = watched.driver
    is_idempotent = await driver.is_idempotent()
    last = await watched.start(order)
    text, answered = last.text_after(None), set[str]()
    if is_idempotent:
        again = await watched.start(order)
        _require(again.task_id == last.task_id, "It is idempotent, but a repeated start gave another task_id.")
    while not last.has_ended:
        await asyncio.sleep(LOOK_SECONDS)
        before = replace(last, new_text="")
        first, report = await watched.observe(before), await watched.observe(before)
        news = report.text_after(before.cursor)
        _require(news.startswith(first.text_after(before.cursor)), "A second look from one cursor lost some text.")
        _require(not news or report.has_ended or report.cursor not in (None, before.cursor), "Text moved no cursor.")
        text, last = text + news, _following(before, report)
        open = [it for it in last.questions if it.id not in answered]
        for question in open:
            _require(question.id in answers, f"The work asks {question.id!r}, which is not among the answers.")
        if open and not last.has_ended:
            asked = open if driver.answers_together else open[:1]
            given = tuple(Answer(str(uuid.uuid4()), it, answers[it.id], order.owner.actor_id) for it in asked)
            reply = Reply(str(uuid.uuid4()), replace(last, new_text=""), given)
            response = await driver.answer(reply)
            if is_idempotent:
                await driver.answer(reply)
            answered |= {it.id for it in asked}
            if response:
                text, last = text + response.text_after(last.cursor), _following(last, response)
    return replace(last, new_text=text)


async def _cancel(watched: _Watched, order: Order) -> None:
    last = await watched.start(order)
    if last.has_ended or not last.task_id:
        return
    while await watched.cancel(last):
        last = _following(last, await watched.observe(replace(last, new_text="")))
        if last.has_ended:
            break
        await asyncio.sleep(LOOK_SECONDS)
    await watched.cancel(last)  # as after a crash


def _following(last: Report, report: Report) -> Report:
    cursor = last.cursor if report.cursor is None else report.cursor
    return replace(report, task_id=last.task_id or report.task_id, cursor=cursor)


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise AssertionError(problem)
