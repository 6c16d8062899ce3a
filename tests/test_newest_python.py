"""The engine reads asyncio closely, so its tests also run on the newest Python."""

import subprocess
import sys

import pytest

from tests import tools
from tests.processes import ROOT

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

NEEDS = ("pytest-timeout", "hypothesis", "attrs", "numpy", "opentelemetry-sdk")
TESTS = ("tests/engine", "tests/differential", "tests/stored", "tests/test_testing.py", "tests/a2a/test_executor.py")


def test_the_engine_on_python_3_14(tmp_path):
    python, uv = tools.from_conda_forge("python-3.14", "python=3.14") / "python", (sys.executable, "-m", "uv")
    for command in (
        (*uv, "venv", "--python", python, tmp_path),
        (*uv, "pip", "install", "--python", tmp_path, "--editable", ".[all]", *NEEDS),
        (
            tmp_path / "bin" / "python",
            "-m",
            "pytest",
            "-q",
            "-m",
            "not install",
            "-k",
            "not redis and not postgres",
            *TESTS,
        ),
    ):
        done = subprocess.run(list(map(str, command)), cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
