"""Gives a script a virtual environment of its own, with the project installed. Standard library only."""

import ast
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
UV = "uv>=0.9,<1"
UV_VARIABLES = {  # for those of pip's settings that say where packages come from
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "no-index": "UV_OFFLINE",
    "trusted-host": "UV_INSECURE_HOST",
    "constraint": "UV_CONSTRAINT",
    "cert": "SSL_CERT_FILE",
    "proxy": "ALL_PROXY",
}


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
        _quietly(python, "-m", "pip", "install", UV)
        install = ("-m", "uv", "pip", "install", "--python", python, "--editable", f".[{extra}]")
        _quietly(python, *install, env=uv_environment(python))
        stamp.write_text(wanted)
    return python


def uv_environment(python):
    """uv is many times faster than pip, but does not read pip's settings by itself."""
    env = {"UV_INDEX_STRATEGY": "unsafe-best-match", **os.environ}  # which is how pip treats several indexes
    for name, value in _pip_settings(python).items():
        if name in UV_VARIABLES:
            separator = "," if name == "find-links" else " "
            env[UV_VARIABLES[name]] = separator.join(value.split())
    return env


def _pip_settings(python):
    listed = dict(line.split("=", 1) for line in _quietly(python, "-m", "pip", "config", "list").splitlines())
    settings = {}
    for section in ("global.", "install.", ":env:."):  # the last one wins
        for name, value in listed.items():
            if name.startswith(section):
                settings[name.removeprefix(section)] = ast.literal_eval(value)
    return settings


def run(*command):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # uv compiles nothing, so every process would
    try:
        sys.exit(subprocess.call([str(word) for word in command], cwd=ROOT))
    except KeyboardInterrupt:
        sys.exit(130)


def _quietly(*command, env=None):
    done = subprocess.run([str(word) for word in command], cwd=ROOT, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout
