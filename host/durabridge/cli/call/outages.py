"""Waits for a server that is away or busy, and tells the user once."""

import asyncio
import time

from durabridge.cli.call.errors import Unfinished
from durabridge.cli.call.terminal import Terminal
from durabridge.drivers import Unreachable, asked_pause


class OutageWaiter:
    def __init__(self, terminal: Terminal, patience: float) -> None:
        self._terminal = terminal
        self._patience = patience
        self._began: float | None = None
        self._is_refused = False  # the server answered, and did nothing

    async def wait_out(self, error: Exception) -> None:
        """Pauses once before a retry. Raises `Unfinished` if that would go past `--patience`."""
        self._is_refused = isinstance(error, Unreachable) and error.retry_after is not None
        refusal = f"The server refused the request ({error})."
        if self._began is None:
            self._began = time.monotonic()
            if self._patience:
                trouble = refusal if self._is_refused else f"The server is away ({error})."
                self._terminal.say(f"{trouble} Trying again for {self._patience:g} s.")
        away = time.monotonic() - self._began
        if away >= self._patience:
            raise Unfinished(refusal if self._is_refused else f"The server did not come back ({error}).")
        asked = asked_pause(error)
        if away + asked > self._patience:
            raise Unfinished(f"The server asks for a pause of {asked:g} s, which is past --patience ({error}).")
        backoff = min(0.1 + away / 10, 2)
        await asyncio.sleep(max(backoff, asked))

    def end(self) -> None:
        if self._began is not None:
            self._terminal.say("Accepted." if self._is_refused else "Reconnected.")
        self._began = None
