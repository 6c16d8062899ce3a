"""What an import loads. Each test has a process of its own, since this one has imported everything."""

import subprocess
import sys

import pytest

import durabridge


def modules_after(program: str) -> set[str]:
    command = [sys.executable, "-c", f"{program}\nimport sys\nprint(*sys.modules)"]
    return set(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout.split())


@pytest.mark.parametrize("program", ["import durabridge.contract", "from durabridge import contract"])
def test_the_contract_loads_no_engine_store_or_web_framework(program):
    loaded = modules_after(program)
    assert {name.split(".")[1] for name in loaded if name.startswith("durabridge.")} == {"contract"}
    assert not loaded & {"starlette", "uvicorn", "httpx", "sqlite3", "redis", "psycopg", "opentelemetry", "a2a", "mcp"}


def test_an_app_has_imported_every_public_class_that_a_record_may_name():
    """Recorded results and errors are looked up only among the classes that are imported already."""
    public = [getattr(durabridge, name) for name in durabridge.__all__]
    assert {it.__module__ for it in public if isinstance(it, type)} - {"builtins"} <= modules_after(
        "import durabridge.app"
    )


def test_the_package_still_acts_as_if_it_had_imported_everything():
    modules_after(
        "import durabridge\n"
        "assert durabridge.stores.Store and 'App' in dir(durabridge) and not hasattr(durabridge, 'Ap')\n"
        "from durabridge import *\n"
        "assert App is durabridge.app.App and step is durabridge.step"
    )


def test_a_server_that_calls_nobody_loads_no_client():
    loaded = modules_after("from durabridge_a2a import A2ABridge\nfrom durabridge_mcp import MCPBridge")
    assert not loaded & {"durabridge_a2a.client", "durabridge_mcp.client", "durabridge.drivers"}
