"""The engine reads asyncio, frames and annotations closely, so the tests of that also run on the newest Python."""

import subprocess
import sys

import pytest

from tests import tools
from tests.processes import ROOT

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

NEEDS = ("pytest-timeout", "hypothesis", "attrs", "numpy", "opentelemetry-sdk")
TESTS = ("tests/engine", "tests/differential", "tests/stored", "tests/test_testing.py", "tests/a2a/test_executor.py")

# These are about what is stored and who goes next, which no version of Python changes.
FILES_LEFT_OUT = (
    *("children", "clock_steps", "fairness", "files", "following", "growth", "lifecycle", "limits", "output"),
    *("phases", "polls", "retention", "snapshots", "step_commits", "titles", "turns"),
)
# So are the other stores and the count of bytes written. The tests that break the engine test only the checks.
NAMES_LEFT_OUT = ("redis", "postgres", "write_bytes_in_proportion", "is_noticed")


def test_the_engine_on_python_3_14(tmp_path):
    python, uv = tools.from_conda_forge("python-3.14", "python=3.14") / "python", (sys.executable, "-m", "uv")
    ignores = [f"--ignore=tests/engine/test_{it}.py" for it in FILES_LEFT_OUT]
    names = " and ".join(f"not {it}" for it in NAMES_LEFT_OUT)
    for command in (
        (*uv, "venv", "--python", python, tmp_path),
        (*uv, "pip", "install", "--python", tmp_path, "--editable", ".[all]", *NEEDS),
        (tmp_path / "bin" / "python", "-m", "pytest", "-q", "-m", "not install", "-k", names, *ignores, *TESTS),
    ):
        done = subprocess.run(list(map(str, command)), cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
