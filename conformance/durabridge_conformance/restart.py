"""One restart of the deployment, shared by all the checks that need one. It happens when all of them are ready."""

import asyncio
import os
import signal
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

from durabridge_conformance.outcomes import CannotRun

LAST_MOMENT_SECONDS: Final = 0.15


class Stage:
    """A barrier that opens when every check has reached it. Unlike `asyncio.Barrier`, a check need not wait there."""

    def __init__(self, checks: int) -> None:
        self.open = asyncio.Event()
        self._checks = checks
        self._come: set[object] = set()

    def reach(self, check: object) -> None:
        self._come.add(check)
        if len(self._come) == self._checks:
            self.open.set()


class Restart:
    """First all checks prepare their tasks. Then some make requests that must come just before the restart."""

    def __init__(self, checks: int) -> None:
        self.prepared = Stage(checks)
        self.imminent = Stage(checks)
        self.over = asyncio.Event()

    def ready(self, check: object) -> None:
        """A check that has ended counts as ready."""
        self.prepared.reach(check)
        self.imminent.reach(check)

    async def perform(self, restart: Callable[[], Awaitable[None]]) -> None:
        await self.imminent.open.wait()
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
                    if os.name == "posix":
                        os.killpg(process.pid, signal.SIGTERM)
                    else:
                        process.terminate()
        if process.returncode:
            output.seek(0)
            said = output.read().decode(errors="replace").strip()
            raise CannotRun(f"The restart command exited with {process.returncode}. {said}")
