import json

from a2a import types as a2a

from durabridge import App
from durabridge.testing import Harness
from durabridge_a2a import RemoteAgent
from examples import llm_agent
from tests.clients import a2a_client, assemble, send
from tests.processes import APPS, ROOT
from tests.support import eventually


async def test_a_denial_reaches_the_model_and_the_next_turn_remembers_the_tools_results():
    app = App("support")
    app.add(llm_agent.agent, approvers={"refund": ["maria"]})
    async with Harness(app) as harness:
        first = await harness.say("support", "Where is my order?")
        await first.deny(*first.questions, "Too late", by="maria")
        second = await harness.say("support", "Say that again.", after=first)
        stranger = await harness.say("support", "Say that again.")
    # The test model calls every tool in a conversation's first turn, and then repeats what they returned.
    told = json.loads(first.result)
    assert (told["look_up"]["item"], told["track"]) == ("teapot", "Delivered on Monday.")
    assert told["refund"].endswith("Denied by maria: Too late")
    assert second.result == first.result
    assert stranger.questions


async def test_it_is_killed_mid_stream_and_while_it_waits_for_approval(processes, http, tmp_path):
    command = f"{APPS}/llm.py:agent", "--tokens", ROOT / "examples/callers.toml"
    server = await processes.serve(*command)

    async def has_said(text):
        async with a2a_client(server.url) as client:
            return assemble([a2a.StreamResponse(task=await client.get_task(a2a.GetTaskRequest(id=task.id)))]) == text

    async def is_asking():
        return (await http.get(f"{server.url}/tasks/{task.id}")).json()["state"] == "input_required"

    async with a2a_client(server.url, polling=True) as client:
        task = await send(client, "Refund A-1.")
    await eventually(lambda: has_said("Let me WRONG"))
    server = await processes.restart(server, *command)
    await eventually(is_asking)
    server = await processes.restart(server, *command)
    [waiting] = (await http.get(f"{server.url}/tasks/{task.id}/view")).json()["questions"]
    decide = f"{server.url}/tasks/{task.id}/questions/{waiting['id']}"
    assert (await http.post(decide, json={"approved": True})).is_success
    await eventually(lambda: has_said("Let me check.\n\nDone: WRONG"))
    server = await processes.restart(server, *command)
    result = await RemoteAgent(server.url, token="ann-token").send(None, task_id=task.id)
    assert (result.state, result.text) == ("completed", "Done: teapot, Refunded 4000 cents.")
    # Each call ran again once, when it was cut off. No later run repeated it.
    assert (tmp_path / "model.log").read_text().split() == ["plan", "plan", "answer", "answer"]
