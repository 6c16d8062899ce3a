"""Ways to have a task's function run again, here or in another process."""

from tests.support import Outage


async def replayed(caller, **arguments):
    """Starts a task that asks "again", and answers it, so that the function runs twice."""
    key = await caller.start(**arguments)
    await caller.answer_later(key, "again", "yes")
    return key


async def crash(caller, clock):
    Outage(caller.store)
    await caller.stop()
    clock.advance(11)


def twin(make_app, app, **options):
    """Another process with the same code."""
    other = make_app(**options)
    other.registry = app.registry
    return other
