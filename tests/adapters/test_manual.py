"""The programs of the README and of `docs/guides/agents.md`."""

import runpy
import sys

import pytest

from durabridge import InvalidInput
from durabridge.cli.loading import load_app
from durabridge.testing import Harness
from tests.adapters.provider import calls
from tests.programs import write_programs


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch, provider):
    write_programs(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("OPENAI_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.setenv(name, "none")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    provider.script(None, "broken", calls(("refund", "A-1", 5)), "{results}")
    yield
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


@pytest.mark.parametrize(
    "file",
    [
        "my_agent.py",
        "pydantic_desk.py",
        pytest.param("langchain_desk.py", id="langgraph"),
        pytest.param("openai_desk.py", id="openai_agents"),
        "desk_app.py",
    ],
)
async def test_an_example_refunds_once_it_is_approved(file):
    async with Harness(load_app(file)) as harness:
        task = await harness.say("agent" if file == "my_agent.py" else "desk", "broken")
        [id] = task.questions
        await task.approve(id, **{"by": "maria"} if file == "desk_app.py" else {})
    assert task.result == "Refunded 5 cents on A-1."


async def test_the_example_for_adk_can_be_served():
    async with Harness(load_app("adk_desk.py")) as harness:
        with pytest.raises(InvalidInput, match="message"):
            await harness.start("desk")


async def test_the_example_inside_a_task(provider):
    provider.script(None, "Should A-1 be refunded?", "Yes.")
    async with Harness(runpy.run_path("advice.py")["app"]) as harness:
        task = await harness.start("review", order="A-1")
        await task.answer("send", True)
    assert task.result == "Yes."
