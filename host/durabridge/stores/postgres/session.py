"""One connection, which is made when it is needed, and cut when the server does not answer in time.

A query is never cancelled. A cancel request would hang on a frozen server, and on a live one it would end a commit's
wait for the standby. The socket is shut down instead, which fails the query at once.
"""

import asyncio
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Final, TypeAlias

import psycopg
from psycopg.errors import Diagnostic

from durabridge.stores.postgres.server import GREETING, Server

PATIENCE_SECONDS: Final = 4
_TICK_SECONDS: Final = 0.5

Rows: TypeAlias = Sequence[tuple[Any, ...]]
Connection: TypeAlias = psycopg.AsyncConnection[tuple[Any, ...]]


class Silent(psycopg.OperationalError):
    def __init__(self) -> None:
        super().__init__("it did not answer in time")


class Unconfirmed(psycopg.OperationalError):
    def __init__(self) -> None:
        super().__init__("its synchronous standby has not confirmed a commit")


class _Watchdog:
    """It counts time in ticks, so that a blocked event loop is not taken for a silent server."""

    def __init__(self, seconds: float, bite: Callable[[], None]) -> None:
        self._bite = bite
        self._tick(seconds)

    def cancel(self) -> None:
        self._timer.cancel()

    def _tick(self, left: float) -> None:
        if left > 0:
            self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick, left - _TICK_SECONDS)
        else:
            self._bite()


class Session:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._connection: Connection | None = None
        self._era = server.era
        self._was_cut = False
        self._is_unconfirmed = False

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    async def connect(self) -> Connection:
        if self._connection and self._era == self._server.era and is_alive(self._connection):
            return self._connection
        self.close()
        self._era = self._server.era
        self._connection = connection = await psycopg.AsyncConnection.connect(**self._server.connection_arguments())
        self._cursor = psycopg.AsyncRawCursor(connection)  # kept, since it remembers how to send its last statement
        connection.add_notice_handler(self._note)
        try:
            [greeting] = await self.ask(GREETING)
            self._server.greet(connection.info.backend_pid, greeting)
        except BaseException:
            self.close()
            raise
        return connection

    async def ask(self, sql: str, *parameters: object, seconds: float = PATIENCE_SECONDS) -> Rows:
        """One statement, with $1 for its first parameter, on the connection that `connect` has made."""
        with self._answering(seconds):
            cursor = await self._cursor.execute(sql, parameters, binary=True)
            return await cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else ()

    async def run_script(self, sql: str, seconds: float) -> None:
        """Several statements, as one message and one transaction."""
        with self._answering(seconds):
            await self._cursor.execute(sql)

    def cut(self) -> None:
        """Make the query that is under way fail."""
        self._was_cut = True
        if self._connection:
            cut(self._connection)

    def close(self) -> None:
        if self._connection:
            self._connection.pgconn.finish()
            self._connection = None

    @contextmanager
    def _answering(self, seconds: float) -> Iterator[None]:
        assert self._connection
        self._was_cut = self._is_unconfirmed = False
        watchdog = _Watchdog(seconds, self.cut)
        try:
            yield
        except psycopg.Error as error:
            if self._connection.closed or isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                self.close()
                self._server.era = max(self._server.era, self._era + 1)
            if self._was_cut:
                raise Silent from error
            raise
        finally:
            watchdog.cancel()
        if self._is_unconfirmed:
            raise Unconfirmed

    def _note(self, notice: Diagnostic) -> None:
        """The warning is known by where it comes from, since its text is in the server's language."""
        if notice.source_function == "SyncRepWaitForLSN":
            self._is_unconfirmed = True
            self._server.doubt()


def is_alive(connection: psycopg.BaseConnection[Any]) -> bool:
    """False if the server has closed this idle connection. It asks the server nothing."""
    try:
        connection.pgconn.consume_input()  # the server's last words
        connection.pgconn.consume_input()  # the end of the stream
    except psycopg.Error:
        return False
    return True


def cut(connection: psycopg.BaseConnection[Any]) -> None:
    with suppress(psycopg.Error, OSError), socket.socket(fileno=socket.dup(connection.fileno())) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)
