"""One connection, which is made when it is needed, and cut when the server does not answer in time.

A query is never cancelled. A cancel request would hang on a frozen server, and on a live one it would end a commit's
wait for the standby. The connection is closed instead, which fails the query at once.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Final

import psycopg
from psycopg.errors import Diagnostic

from durabridge.stores.postgres.server import GREETING, Server
from durabridge.stores.postgres.wire import Rows, Wire

PATIENCE_SECONDS: Final = 4
_TICK_SECONDS: Final = 0.5


class Silent(psycopg.OperationalError):
    def __init__(self) -> None:
        super().__init__("it did not answer in time")


class Unconfirmed(psycopg.OperationalError):
    def __init__(self) -> None:
        super().__init__("its synchronous standby has not confirmed a commit")


class _Watchdog:
    """It counts time in ticks, so that a blocked event loop is not taken for a silent server.

    Statements that follow each other share the ticks, so none needs a timer of its own.
    """

    def __init__(self, on_timeout: Callable[[], None]) -> None:
        self._seconds_left = math.inf
        self._on_timeout = on_timeout
        self._is_ticking = False

    def allow(self, seconds: float) -> None:
        self._seconds_left = seconds
        if self._is_ticking:
            self._seconds_left += _TICK_SECONDS  # the next tick may be about to fire
        else:
            self._tick_later()

    def rest(self) -> None:
        self._seconds_left = math.inf

    def _tick_later(self) -> None:
        self._is_ticking = True
        asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._is_ticking = False
        self._seconds_left -= _TICK_SECONDS
        if self._seconds_left <= 0:
            self._on_timeout()
        elif self._seconds_left < math.inf:
            self._tick_later()


class Session:
    """`hear` is given the payload of each notification."""

    def __init__(self, server: Server, hear: Callable[[str], None] = lambda _: None) -> None:
        self._server = server
        self._hear = hear
        self._wire: Wire | None = None
        self._watchdog = _Watchdog(self.cut)
        self._generation = server.generation
        self._was_cut = False
        self._is_unconfirmed = False

    @property
    def is_connected(self) -> bool:
        return self._wire is not None

    @property
    def is_usable(self) -> bool:
        """Whether it is connected, and no connection to the server has been lost since it connected."""
        return self._wire is not None and self._generation == self._server.generation and self._wire.is_alive()

    async def connect(self) -> None:
        if self.is_usable:
            return
        self.close()
        self._generation = self._server.generation
        connection = await psycopg.AsyncConnection.connect(**self._server.connection_arguments())
        connection.add_notice_handler(self._note)
        self._wire = Wire(connection, self._hear)
        try:
            announced_pid = connection.info.backend_pid
            [greeting] = await self.ask(GREETING)
            self._server.greet(announced_pid, greeting)
        except BaseException:
            self.close()
            raise

    def ask(self, sql: str, *parameters: object, seconds: float = PATIENCE_SECONDS) -> Awaitable[Rows]:
        """One statement, with $1 for its first parameter, on the connection that `connect` has made."""
        return self._answer(sql, parameters, seconds)

    async def run_script(self, sql: str, seconds: float) -> None:
        """Several statements, as one message and one transaction."""
        await self._answer(sql, None, seconds)

    async def listen(self) -> None:
        """Waits for notifications until the connection is no longer usable."""
        while self._wire and self.is_usable:
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._wire.closed.wait()

    def cut(self) -> None:
        """Make the query that is under way fail."""
        self._was_cut = True
        if self._wire:
            self._wire.close()

    def close(self) -> None:
        if self._wire:
            self._wire.close()
            self._wire = None

    async def _answer(self, sql: str, parameters: Sequence[object] | None, seconds: float) -> Rows:
        wire = self._wire
        assert wire is not None
        self._was_cut = self._is_unconfirmed = False
        self._watchdog.allow(seconds)
        try:
            rows = await wire.ask(sql, parameters)
        except psycopg.Error as error:
            if wire.closed.is_set() or isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                self.close()
                self._server.generation = max(self._server.generation, self._generation + 1)
            if self._was_cut:
                raise Silent from error
            raise
        finally:
            self._watchdog.rest()
        if self._is_unconfirmed:
            raise Unconfirmed
        return rows

    def _note(self, notice: Diagnostic) -> None:
        """Notices that a wait for the standby was cut short. The warning's text is localised, so its source is used."""
        if notice.source_function == "SyncRepWaitForLSN":
            self._is_unconfirmed = True
            self._server.doubt()
