import asyncio
import json

from a2a import types as a2a

from durabridge.testing import Harness
from durabridge_a2a import RemoteAgent
from examples import llm_agent
from tests.clients import a2a_client, assemble, bearer, send
from tests.processes import APPS, ROOT
from tests.support import eventually


async def test_tools_run_side_by_side_and_the_next_turn_remembers_their_results():
    both = asyncio.Barrier(2)

    async def meet(result):
        await both.wait()
        return result

    stubs = {llm_agent.find_order: lambda _: meet({"item": "kettle"}), llm_agent.track_parcel: lambda _: meet("Lost.")}
    async with Harness(llm_agent.app, stubs=stubs) as harness:
        first = await harness.say(llm_agent.chat, "Where is my order?")
        too_soon = await harness.say(llm_agent.chat, "Hello?", after=first)
        await first.deny(*first.questions, "Too late", by="maria")
        await too_soon.cancel()
        second = await harness.say(llm_agent.chat, "Say that again.", after=first)
        stranger = await harness.say(llm_agent.chat, "Say that again.")
    # The test model calls every tool in a conversation's first turn, and then repeats what they returned.
    expected = {"look_up": {"item": "kettle"}, "track": "Lost.", "refund": "Denied by maria: Too late"}
    assert json.loads(first.result) == json.loads(second.result) == expected
    assert list(second.steps) == ["model-1", "transcript"]
    assert stranger.questions


async def test_it_is_killed_mid_stream_and_while_it_waits_for_approval(processes, http, tmp_path):
    command = APPS / "llm.py", "--tokens", ROOT / "examples/callers.toml"
    server, manager = await processes.serve(*command), bearer("maria-token")

    async def has_said(text):
        async with a2a_client(server.url) as client:
            return assemble([a2a.StreamResponse(task=await client.get_task(a2a.GetTaskRequest(id=task.id)))]) == text

    async def inbox():
        return (await http.get(f"{server.url}/tasks/questions", headers=manager)).json()["questions"]

    async def is_parked():
        return (await http.get(f"{server.url}/tasks/{task.id}")).json()["state"] == "sleeping"

    async with a2a_client(server.url, polling=True) as client:
        task = await send(client, "Refund A-1.")
    await eventually(lambda: has_said("Let me WRONG"))
    server = await processes.restart(server, *command)
    await eventually(is_parked)
    server = await processes.restart(server, *command)
    [waiting] = await inbox()
    decide = f"{server.url}/tasks/{task.id}/questions/{waiting['id']}"
    assert (await http.post(decide, json={"approved": True})).is_client_error
    assert (await http.post(decide, json={"approved": True}, headers=manager)).is_success
    await eventually(lambda: has_said("Let me check. Done: WRONG"))
    server = await processes.restart(server, *command)
    result = await RemoteAgent(server.url, token="ann-token").send(None, task_id=task.id)
    assert (result.state, result.text) == ("completed", "Let me check. Done: teapot, Refunded 4000 cents")
    # Each call ran again once, when it was cut off. No later run repeated it.
    assert (tmp_path / "model.log").read_text().split() == ["plan", "plan", "answer", "answer"]
