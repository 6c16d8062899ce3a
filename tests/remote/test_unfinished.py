import gzip

from durabridge import State
from durabridge.contract import Query
from tests.remote.unfinished import CITY, FIXTURE, PAY, Agents
from tests.stored.make import load_sqlite
from tests.support import ANN, FakeClock, eventually, served

DONE = "COMPLETED", {"text": "done"}
STILL_SHOWN = {"asking": CITY, "approving": PAY, "asking again": ("INPUT_REQUIRED", {"text": "Street?"})}


async def test_calls_that_an_earlier_release_left_unfinished_go_on(sqlite_url, stack, launch):
    load_sqlite(gzip.decompress(FIXTURE.read_bytes()), sqlite_url)
    agents, clock = Agents(), FakeClock()
    app = agents.make_app(await stack.enter_async_context(served(agents, lifespan="off")), sqlite_url, clock)
    asks = {"asking": ("job:question", "Oslo"), "asking again": ("job:question~2", "Storgata"), "over": ("more", "")}
    asks["approving"] = "job:pay", {"approved": True}
    for case, agent in agents.scripted.items():
        agent.says(*STILL_SHOWN.get(case, DONE))
        agent.on_message = lambda agent=agent: agent.says(*DONE)
    caller = await launch(app)
    keys = {it.conversation_id: it.key for it in (await caller.gateway.list(ANN, Query())).items}
    for case, (id, answer) in asks.items():
        await caller.answer(keys[case], id, answer)
    await caller.gateway.cancel(ANN, canceled := keys.pop("to cancel"))
    await caller.reaches(canceled, State.CANCELED)

    async def have_ended():
        clock.advance(0.1)
        return all(
            [(await caller.get(key)).status.state in ("completed", "failed", "blocked") for key in keys.values()]
        )

    await eventually(have_ended)
    assert {case: await caller.result(key) for case, key in keys.items()} == dict.fromkeys(keys, "done")
    sent = {case: len(it.messages) for case, it in agents.scripted.items() if it.messages}
    assert sent == {"asking": 1, "asking again": 1, "approving": 1}
