"""Other SDKs' MCP clients, and the protocol's official runner, against a real server process."""

import asyncio
import json
from collections import Counter

import pytest

from tests import tools
from tests.processes import APPS, ROOT

pytestmark = [pytest.mark.install, pytest.mark.timeout(600)]

SCENARIOS = [
    "lifecycle", "capability-negotiation", "wire-fields", "request-state-removal", "mrtr-input", "request-headers",
    "dispatch-and-envelope", "required-task-error", "mrtr-composition",
]  # fmt: skip


async def test_the_official_runner_passes_all_of_its_task_checks(processes, tmp_path):
    runner = tools.node_packages() / "node_modules" / ".bin" / "conformance"
    server = await processes.serve("durabridge_conformance.fixtures:app")
    command = (tools.node(), runner, "server", "--url", f"{server.url}/mcp", "-o", tmp_path / "results")
    await asyncio.gather(*(tools.run(*command, "--scenario", f"tasks-{it}") for it in SCENARIOS))
    checks = [check for file in tmp_path.glob("results/*/checks.json") for check in json.loads(file.read_text())]
    assert Counter(check["status"] for check in checks) == {"SUCCESS": 44}


async def test_the_fastmcp_client(processes):
    python = tools.python_with("fastmcp", "fastmcp[tasks]>=4.2,<4.3")
    server = await processes.serve(APPS / "demo.py")
    assert await tools.run(python, ROOT / "tests/interop/fastmcp_client.py", server.url) == "Ann is 30\n2\n"


async def test_the_typescript_sdk_finishes_tasks_and_finds_one_again_after_a_sigkill(processes):
    server = await processes.serve(APPS / "demo.py")
    assert await tools.run_script("mcp_client.mjs", server.url, "interview") == "Ann is 30\n2\n"
    key = (await tools.run_script("mcp_client.mjs", server.url, "start")).strip()
    await processes.restart(server, APPS / "demo.py", RELEASED="1")
    assert await tools.run_script("mcp_client.mjs", server.url, "resume", key) == "true Hello, Ann\n"
