"""The project as users get it: installed outside the checkout, with one extra or none."""

import re
import runpy
import shutil
import subprocess
import sys

import pytest

from tests import tools
from tests.clients import a2a_client, http_client, reply_of, send
from tests.processes import ROOT, Processes
from tests.shop import HELLO
from tests.support import PATIENCE, Caller

pytestmark = [pytest.mark.install, pytest.mark.timeout(600)]


def run(*command, cwd=None):
    done = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A git repository of the working tree as it is now, and a wheel built from that."""
    folder = tmp_path_factory.mktemp("sources")
    repository = folder / "repository"
    shutil.copytree(ROOT, repository, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.db*"))
    run("git", "init", cwd=repository)
    run("git", "add", ".", cwd=repository)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Snapshot", cwd=repository)
    run(sys.executable, "-m", "uv", "build", "--out-dir", folder, repository)  # the wheel, by way of the sdist
    return {"wheel": next(folder.glob("*.whl")).as_uri(), "git": f"git+file://localhost{repository}"}


def install(processes, *requirements):
    """With uv, which is quick enough to try every extra. The scripts install with pip."""
    venv, uv = processes.folder / "venv", (sys.executable, "-m", "uv")
    run(*uv, "venv", "--python", sys.executable, venv)
    run(*uv, "pip", "install", "--python", venv, *requirements)
    (processes.folder / "hello.py").write_text(HELLO)
    processes.command = [venv / "bin" / "durabridge"]


@pytest.mark.parametrize(
    ("extra", "absent", "source"), [("a2a", "mcp", "wheel"), ("mcp", "a2a", "wheel"), ("mcp", "a2a", "git")]
)
async def test_one_extra_is_enough_to_serve_a_task(processes, sources, source, extra, absent):
    install(processes, f"durabridge[{extra}] @ {sources[source]}")
    server = await processes.serve("hello.py:app")
    assert await tools.run(*processes.command, "call", server.url, "greet", "Ann") == "Hello, Ann!"
    assert f"[{absent}], which is not installed" in server.banner
    async with http_client() as http:
        assert f"[{absent}], which is not installed" in (await http.post(f"{server.url}/{absent}")).text
    assert f"pip install '.[{absent}]'" in await processes.refusal("serve", "hello.py", "--port", 0, "--bridge", absent)


async def test_grpc_alone(processes, sources):
    install(processes, f"durabridge[grpc] @ {sources['wheel']}")
    server = await processes.serve("hello.py", DURABRIDGE_A2A_GRPC_PORT="0")
    async with a2a_client(server.url, binding="GRPC") as client:
        assert reply_of(await send(client, "Ann")) == "Hello, Ann!"


async def test_control_alone_has_the_consoles_files(processes, sources):
    install(processes, f"durabridge[control] @ {sources['wheel']}")
    url = (await processes.serve("hello.py")).url
    async with http_client() as http:
        assert (await http.get(f"{url}/tasks")).json()["tasks"] == []
        page = await http.get(f"{url}/console", follow_redirects=True)
        assert (files := re.findall(r'(?:src|href)="([^"#]+)"', page.text))
        assert {(await http.get(page.url.join(it))).status_code for it in files} == {200}


@pytest.mark.parametrize(("extra", "store_url"), [("postgres",) * 2, ("redis",) * 2], indirect=["store_url"])
async def test_a_stores_extra_alone_runs_a_worker(processes, sources, extra, store_url):
    install(processes, f"durabridge[{extra}] @ {sources['wheel']}")
    await processes.worker("hello.py", "--store", store_url)
    app = runpy.run_path(processes.folder / "hello.py")["app"]
    app.store = store_url
    async with app.running(worker=False, bridges=False) as running:
        assert await Caller(running).run(name="Ann") == "Hello, Ann!"


# For each adapter's extra, something to serve that needs no key and connects to nothing.
WORK = {
    "pydantic-ai": "from pydantic_ai import Agent\nwork = Agent('test', name='helper')",
    "langgraph": (
        "from langgraph.graph import MessagesState, StateGraph\n"
        "graph = StateGraph(MessagesState).add_node('reply', lambda state: {}).set_entry_point('reply')\n"
        "work = graph.compile(name='helper')"
    ),
    "openai-agents": "from agents import Agent\nwork = Agent(name='helper')",
    "adk": "from google.adk.agents import LlmAgent\nwork = LlmAgent(name='helper', model='gemini-2.5-flash')",
    "temporal": (
        "from durabridge_adapters.temporal import TemporalService\n"
        "work = TemporalService('127.0.0.1:1').workflow('Helper', task_queue='q')"
    ),
    "dbos": (
        "from durabridge_adapters.dbos import DBOSApplication\n"
        "work = DBOSApplication('sqlite:///dbos.db').workflow('helper')"
    ),
}
NO_TELEMETRY = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "DO_NOT_TRACK": "1"}


@pytest.mark.parametrize("extra", WORK)
async def test_an_adapters_extra_alone_serves_its_work(processes, sources, extra):
    install(processes, f"durabridge[{extra}] @ {sources['wheel']}")
    (processes.folder / "served.py").write_text(WORK[extra])
    run(processes.folder / "venv" / "bin" / "python", "served.py", cwd=processes.folder)  # compiles the framework
    server = await processes.serve("served.py:work", **NO_TELEMETRY)
    for protocol in ("a2a", "mcp"):
        assert "helper" in await tools.run(*processes.command, "call", f"{server.url}/{protocol}")


async def test_conformance_alone_checks_a_server(processes, sources, tmp_path):
    install(processes, f"durabridge[a2a,mcp,control] @ {sources['wheel']}")
    url = (await processes.serve("durabridge_conformance.fixtures:app")).url
    (elsewhere := tmp_path / "checker").mkdir()
    install(checker := Processes(elsewhere), f"durabridge[conformance] @ {sources['wheel']}")
    options = ("--binding", "jsonrpc,extension,http", "--timeout", PATIENCE)
    await tools.run(*checker.command, "conform", "--a2a", url, "--mcp", url, "--control", url, *options)


async def test_with_no_extra_a_worker_runs_and_serve_says_what_to_install(processes, sources):
    install(processes, f"durabridge @ {sources['wheel']}")
    message = await processes.refusal("serve", "hello.py", "--port", 0)
    assert "'.[a2a]'" in message
    assert "'.[mcp]'" in message
    assert not list(processes.folder.glob("*.db*"))
    assert "'.[conformance]'" in await processes.refusal("conform", "--a2a", "http://127.0.0.1:1")
    assert "'.[a2a]'" in await processes.refusal("serve", "--agent", "http://127.0.0.1:1")
    for extra, url in [("postgres", "postgresql://127.0.0.1:1/app"), ("redis", "redis://127.0.0.1:1")]:
        assert f"'.[{extra}]'" in await processes.refusal("worker", "hello.py", "--store", url)
    assert "greet" in (await processes.worker("hello.py")).banner


# The SDK is pinned so that its API is at our floor: uv would take the newest google-api-core first, which wants more.
TEST_TOOLS = ("pytest-timeout>=2.3", "hypothesis>=6.100", "openapi-spec-validator>=0.7.1", "opentelemetry-sdk==1.30.0")
WHERE_DEPENDENCIES_SHOW = (
    "tests/a2a/test_transports.py",
    "tests/bridges/test_auth.py",
    "tests/bridges/test_connections.py::test_after_sigterm_readiness_fails_while_requests_are_still_served",
    "tests/bridges/test_control.py::test_no_malformed_request_gets_a_500",
    "tests/mcp/test_extension.py",
    "tests/stores/test_redis.py",
    "tests/test_inputs.py::test_what_is_sent_is_taken_as_it_is_meant",
)


def test_the_lowest_versions_that_are_allowed(processes):
    """The other installs get the newest."""
    install(processes, "--resolution", "lowest-direct", "--editable", f"{ROOT}[all]", *TEST_TOOLS)
    python = processes.folder / "venv" / "bin" / "python"
    run(python, "-m", "pytest", "-q", "-m", "not install", "-p", "no:cacheprovider", *WHERE_DEPENDENCIES_SHOW, cwd=ROOT)


@pytest.mark.parametrize(
    ("framework", "extras"),
    [
        ("agent-framework>=1.23", "all"),
        ("strands-agents>=1.70", "a2a,grpc,control,redis"),  # it needs mcp<2.4
        ("strands-agents[a2a]>=1.70", "control,redis"),  # and this a2a-sdk<0.4
    ],
)
def test_an_agent_framework_resolves_beside_us(sources, tmp_path, framework, extras):
    """Each has a floor here, since a resolver would otherwise settle for an ancient release with no dependencies."""
    (wanted := tmp_path / "requirements.in").write_text(f"durabridge[{extras}] @ {sources['wheel']}\n{framework}\n")
    run(sys.executable, "-m", "uv", "pip", "compile", "--python", sys.executable, wanted)
