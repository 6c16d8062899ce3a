"""The project as users get it: installed outside the checkout, with one extra or none."""

import shutil
import subprocess
import sys
import tomllib

import pytest

from tests.clients import a2a_client, http_client, mcp_client, reply_of, send
from tests.processes import ROOT
from tests.support import PATIENCE
from tests.test_cli import HELLO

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
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, repository)
    return {"wheel": next(folder.glob("*.whl")).as_uri(), "git": f"git+file://localhost{repository}"}


def install(processes, *requirements):
    venv = processes.folder / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin" / "python", "install", "--no-compile", *requirements)
    (processes.folder / "hello.py").write_text(HELLO)
    processes.command = [venv / "bin" / "durabridge"]


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize(("extra", "absent"), [("a2a", "mcp"), ("mcp", "a2a")])
async def test_one_extra_is_enough_to_serve_a_task(processes, sources, source, extra, absent):
    install(processes, f"durabridge[{extra}] @ {sources[source]}")
    server = await processes.serve("hello.py:app")
    if extra == "a2a":
        async with a2a_client(server.url) as client:
            assert reply_of(await send(client, "Ann")) == "Hello, Ann!"
    else:
        async with mcp_client(server.url) as client:
            assert (await client.call_tool("greet", {"name": "Ann"})).content[0].text == "Hello, Ann!"
    assert f"[{absent}] is not installed" in server.banner
    async with http_client() as http:
        assert f"[{absent}] is not installed" in (await http.post(f"{server.url}/{absent}")).text
    assert f"pip install '.[{absent}]'" in await processes.refusal("serve", "hello.py", "--port", 0, "--bridge", absent)


async def test_with_no_extra_a_worker_runs_and_serve_says_what_to_install(processes, sources):
    install(processes, f"durabridge @ {sources['wheel']}")
    message = await processes.refusal("serve", "hello.py", "--port", 0)
    assert "'.[a2a]'" in message
    assert "'.[mcp]'" in message
    assert not list(processes.folder.glob("*.db*"))
    assert "'.[conformance]'" in await processes.refusal("conform", "--a2a", "http://127.0.0.1:1")
    assert "greet" in (await processes.worker("hello.py")).banner


async def test_the_oldest_sdks_that_are_allowed_serve_and_pass_the_conformance_suite(processes, sources):
    """The installs above get the newest."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    sdks = [extras[name][0].partition(",")[0].replace(">=", "==") for name in ("a2a", "mcp")]
    install(processes, f"durabridge[a2a,mcp,control,conformance] @ {sources['wheel']}", *sdks)
    url = (await processes.serve("durabridge_conformance.fixtures:app")).url
    run = await processes.spawn("conform", "--a2a", url, "--mcp", url, "--control", url, "--timeout", PATIENCE)
    output = (await run.process.communicate())[0].decode()
    assert run.process.returncode == 0, output
