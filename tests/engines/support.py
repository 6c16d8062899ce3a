from dataclasses import replace

from durabridge import State
from durabridge.drivers import Answer, Order, Reply, stable_id
from tests.support import ANN, eventually


async def asked(caller, key, prompt):
    """The open question whose prompt has this text."""

    def find(status):
        return next((it for it in status.questions if prompt in it.prompt), None)

    return find((await caller.until(key, find)).status)


async def asked_of_bob(caller, key):
    """An approval that its owner cannot see."""

    async def find():
        return next((it for it in (await caller.supervisor.get(key)).status.questions if it.approvers), None)

    question = await eventually(find)
    assert question.approvers == ("bob",)
    return question


async def answer(caller, key, prompt, value):
    await caller.answer(key, (await asked(caller, key, prompt)).id, value)


async def failure(caller, key):
    """What the client reads."""
    return (await caller.reaches(key, State.FAILED)).status.text


async def all_that_clients_see(caller, key):
    return repr([await caller.get(key), await caller.events(key)])


def workflow_id(key):
    return f"durabridge-{stable_id(key, 'work')}"


async def look_until(driver, last, condition):
    async def look():
        report = await driver.observe(last)
        return condition(report) and replace(report, task_id=last.task_id)

    return await eventually(look)


async def answers_of_a_quiz_where_all_is_sent_twice(driver, id):
    """As after crashes at the worst moments. The quiz has two rounds."""
    order = Order(id, {"rounds": 2}, ANN)
    started = await driver.start(order)
    for number, word in enumerate(["red", "green"], 1):
        assert await driver.start(order) == started
        shown = await look_until(driver, started, lambda it, number=number: f"Round {number}?" in str(it.questions))
        reply = Reply(word, shown, (Answer(stable_id(word), shown.questions[0], word),))
        await driver.answer(reply)
        await driver.answer(reply)
    await look_until(driver, started, lambda it: it.has_ended)
    return (await driver.observe(await driver.start(order))).result
