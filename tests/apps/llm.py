"""The LLM example with a scripted model, which logs its calls and stalls halfway through each first try."""

import asyncio
import json
import sys
from pathlib import Path

from pydantic_ai.models.function import DeltaToolCall, FunctionModel

sys.path.insert(0, str(Path(__file__).parents[2]))

from examples.llm_agent import agent

LOG = Path("model.log")


async def speak(messages, info):
    returned = [part.content for part in messages[-1].parts if part.part_kind == "tool-return"]
    turn = "answer" if returned else "plan"
    is_first_try = not (LOG.exists() and turn in LOG.read_text())
    with LOG.open("a") as log:
        print(turn, file=log)
    yield "Done: " if returned else "Let me "
    if is_first_try:
        yield "WRONG"
        await asyncio.Event().wait()
    yield f"{returned[0]['item']}, {returned[1]}" if returned else "check."
    if not returned:
        yield {0: DeltaToolCall("look_up", '{"order": "A-1"}')}
        yield {1: DeltaToolCall("refund", json.dumps({"order": "A-1", "cents": 4000}))}


agent.model = FunctionModel(stream_function=speak)
