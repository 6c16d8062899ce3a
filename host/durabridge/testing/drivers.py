"""Checks that a driver keeps the promises that the follower relies on, against its real engine."""

import asyncio
import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Final

from durabridge import App, Context
from durabridge.drivers import Answer, Driver, Order, Reply, Report
from durabridge.drivers.messages import ENDED
from durabridge.drivers.watch import carry_forward
from durabridge.testing.harness import Harness

LOOK_SECONDS: Final = 0.05


async def check_driver(
    driver: Driver, arguments: Mapping[str, Any], *, answers: Mapping[str, Any] | None = None, seconds: float = 30
) -> Report:
    """Does the work twice: to its end, with `answers` by question id, and then only to cancel it.

    Raises `AssertionError` for a broken promise. Returns the first one's last report, with all its text in `new_text`.
    """
    app = App("driver-check")
    outcomes: list[Report | Exception] = []

    checked = _CheckedDriver(driver)

    async def both(ctx: Context) -> None:
        try:
            async with asyncio.timeout(seconds):
                report = await _to_the_end(checked, Order(str(uuid.uuid4()), arguments, ctx.identity), answers or {})
                await _cancel(checked, Order(str(uuid.uuid4()), arguments, ctx.identity))
            outcomes.append(report)
        except TimeoutError as error:
            outcomes.append(error if error.args else TimeoutError(checked.why_unfinished(seconds)))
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


class _CheckedDriver:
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


async def _to_the_end(checked: _CheckedDriver, order: Order, answers: Mapping[str, Any]) -> Report:
    driver = checked.driver
    is_idempotent = await driver.is_idempotent()
    last = await checked.start(order)
    text = last.text_after(None)
    answered: set[str] = set()
    if is_idempotent:
        again = await checked.start(order)
        _require(again.task_id == last.task_id, "It is idempotent, but a repeated start gave another task_id.")
    while not last.has_ended:
        await asyncio.sleep(LOOK_SECONDS)
        before = replace(last, new_text="")
        first, report = await checked.observe(before), await checked.observe(before)
        news = report.text_after(before.cursor)
        _require(news.startswith(first.text_after(before.cursor)), "A second look from one cursor lost some text.")
        _require(not news or report.has_ended or report.cursor not in (None, before.cursor), "Text moved no cursor.")
        text += news
        last = carry_forward(before, report)
        open = [it for it in last.questions if it.id not in answered]
        for question in open:
            _require(question.id in answers, f"The work asks {question.id!r}, which is not among the answers.")
        if open and not last.has_ended:
            asked = open if driver.answers_together else open[:1]
            given = tuple(Answer(str(uuid.uuid4()), it, answers[it.id], order.owner.actor_id) for it in asked)
            reply = Reply(str(uuid.uuid4()), last, given)
            response = await driver.answer(reply)
            if is_idempotent:
                await driver.answer(reply)
            answered |= {it.id for it in asked}
            if response:
                text += response.text_after(last.cursor)
                last = carry_forward(last, response)
    return replace(last, new_text=text)


async def _cancel(checked: _CheckedDriver, order: Order) -> None:
    last = await checked.start(order)
    if last.has_ended or not last.task_id:
        return
    while await checked.cancel(last):
        last = carry_forward(last, await checked.observe(replace(last, new_text="")))
        if last.has_ended:
            break
        await asyncio.sleep(LOOK_SECONDS)
    await checked.cancel(last)  # as after a crash


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise AssertionError(problem)
