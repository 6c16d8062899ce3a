import itertools

import pytest

from durabridge.drivers import Report, question
from durabridge.testing import check_driver
from tests.drivers.engine import Engine


class Asking(Engine):
    async def start(self, order):
        self.text = "Hello, "
        self.shows(question("name", "Who?"))
        return await super().start(order)

    async def answer(self, reply):
        self.text = f"Hello, {reply.answers[0].value}"
        self.shows(state="completed")


class StartsTwice(Asking):
    numbers = itertools.count()

    async def start(self, order):
        return Report(str(next(self.numbers)))


class KeepsItsCursorInMemory(Asking):
    written = 0

    async def observe(self, last):
        text, self.written = self.text[self.written :], len(self.text)
        return Report(new_text=text, cursor=self.written)


class HasNoCursor(Asking):
    async def observe(self, last):
        return Report(new_text=self.text)


async def test_a_sound_driver_passes():
    report = await check_driver(engine := Asking(), {}, answers={"name": "Ann"})
    assert (report.state, report.new_text, engine.cancels) == ("completed", "Hello, Ann", 2)


class ReadsInPages(Asking):
    """It shows that the work has ended only with the last of its text."""

    async def observe(self, last):
        report = await super().observe(last)
        if len(report.new_text) > 3:
            return Report(new_text=report.new_text[:3], cursor=(last.cursor or 0) + 3)
        return report


async def test_the_text_of_canceled_work_is_read_to_its_end():
    report = await check_driver(ReadsInPages(), {}, answers={"name": "Ann"}, seconds=10)
    assert report.new_text == "Hello, Ann"


@pytest.mark.parametrize(
    ("driver", "problem"),
    [(StartsTwice, "another task_id"), (KeepsItsCursorInMemory, "lost"), (HasNoCursor, "no cursor"), (Asking, "asks")],
)
async def test_a_broken_promise_is_named(driver, problem):
    with pytest.raises(AssertionError, match=problem):
        await check_driver(driver(), {})


class GivesAnId(Asking):
    async def start(self, order):
        return order.id


class GivesNoId(Asking):
    async def start(self, order):
        return Report()


class ForgetsToReturn(Asking):
    async def cancel(self, last):
        await super().cancel(last)


class Succeeds(Asking):
    async def observe(self, last):
        return Report(state="succeeded")


@pytest.mark.parametrize(
    ("driver", "problem"), [(GivesAnId, "a Report"), (GivesNoId, "no task_id"), (ForgetsToReturn, "True or False")]
)
async def test_a_wrong_return_is_named(driver, problem):
    with pytest.raises(AssertionError, match=problem):
        await check_driver(driver(), {}, answers={"name": "Ann"})


async def test_a_timeout_names_the_state_that_ended_nothing():
    with pytest.raises(TimeoutError, match=r"'succeeded'.*completed"):
        await check_driver(Succeeds(), {}, seconds=0.5)
