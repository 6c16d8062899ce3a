"""Programs and environments that some tests need, installed under `.tools` on first use."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from scripts.environment import uv_environment
from tests.processes import ROOT

TOOLS = ROOT / ".tools"


def unavailable(what):
    """In CI this is a failure, as every skip is."""
    pytest.skip(what)


@contextmanager
def one_at_a_time(installer):
    """Tests may run in several processes. Different installers need not wait for each other."""
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / f"{installer}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _install(name, *commands, env=None):
    folder, recipe = TOOLS / name, repr(commands)
    stamp = TOOLS / f"{name}.installed"
    if not (stamp.exists() and stamp.read_text() == recipe):
        shutil.rmtree(folder, ignore_errors=True)
        for command in commands:
            words = [str(word).format(folder=folder) for word in command]
            done = subprocess.run(words, env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
        stamp.write_text(recipe)
    return folder


def python_with(name, *requirements):
    make = (sys.executable, "-m", "venv", "--without-pip", "{folder}")
    install = (sys.executable, "-m", "uv", "pip", "install", "--python", "{folder}/bin/python", *requirements)
    with one_at_a_time("uv"):
        return _install(f"venv-{name}", make, install, env=uv_environment(sys.executable)) / "bin" / "python"


def a2a_0_3():
    return python_with("a2a-0.3", "a2a-sdk[grpc,http-server]==0.3.26", "uvicorn")


def playwright_for_firefox():
    """A folder for PYTHONPATH. Playwright 1.66 sends a WebDriver BiDi command that Firefox ESR 153 does not have."""
    install = (sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, "--target", "{folder}")
    with one_at_a_time("uv"):
        return _install("playwright", (*install, "playwright==1.62.0"), env=uv_environment(sys.executable))


def from_debian(package, find):
    """What `find` returns, once apt has installed the package if it was missing and we may."""
    with one_at_a_time("apt"):
        if not find() and shutil.which("apt-get") and os.geteuid() == 0:
            apt = ("env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=120")
            subprocess.run([*apt, "update"], capture_output=True)
            subprocess.run([*apt, "install", "--no-install-recommends", package], capture_output=True)
    return find()


def from_conda_forge(name, package):
    if not shutil.which("micromamba"):
        unavailable(f"{package} is not installed, and there is no micromamba to install it with")
    with one_at_a_time("micromamba"):
        return _install(name, ("micromamba", "create", "-y", "-p", "{folder}", "-c", "conda-forge", package)) / "bin"


@cache
def node():
    found = shutil.which("node")
    if found and int(subprocess.check_output([found, "--version"], text=True)[1:].partition(".")[0]) >= 22:
        return Path(found)
    return from_conda_forge("node", "nodejs=22") / "node"


def node_with(name, *packages):
    npm = node().resolve().with_name("npm")
    with one_at_a_time("npm"):
        return _install(name, (node(), npm.resolve(), "install", "--prefix", "{folder}", "--no-audit", *packages))


def node_packages():
    packages = ("@a2a-js/sdk@1.3", "@modelcontextprotocol/sdk@1", "@modelcontextprotocol/conformance@0.2.0-alpha.12")
    return node_with("npm", *packages)


def axe_core():
    return node_with("axe", "--ignore-scripts", "axe-core@4.14") / "node_modules" / "axe-core" / "axe.min.js"


def mcp_host_program(name):
    """The command that runs `mcp-remote` or `mcp-inspector`."""
    packages = ("mcp-remote@0.18", "@modelcontextprotocol/inspector@2.19")
    return node(), node_with("mcp-hosts", "--ignore-scripts", *packages) / "node_modules" / ".bin" / name


async def run(*command, **options):
    """Returns the output, once the command has succeeded."""
    process = await asyncio.create_subprocess_exec(
        *map(str, command), stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options
    )
    try:
        out, err = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0, (out + err).decode()
    return out.decode()


async def run_script(name, *arguments):
    """A script from `tests/interop`, run where Node finds the packages."""
    return await run(node(), shutil.copy(ROOT / "tests" / "interop" / name, node_packages()), *arguments)
