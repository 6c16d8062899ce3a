"""Gives a script a virtual environment of its own, with the project installed. Standard library only."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def prepare(name, extra):
    """Returns the environment's Python. Installs again only when `pyproject.toml` has changed."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"durabridge needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    folder = ROOT / name
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    stamp, wanted = folder / "installed-from", f"{ROOT}\n{(ROOT / 'pyproject.toml').read_text()}"
    if not (python.exists() and stamp.exists() and stamp.read_text() == wanted):
        print(f"Installing durabridge[{extra}] into {name} (once)...", flush=True)
        if not python.exists():
            _quietly(sys.executable, "-m", "venv", folder)
        _quietly(python, "-m", "pip", "install", "--editable", f".[{extra}]")
        stamp.write_text(wanted)
    return python


def run(*command):
    try:
        sys.exit(subprocess.call([str(word) for word in command], cwd=ROOT))
    except KeyboardInterrupt:
        sys.exit(130)


def _quietly(*command):
    done = subprocess.run([str(word) for word in command], cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
