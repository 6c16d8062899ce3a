"""`durabridge call` and `RemoteAgent` alike, against agents that are old, busy, or think aloud."""

import asyncio
import os
from subprocess import PIPE

import pytest
from starlette.responses import StreamingResponse

from durabridge import App, Context, Host, Identity, Retry, StaticTokens
from durabridge.contract import Refused, TooMany, Unavailable
from durabridge.testing import Harness
from durabridge_a2a import A2ABridge, RemoteAgent, RemoteFailed
from durabridge_a2a.server.cards import Cards
from tests import tools
from tests.processes import ROOT
from tests.remote.stock import Scripted
from tests.support import PATIENCE, eventually, served


@pytest.fixture
def clock():
    """The real one, since the clients wait in real time."""


@pytest.mark.install
async def test_an_agent_on_the_sdk_of_0_2(stack, call):
    """Its card is only at the old place and names no version, and it requires `acceptedOutputModes`."""
    python = await asyncio.to_thread(tools.python_with, "a2a-0.2.5", "a2a-sdk==0.2.5", "uvicorn")
    script, env = ROOT / "tests" / "remote" / "agent_0_2.py", os.environ | {"OTEL_SDK_DISABLED": "true"}
    server = await asyncio.create_subprocess_exec(python, script, stdout=PIPE, env=env)
    stack.push_async_callback(server.wait)
    stack.callback(server.kill)
    url = (await asyncio.wait_for(server.stdout.readline(), 3 * PATIENCE)).decode().strip()

    asked = await RemoteAgent(url).send("A trip, please")
    assert [it.prompt for it in asked.questions] == ["Which city?"]
    assert (await RemoteAgent(url).send("Oslo", task_id=asked.task_id)).text == "Booked Oslo"
    done = await call(url, "A trip, please", typed="Bergen\n")
    assert (done.code, done.out) == (0, "Booked Bergen")


@pytest.fixture
async def scripted(stack):
    agent = Scripted()
    agent.url = await stack.enter_async_context(served(agent, lifespan="off"))
    return agent


THOUGHT = {"text": "Let me add.", "metadata": {"adk_thought": True}}
ANSWER = {"text": "4", "metadata": {"adk_thought": False}}


@pytest.mark.parametrize("where", ["artifact", "status", "status alone", "history", "message"])
async def test_thoughts_are_kept_apart_from_the_answer(scripted, call, where):
    def said(*parts):
        return {"messageId": "m", "role": "ROLE_AGENT", "parts": parts}

    match where:
        case "artifact":
            scripted.says("COMPLETED", artifacts=[{"artifactId": "a", "parts": [THOUGHT, ANSWER]}])
        case "status":
            scripted.says("COMPLETED", THOUGHT, ANSWER)
        case "status alone":
            scripted.says("COMPLETED", ANSWER, artifacts=[{"artifactId": "a", "parts": [THOUGHT]}])
        case _:
            scripted.says("COMPLETED", history=[said(ANSWER), said(THOUGHT)])
            scripted.reply = {"message": said(THOUGHT, ANSWER)} if where == "message" else None
    result = await RemoteAgent(scripted.url).send("2+2")
    assert (result.for_tool()["output"], result.thoughts) == ("4", "Let me add.")
    done = await call(scripted.url, "2+2")
    assert (done.out, done.err.count("Thought: Let me add.")) == ("4", 1)


async def test_a_send_that_returns_unfinished_and_after_whitespace_is_followed(stack, call):
    agent = Scripted()

    async def padded(scope, receive, send):
        async def pad(message):
            await send(message | {"headers": []} if "headers" in message else message)
            if "headers" in message:
                await send({"type": "http.response.body", "body": b" \n ", "more_body": True})

        has_begun = len(agent.messages) > len(finished)
        agent.says("COMPLETED" if has_begun else "WORKING", {"text": "done" if has_begun else "busy"})
        await agent(scope, receive, pad)

    finished = []
    agent.url = await stack.enter_async_context(served(padded, lifespan="off"))
    finished.append(await RemoteAgent(agent.url).send("work"))
    assert (finished[0].text, (await call(agent.url, "work")).out) == ("done", "done")


async def test_whitespace_does_not_keep_a_send_going_past_its_limit(stack):
    agent = Scripted()

    async def whitespace():
        while True:
            yield b" "
            await asyncio.sleep(0.01)

    async def endless(scope, receive, send):
        await (StreamingResponse(whitespace()) if scope["method"] == "POST" else agent)(scope, receive, send)

    agent.url = await stack.enter_async_context(served(endless, lifespan="off"))
    with pytest.raises(RemoteFailed, match="may have received"):
        await asyncio.wait_for(RemoteAgent(agent.url, send_seconds=0.2).send("work"), PATIENCE)


@pytest.fixture
async def shop(make_app, serve):
    """Ours. Each admission raises the next of its `errors`."""

    class Policy(Host):
        async def admit(self, identity, request):
            if errors:
                raise errors.pop(0)
            return await super().admit(identity, request)

    errors = []
    tokens = {"ann": Identity("acme", "ann"), "boss": Identity("acme", "boss", scopes=frozenset({"payroll"}))}
    app = make_app(auth=StaticTokens(tokens), host=Policy, bridges=[A2ABridge()])

    @app.task
    async def echo(ctx, text: str) -> str:
        return text

    @app.task(scopes=["payroll"])
    async def salary(ctx, name: str) -> str:
        return f"{name} earns 3"

    site = await serve(app)
    site.errors = errors
    return site


@pytest.fixture(
    params=[(name, version) for version in ("1.0", "0.3") for name in ("JSONRPC", "HTTP+JSON")], ids=" ".join
)
def binding(request, monkeypatch):
    """Our card then offers only this one."""
    every = Cards.interfaces

    def only(*arguments):
        return [it for it in every(*arguments) if (it.protocol_binding, it.protocol_version) == request.param]

    monkeypatch.setattr(Cards, "interfaces", only)


def asking_for(seconds, error):
    error.retry_seconds = seconds
    return error


async def test_a_token_shows_the_tasks_that_need_its_scopes(shop, binding, call):
    for token, skills in [("ann", ["echo"]), ("boss", ["echo", "salary"])]:
        assert [it.id for it in (await RemoteAgent(shop.url, token=token).card()).skills] == skills
    assert (await call(shop.url, "salary", "Ann", "--token", "boss")).out == "Ann earns 3"
    assert (await RemoteAgent(f"{shop.url}/a2a/salary", token="boss").send("Bob")).text == "Bob earns 3"
    assert "401" in (await call(shop.url, "salary", "Ann", "--token", "mistyped")).err


async def test_a_refusal_gives_its_reason_and_a_busy_server_is_tried_again(shop, binding, call):
    shop.errors += [Refused("Not on Sundays.")] * 2
    with pytest.raises(RemoteFailed, match=r"^Not on Sundays\.$"):
        await RemoteAgent(shop.url, token="ann").send("hi")
    words = (shop.url, "echo", "hi", "--token", "ann")
    assert "Not on Sundays." in (await call(*words)).err

    shop.errors += [asking_for(0, TooMany("Full.")), asking_for(0, Unavailable())]
    assert (await call(*words)).out == "hi"
    shop.errors += [asking_for(3600, TooMany("Full."))]
    done = await call(*words)
    assert (done.code, "a pause of 3600 s" in done.err, "may have started" in done.err) == (4, True, False)
    assert "The server refused the request (" in done.err
    assert "away" not in done.err


@pytest.mark.parametrize("error", [TooMany("Full."), Unavailable()], ids=["429", "503"])
async def test_a_task_waits_for_as_long_as_a_busy_agent_asks(shop, error):
    shop.errors.append(asking_for(500, error))
    app, agent = App("caller"), RemoteAgent(shop.url, token="ann", retry=Retry(attempts=2))

    @app.task
    async def delegate(ctx: Context) -> str:
        return (await agent.call(ctx, "job", "hi")).text

    async with Harness(app) as harness:
        task = await harness.start(delegate)
        shop.errors.append(Refused("Too early."))
        await harness.advance(490)
        assert shop.errors.pop().args == ("Too early.",)

        async def has_ended():
            await harness.advance(5)
            return task.state.is_terminal

        await eventually(has_ended)
    assert task.result == "hi"
