"""Takes an agent's turn through its questions, and reads what came of it."""

from durabridge import State
from tests.adapters.provider import calls

APPROVED = {"approved": True}
PAY = calls(("refund", "A-1", 5))
THEN_A_REPLAY = PAY  # for its approval, which makes the task park


async def question_in(site, key):
    """Once the task has parked, so that it is replayed after the answer."""
    [question] = (await site.until(key, lambda status: status.questions or status.state.is_terminal)).status.questions
    await site.parked(key)
    return question


async def failure_of(site, key):
    return (await site.reaches(key, State.FAILED)).status.text


async def all_that_clients_see(site, key):
    return repr(await site.events(key))


async def answer(site, key, value=APPROVED):
    question = await question_in(site, key)
    await site.answer(key, question.id, value)
    await site.until(key, lambda status: question not in status.questions)
    return question


async def answered(site, key, *answers):
    asked = []
    for answer in answers:
        await site.until(key, lambda it: it.state.is_terminal or any(q not in asked for q in it.questions))
        asked.append(await question_in(site, key))
        await site.answer(key, asked[-1].id, answer)
    return asked


async def approved_result(site, text):
    """The task parks before the approval, so all that came before is replayed."""
    key = await site.say(text)
    await site.answer(key, (await question_in(site, key)).id, APPROVED)
    return await site.result(key)


async def replayed(site, text):
    """The key of a turn that asks for one approval, and is replayed after it."""
    key = await site.say(text)
    await site.answer(key, (await question_in(site, key)).id, APPROVED)
    return key
