"""Other SDKs' A2A clients, against a real server process."""

import os
import sys

import pytest

from tests import tools
from tests.processes import APPS, ROOT

pytestmark = [pytest.mark.install, pytest.mark.timeout(600)]

EXPECTED = "turns: Ann is 30\nstream: Hello, world\nsubscribe and cancel: canceled\n"


async def test_a2a_sdk_0_3(processes):
    python = tools.a2a_0_3()
    server = await processes.serve(APPS / "demo.py", DURABRIDGE_A2A_GRPC_PORT="0")
    for transport in ("JSONRPC", "HTTP+JSON", "GRPC"):
        assert await tools.run(python, ROOT / "tests/interop/a2a_03_client.py", server.url, transport) == EXPECTED


async def test_the_javascript_sdk(processes):
    server = await processes.serve(APPS / "demo.py")
    for binding in ("JSONRPC", "HTTP+JSON"):
        assert await tools.run_script("a2a_client.mjs", server.url, binding) == EXPECTED


async def test_google_adk_as_the_root_and_as_a_sub_agent(processes):
    server = await processes.serve(ROOT / "tests/interop/adk_server.py")
    quiet = os.environ | {"OTEL_SDK_DISABLED": "true", "OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false"}
    assert await tools.run(sys.executable, ROOT / "tests/interop/adk_client.py", server.url, env=quiet) == 2 * (
        "argument: Just this\n"
        "stream: Hello, world ['Hello, world']\n"
        "turns: Ann is 30\n"
        "approved: Refunded A-1\n"
        "declined: Denied\n"
        "words: Denied\n"
    )
