"""Starts `durabridge` by forking a process that has already done the imports, which take seconds.

Each fork is a real process with its own id, process group, folder, environment and output. Since only a parent can
learn how a process ended, the zygote first forks a keeper, which forks the command, waits for it, and sends its exit
code to the test.

This module imports only the standard library, so that a fork has nothing of the tests in it.
"""

import asyncio
import atexit
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path


async def fork(modules, arguments, *, cwd, env, stderr):
    """Runs `python -m durabridge` with these modules already imported."""
    zygote = _zygote(modules)
    assert await asyncio.to_thread(zygote.recv, 1, socket.MSG_PEEK), f"could not import {modules}"
    ours, theirs = socket.socketpair()
    reading, writing = os.pipe()
    with theirs, open(writing, "wb"):
        socket.send_fds(zygote, [b"!"], [theirs.fileno(), writing, stderr.fileno()])
    ours.sendall(json.dumps([arguments, cwd, env], default=os.fspath).encode() + b"\n")
    # Like a true start, this gives the loop no turn before the process exists, so a cancel cannot lose it.
    with ours.makefile("rb", buffering=0) as replies:
        return Fork(int(replies.readline()), ours, reading)


class Fork:
    """What the tests use of `asyncio.subprocess.Process`."""

    def __init__(self, pid, keeper, output):
        self.pid = pid
        self.returncode = None
        self.stdout = asyncio.StreamReader()
        self._watching = asyncio.create_task(self._watch(keeper, output))

    async def _watch(self, keeper, output):
        loop, protocol = asyncio.get_running_loop(), asyncio.StreamReaderProtocol(self.stdout)
        await loop.connect_read_pipe(lambda: protocol, os.fdopen(output, "rb", buffering=0))
        with keeper:
            keeper.setblocking(False)
            self.returncode = int(await loop.sock_recv(keeper, 16))

    async def wait(self):
        await asyncio.shield(self._watching)
        return self.returncode

    async def communicate(self):
        output = await self.stdout.read()
        await self.wait()
        return output, None

    def send_signal(self, number):
        if self.returncode is not None:
            raise ProcessLookupError
        with suppress(ProcessLookupError):  # it has ended, and the news is on its way
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@cache
def _zygote(modules):
    """Its socket, which becomes readable once the imports are done. The zygote ends when that closes."""
    ours, theirs = socket.socketpair()
    command, root = [sys.executable, "-m", __name__, *modules], Path(__file__).parents[1]
    with theirs:
        zygote = subprocess.Popen(command, cwd=root, stdin=theirs, stdout=subprocess.PIPE)
    atexit.register(zygote.communicate)
    atexit.register(ours.close)
    return ours


def _await_order():
    """Returns only in a keeper, with the order's file descriptors."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that keepers need no waiting for
    with socket.socket(fileno=os.dup(0)) as orders, open(os.devnull) as nothing, suppress(ConnectionError):
        os.dup2(nothing.fileno(), 0)
        orders.sendall(b"!")
        while descriptors := socket.recv_fds(orders, 1, 3)[1]:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return descriptors
            for it in descriptors:
                os.close(it)
    os._exit(0)


def _keep(test, stdout, stderr):
    """Returns only in the command's process, with the order."""
    with open(test, "rb", closefd=False) as orders:
        order = json.loads(orders.readline())
    if pid := os.fork():
        for it in (1, 2, stdout, stderr):
            os.close(it)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with suppress(OSError):
            os.write(test, b"%d" % code)
        os._exit(0)
    os.setpgid(0, 0)
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    os.write(test, b"%d\n" % os.getpid())
    for it in (test, stdout, stderr):
        os.close(it)
    return order


def _become(arguments, cwd, env):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[0] = os.getcwd()
    sys.argv[1:] = arguments
    runpy.run_module("durabridge", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    gc.disable()
    for module in sys.argv[1:]:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    _become(*_keep(*_await_order()))
