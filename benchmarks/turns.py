"""`python -m benchmarks.turns [STORE_URL]`: the CPU time of one turn, early and late in a conversation.

Each turn records one step of 200 bytes. It first reads the latest turn's result, or the results of all turns.
"""

import statistics
import sys
import tempfile
import time
import uuid

import uvloop

from durabridge import Admission, App, Context, Identity, Settings, State
from durabridge.cli.processes import tune_garbage_collector

ANN = Identity("bench", "ann")
LENGTHS = (20, 200, 2000)
MEASURED = 9


async def text() -> str:
    return "lorem ipsum " * 17


async def chat(ctx: Context, reads_all: bool) -> int:
    remembered = await ctx.earlier("said", str, back_to=lambda _: not reads_all)
    await ctx.step("said", text)
    return len(remembered)


async def turn(gateway, conversation, reads_all):
    began = time.process_time()
    view = await gateway.start(ANN, Admission("chat", {"reads_all": reads_all}, conversation_id=conversation))
    view = await gateway.wait(ANN, view.key, lambda status: False)
    assert view.status.state == State.COMPLETED
    return (time.process_time() - began) * 1000


async def main(store):
    app = App("turns", store=store, settings=Settings(max_history_turns=2 * LENGTHS[-1]))
    app.task(conversational=True)(chat)
    async with app.running(bridges=False) as running:
        tune_garbage_collector()
        conversation, count = uuid.uuid4().hex, 0
        print("earlier turns | ms, reading the latest | ms, reading all")
        for length in LENGTHS:
            for _ in range(length - count):
                await turn(running.gateway, conversation, False)
            medians = [
                statistics.median([await turn(running.gateway, conversation, reads_all) for _ in range(MEASURED)])
                for reads_all in (False, True)
            ]
            count = length + 2 * MEASURED
            print(f"{length:,} | {medians[0]:.1f} | {medians[1]:.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        uvloop.run(main(sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder}/turns.db"))
