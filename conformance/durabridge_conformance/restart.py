"""One restart, shared by all the checks that need one: it happens when each of them has set its scene."""

import asyncio
import os
import signal
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

from durabridge_conformance.outcomes import CannotRun

LAST_MOMENT_SECONDS: Final = 0.15


class Restart:
    def __init__(self, checks: int) -> None:
        self.imminent = asyncio.Event()
        self.over = asyncio.Event()
        self._checks = checks
        self._ready: set[object] = set()

    def ready(self, check: object) -> None:
        """A check that has ended counts as ready."""
        self._ready.add(check)
        if len(self._ready) == self._checks:
            self.imminent.set()

    async def perform(self, restart: Callable[[], Awaitable[None]]) -> None:
        await self.imminent.wait()
        await asyncio.sleep(LAST_MOMENT_SECONDS)  # for what must be acknowledged just before the process dies
        await restart()
        self.over.set()


async def run_command(command: str, seconds: float) -> None:
    # A file, since a server that the command leaves running would hold a pipe open.
    with tempfile.TemporaryFile() as output:
        process = await asyncio.create_subprocess_shell(
            command, stdin=asyncio.subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
        try:
            await asyncio.wait_for(process.wait(), seconds)
        except TimeoutError:
            raise CannotRun(
                f"The restart command did not return in {seconds:g} s. It must start the server in the background."
            ) from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM) if os.name == "posix" else process.terminate()
        if process.returncode:
            output.seek(0)
            said = output.read().decode(errors="replace").strip()
            raise CannotRun(f"The restart command exited with {process.returncode}. {said}")
