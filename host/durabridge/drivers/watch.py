"""Looks at the work until something has changed, and passes its text on.

A wait is one `ctx.poll`, however long it lasts. The poll also ends when there is new text, so that the text and its
cursor are recorded together, and only then written. A replay writes the same text, and the next look starts after it.
"""

import asyncio
import itertools
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Final, TypeAlias

from durabridge import Context
from durabridge.drivers.errors import REQUEST_ERRORS, InDoubt, Lost
from durabridge.drivers.interface import Operations
from durabridge.drivers.messages import Report
from durabridge.drivers.questions import gist, least
from durabridge.logs import warn_seldom

FIRST_PAUSE: Final = 0.05
BACKOFF: Final = 1.4
LOOK_SECONDS: Final = 60
GATHER_SECONDS: Final = 0.001
"""Each piece of text lengthens the pause between looks by this much, so that a long stream makes few records."""

Until: TypeAlias = Callable[[Report], bool]


def has_moved(driver: Operations, last: Report, report: Report) -> bool:
    return driver.records_cursor and report.cursor not in (None, last.cursor)


def carry_forward(last: Report, report: Report) -> Report:
    """`report` as the `last` of the next `observe`: it keeps the first id and the latest cursor, and has no text."""
    cursor = last.cursor if report.cursor is None else report.cursor
    return replace(report, task_id=last.task_id or report.task_id, cursor=cursor, new_text="")


class Watch:
    def __init__(self, ctx: Context, driver: Operations, *, progress: bool, stream: bool) -> None:
        self.last = driver.report_type()
        self.deadline: float | None = None
        self.answered: set[str] = set()  # the gists of questions that are over, though the work may still show them
        self._ctx = ctx
        self._driver = driver
        self.shows_progress = progress
        self._streams = stream
        self._pieces = 0
        self._next_look = 0.0

    def time_left(self) -> float | None:
        return None if self.deadline is None else self.deadline - self._ctx.now()

    def is_late(self) -> bool:
        return self.deadline is not None and self._ctx.now() >= self.deadline

    async def take(self, report: Report) -> Report:
        """Writes a recorded report's text to the reply, and makes the report the starting point of the next look."""
        text = report.text_after(self.last.cursor)
        if self._streams and text:
            await self._ctx.write(text)
            self._pieces += 1
        self.last = carry_forward(self.last, report)
        return self.last

    async def until(self, name: str, until: Until, delay: float = FIRST_PAUSE, most: float | None = None) -> Report:
        """Polls until the work has ended or `until` holds, for at most `most` seconds, and returns the last report."""
        driver = self._driver
        for number in itertools.count(1):
            report = await self._ctx.poll(
                name if number == 1 else f"{name}-{number}",
                self._look,
                driver.address,
                self.last.task_id or "",
                until,
                delay=min(delay if number == 1 else FIRST_PAUSE, driver.poll_seconds),
                backoff=BACKOFF,
                max_delay=driver.poll_seconds,
                timeout=least(self.time_left(), most),
                tolerate=InDoubt,
                returns=driver.report_type | None,
            )
            await self.take(report)
            if report.has_ended or until(report):
                break
        return self.last

    async def _look(self, address: str, task_id: str, until: Until) -> Report | None:
        """One check of the poll. `address` and `task_id` are passed only so that a replay notices if they change."""
        while True:
            await asyncio.sleep(max(0, self._next_look - time.monotonic()))
            report = await self._observe()
            if self.shows_progress and report.status and not (report.has_ended or report.questions):
                await self._ctx.progress(report.status)
            if report.has_ended or until(report):
                return report
            if self.is_late():
                return None
            self._next_look = time.monotonic() + min(FIRST_PAUSE + self._pieces * GATHER_SECONDS, 2)
            if report.new_text or has_moved(self._driver, self.last, report):
                return report
            if not report.is_held:
                self._next_look = 0
                return None

    async def _observe(self) -> Report:
        try:
            async with asyncio.timeout(LOOK_SECONDS):
                report = await self._driver.observe(self.last)
        except Lost:
            raise
        except Exception as error:
            # Even a refusal, such as for an expired token, is waited out, because the work is still going on.
            # Other errors are logged by type alone, since their text may quote a payload.
            why = error if isinstance(error, REQUEST_ERRORS) else type(error).__name__
            warn_seldom(f"Task {self._ctx.key} goes on waiting for {self._driver.address}. {why}")
            raise InDoubt(str(error)) from error
        questions = tuple(it for it in report.questions if gist(it) not in self.answered)
        return replace(report, questions=questions, new_text=report.new_text if self._streams else "")
