import asyncio
import json
import os
import pty
import sys
import tty
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from unittest.mock import patch

import pytest

from durabridge.cli import cli


@pytest.fixture
def store_url(sqlite_url):
    """A client cannot tell one store from another."""
    return sqlite_url


@pytest.fixture(params=["a2a", "mcp"])
def protocol(request):
    return request.param


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


entry_points = cache(metadata.entry_points)


@pytest.fixture
def call(tmp_path, monkeypatch):
    """The whole command, in a thread, on real files and sockets: a process would spend seconds on imports."""
    monkeypatch.setattr(metadata, "entry_points", entry_points)

    def run(words, typed, screen):
        (tmp_path / "stdin").write_bytes(typed if isinstance(typed, bytes) else typed.encode())
        with ExitStack() as stack:
            if screen:
                master, stdout = pty.openpty()
                tty.setraw(stdout)
                stack.callback(os.close, master)
            with ExitStack() as streams:
                for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
                    target = stdout if screen and name == "stdout" else tmp_path / name
                    streams.enter_context(patch.object(sys, name, streams.enter_context(open(target, mode))))
                code = cli(["call", *map(str, words)], standalone_mode=False)
                if screen:
                    os.write(stdout, b"\0")
                    out = b""
                    while not out.endswith(b"\0"):
                        out += os.read(master, 65536)
        out = out[:-1] if screen else (tmp_path / "stdout").read_bytes()
        return Done(code, out.decode(), (tmp_path / "stderr").read_text())

    async def call(*words, typed="", screen=False):
        return await asyncio.to_thread(run, words, typed, screen)

    call.said = lambda: (tmp_path / "stderr").read_text() if (tmp_path / "stderr").exists() else ""
    return call
