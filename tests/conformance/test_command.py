"""`durabridge conform`, as a process, against real server processes."""

import asyncio
import json
import signal
from collections import Counter
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from durabridge import App
from durabridge.cli import cli
from durabridge_conformance import runner
from durabridge_conformance.bindings import MAIN, PROTOCOL_OF
from durabridge_conformance.checks import CHECKS
from durabridge_conformance.fixtures import add_fixtures
from durabridge_conformance.jobs import FURTHER_FIXTURES
from durabridge_conformance.target import Target
from tests.conformance.broken import leaks_an_exception
from tests.conformance.command import TOKENS, conform
from tests.conformance.deployment import Deployment
from tests.postgreses import any_of
from tests.processes import ROOT
from tests.redises import free_ports
from tests.support import PATIENCE, eventually, served

FIXTURES = "durabridge_conformance.fixtures:app"


async def passes_with_restarts(processes, *options, replicas=1, meanwhile=None, bindings=MAIN, lacks=()):
    """`meanwhile` blocks, and is called at each restart, while the old servers are still up.

    Checks are skipped only for the fixtures that the app `lacks`, and for want of replicas.
    """
    (processes.folder / "tokens.toml").write_text(TOKENS)
    options = (*options, "--tokens", "tokens.toml")
    env = {"DURABRIDGE_LEASE_SECONDS": "4", "DURABRIDGE_A2A_WEBHOOK_NETWORKS": "127.0.0.1/32"}
    envs = [env | ({"DURABRIDGE_A2A_GRPC_PORT": str(it)} if "grpc" in bindings else {}) for it in free_ports(replicas)]
    servers = [await processes.serve(*options, **env) for env in envs]

    async def restart():
        if meanwhile:
            await asyncio.to_thread(meanwhile)
        restarts = (processes.restart(it, *options, **env) for it, env in zip(servers, envs, strict=True))
        servers[:] = await asyncio.gather(*restarts)

    urls = [word for it in servers for option in ("--a2a", "--mcp", "--control") for word in (option, it.url)]
    more = ("--other-name", "bob", "--receiver", "127.0.0.1:0", "--binding", ",".join(bindings), "--timeout", PATIENCE)
    status, output, checks = await conform(processes, *urls, *more, restart=restart)
    assert status == 0, output
    assert [it["id"] for it in checks] == [it.id for it in CHECKS if it.binding in bindings]
    for it in checks:
        is_excused = any(name in (it["needs"] or "") for name in lacks) or (replicas == 1 and ".replicas." in it["id"])
        assert it["outcome"] == ("skipped" if is_excused else "passed"), it
        assert not it["leftRunning"]


@pytest.mark.install
@pytest.mark.timeout(300)
class TestADeploymentPassesWithRestarts:
    async def test_on_sqlite_over_every_binding(self, processes):
        await passes_with_restarts(processes, FIXTURES, bindings=PROTOCOL_OF)

    async def test_with_a_host_of_ones_own(self, processes):
        await passes_with_restarts(processes, ROOT / "examples" / "own_host" / "app.py", lacks=FURTHER_FIXTURES)

    async def test_on_redis(self, processes, redis_url):
        await passes_with_restarts(processes, FIXTURES, "--store", redis_url, replicas=2)

    async def test_on_postgres_that_crashes(self, processes, postgreses):
        server = postgreses.server()

        def crash():
            server.kill()
            server.start()

        await passes_with_restarts(processes, FIXTURES, "--store", server.url, replicas=2, meanwhile=crash)

    async def test_on_postgres_that_fails_over(self, processes, postgreses):
        primary = postgreses.server()
        standby = postgreses.standby(primary)

        def fail_over():
            primary.kill()
            standby.promote()

        url = any_of(primary, standby)
        await passes_with_restarts(processes, FIXTURES, "--store", url, replicas=2, meanwhile=fail_over)


async def test_a_failure_is_explained_and_reported(processes, stack, tmp_path, monkeypatch):
    leaks_an_exception(deployment := Deployment(tmp_path, monkeypatch))
    url = (await deployment.start(stack, PATIENCE)).urls["a2a"][0]
    options = ("--only", "leaks.exception,lifecycle.result", "--only", "a2a.restart.timer", "--junit", "out/junit.xml")
    status, output, checks = await conform(processes, "--a2a", f"{url}/a2a", "--binding", "jsonrpc", *options)
    assert status == 1
    assert Counter(it["outcome"] for it in checks) == {"passed": 1, "failed": 1, "skipped": 1}
    for words in ("Promise 7", "Expected: no reply that has", '"method":"', "RuntimeError", "needs --restart-cmd"):
        assert words in output
    assert "1 passed, 1 failed, 1 skipped" in output
    assert "ann-token" not in output + json.dumps(checks)
    suite = ElementTree.parse(tmp_path / "out" / "junit.xml").find("testsuite")
    assert [suite.get(it) for it in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert "Request:" in suite.find("testcase[@name='a2a.leaks.exception']/failure").text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Say what to check"),
        ("--a2a localhost:8000", "must look like"),
        ("--mcp http://ann:hunter2@localhost", "no password"),
        ("--mcp {closed}", "Cannot connect"),
        ("--a2a {closed}", "Cannot connect"),
        ("--a2a {url}", "wants a valid --token"),
        ("--mcp {url} --token hunter2", "wants a valid --token"),
        ("--control {url} --token ann-token --other-token hunter2", "wants a valid --other-token"),
        ("--a2a {url} --token hunter2 --other-token hunter2", "differs"),
        ("--a2a {url} --token ann-token --task nope", "It offers: conformance_act"),
        ("--a2a {url} --task t --arguments [1]", "must be an object"),
        ("--a2a {url} --task t --arguments nope", "not JSON"),
        ("--a2a {url} --arguments 1", "need --task"),
        ("--a2a {url} --only nope", "No check matches 'nope'"),
        ("--a2a {url} --token ann-token --only restart", "No check ran"),
        ("--a2a {url} --token ann-token --only restart.retry --restart-cmd false", "exited with 1"),
        ("--a2a {url}/typo --token ann-token", "serves no A2A: it answers 404"),
        ("--mcp {url}/typo --token ann-token", "serves no MCP"),
        ("--a2a http://127.0.0.1:99999", "must look like"),
        ("--a2a {url} --token ann-token --task conformance_echo", "text: Field required"),
        ("--mcp {url} --token ann-token --task conformance_echo --text hi", "does not start with these --arguments"),
        ("--a2a {url} --skip nope=why", "No check matches 'nope'"),
        ("--a2a {url} --skip restart=", "an id and a reason"),
        ("--a2a {url} --pace nan", "--pace must be from 1"),
        ("--a2a {url} --binding soap", "No binding is named 'soap'"),
        ("--a2a {url} --token ann-token --binding grpc", "No check ran"),
        ("--a2a {url} --grpc a:1 --grpc b:2", "once for each --a2a"),
        ("--a2a {url} --grpc unix:/tmp/a", "--grpc must look like"),
        ("--a2a {url} --receiver 9000", "--receiver must look like"),
        ("--a2a {url} --receiver 0.0.0.0:0", "--receiver-url"),
        ("--a2a {url} --receiver-url http://127.0.0.1:1", "needs --receiver"),
        ("--a2a {url} --receiver {address}", "Cannot listen on --receiver"),
        ("--a2a {url} --json /", "Cannot write"),
    ],
)
async def test_what_keeps_it_from_running_is_named(stack, tmp_path, monkeypatch, options, message):
    url = (await Deployment(tmp_path, monkeypatch).start(stack, PATIENCE)).urls["a2a"][0]
    words = options.format(
        url=url, address=url.removeprefix("http://"), closed=f"http://127.0.0.1:{free_ports(1)[0]}"
    ).split()
    result = await asyncio.to_thread(CliRunner().invoke, cli, ["conform", *words])
    assert (result.exit_code, message in result.stderr, "hunter2" in result.output) == (2, True, False), result.output


async def test_a_check_is_skipped_by_name_and_the_pace_stretches_the_fixtures(stack, tmp_path, monkeypatch):
    url = (await (deployment := Deployment(tmp_path, monkeypatch)).start(stack, PATIENCE)).urls["a2a"][0]
    asked = []
    deployment.job("conformance_wait", lambda job, seconds: asyncio.sleep(0, asked.append(seconds)))
    options = ["--a2a", url, "--token", "ann-token", "--pace", "10", "--json", str(tmp_path / "r.json")]
    options += ["--only", "send.blocks,a2a.cancel.waiting", "--skip", "leaks,cancel.waiting=No cancels, a=b."]
    result = await asyncio.to_thread(CliRunner().invoke, cli, ["conform", *options])
    assert "a2a.cancel.waiting  on request: No cancels, a=b." in result.output
    checks = json.loads((tmp_path / "r.json").read_text())["checks"]
    assert {(it["outcome"], it["excuse"]) for it in checks} == {("skipped", "No cancels, a=b."), ("passed", None)}
    assert set(asked) == {3}


async def test_sigterm_cancels_its_tasks_and_reports_what_there_is(processes, stack, tmp_path, monkeypatch):
    url = (await (deployment := Deployment(tmp_path, monkeypatch)).start(stack, PATIENCE)).urls["a2a"][0]
    db = deployment.openers[0].jobs.db
    options = ("--task", "conformance_wait", "--arguments", '{"seconds": 600}', "--only", "send.blocks,a2a.list.pages")
    closed = f"http://127.0.0.1:{free_ports(1)[0]}"
    run = await processes.spawn(
        "conform",
        "--a2a",
        url,
        *options,
        "--binding=jsonrpc",
        "--json",
        "r.json",
        DURABRIDGE_TOKEN="ann-token",
        HTTP_PROXY=closed,
        NO_PROXY="",
    )
    await eventually(lambda: db.execute("SELECT count(*) FROM jobs WHERE state = 'running'").fetchall() == [(2,)])
    assert await run.signal(signal.SIGTERM) == 130
    assert db.execute("SELECT DISTINCT state FROM jobs").fetchall() == [("canceled",)]
    assert json.loads((tmp_path / "r.json").read_text())["summary"] == {"passed": 0, "failed": 0, "skipped": 2}


@pytest.mark.parametrize("public_url", [None, "https://agents.example/pub", "https://agents.example/other"])
async def test_a_mounted_app_is_found_by_its_base_or_its_endpoints(sqlite_url, public_url):
    app = add_fixtures(App("mounted", store=sqlite_url, public_url=public_url))
    async with served(app.asgi("/pub")) as url:
        paths = {"a2a": "a2a", "mcp": "mcp/", "control": "tasks/"}
        target = Target({name: [f"{url}/pub", f"{url}/pub/{path}"] for name, path in paths.items()}, timeout=PATIENCE)
        results = await runner.run(target, runner.select(["replicas.read"]))
        assert [it.outcome for it in results] == ["passed"] * 7, [it for it in results if it.outcome != "passed"]
