"""`durabridge serve` on a file that has an agent and no `App`."""

import asyncio
import re
import shlex
import sys

import pytest
from a2a.types import GetTaskRequest

from durabridge import SetupError
from durabridge.cli.loading import load_app
from tests.clients import a2a_client, reply_of, send
from tests.support import PATIENCE, eventually

PARROT = """
import asyncio, os
from durabridge import Context, Message, SetupError

async def think():
    if os.environ.get("PARROT_HANGS"):
        await asyncio.Event().wait()

class Parrot:
    def __init__(self, problem=None):
        self.problem = problem

    def add_to(self, app, /):
        if self.problem:
            raise SetupError(self.problem)

        @app.task(conversational=True)
        async def parrot(ctx: Context, message: Message) -> str:
            await ctx.step("think", think)
            return " ".join([*await ctx.earlier("said"), await ctx.step("said", lambda: message.text)])
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield lambda code: (tmp_path / "my_agent.py").write_text(PARROT + code)
    sys.modules.pop("my_agent", None)


@pytest.mark.parametrize(
    ("code", "target"),
    [
        ("polly = Parrot()", "my_agent.py:polly"),
        ("polly = Parrot()", "my_agent:polly"),
        ("agent = Parrot()\napp = 'a web app'", "./my_agent.py"),
        ("graph = Parrot()", "my_agent.py"),
        ("root_agent = Parrot()", "my_agent"),
        ("app = Parrot()\nagent = Parrot('Not this one.')", "my_agent.py"),
    ],
)
def test_an_agent_gets_an_app_that_is_named_after_its_file(write, code, target):
    write(code)
    app = load_app(target)
    assert (app.name, list(app.registry.latest)) == ("my_agent", ["parrot"])


@pytest.mark.parametrize(
    ("code", "target", "line"),
    [
        ("a, b = Parrot(), Parrot()", "my_agent.py", "Say what to serve: my_agent.py:a or my_agent.py:b."),
        ("a = Parrot()", "my_agent.py:agent", "has nothing named 'agent'. Try my_agent.py:a."),
        ("a = Parrot()", "my_agent.py:Parrot", "is a type, not a durabridge App or an agent that it can serve. Try"),
        ("", "my_agent.py", "my_agent.py has no durabridge App, and no agent that it can serve."),
        ("agent = Parrot('It cannot talk.')", "my_agent.py", "Cannot serve my_agent.py:agent: It cannot talk."),
    ],
)
def test_what_cannot_be_served_is_one_line(write, code, target, line):
    write(code)
    with pytest.raises(SetupError, match=re.escape(line)) as raised:
        load_app(target)
    assert "\n" not in str(raised.value)


async def test_a_turn_that_waits_begins_after_the_server_is_killed_during_the_one_before(write, processes):
    write("agent = Parrot()")
    server = await processes.serve("my_agent.py", PARROT_HANGS="1")
    later = {"configuration": {"returnImmediately": True}, "contextId": "talk"}
    async with a2a_client(server.url) as client:
        first, second = await send(client, "a", **later), await send(client, "b", **later)

        async def is_waiting():
            return first.id in str((await client.get_task(GetTaskRequest(id=second.id))).status.message)

        await eventually(is_waiting)
    await processes.restart(server, "my_agent.py")
    async with a2a_client(server.url) as client:
        assert reply_of(await send(client, "c", contextId="talk")) == "a b c"


async def test_two_commands_give_an_answer_and_the_conversation_outlives_the_server(write, processes):
    async def output(*words):
        process = await processes.spawn(*words)
        out, _ = await asyncio.wait_for(process.process.communicate(), PATIENCE)
        return out.decode().strip(), process.log.read_text()

    write("agent = Parrot()")
    server = await processes.serve("my_agent.py")
    command = shlex.split(re.search(r"Try +durabridge (.*)", server.banner)[1])
    reply, notes = await output(*command)
    assert reply == "Hello"
    await processes.restart(server, "my_agent.py:agent", "--no-worker")
    await processes.worker("my_agent")
    conversation = re.search(r"conversation (\w+)", notes)[1]
    assert (await output("call", f"{server.url}/mcp", "again", "--conversation", conversation))[0] == "Hello again"
