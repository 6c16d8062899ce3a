"""Statements on an open connection, through libpq's own non-blocking calls.

A task waits for every commit, so the cost of a round trip is part of each step. A psycopg cursor takes a lock, sets a
timer and registers the socket with the event loop for each statement. Here the socket is watched for as long as the
connection lives. psycopg still makes the connection, adapts the values and classifies the errors.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult

Rows: TypeAlias = Sequence[tuple[Any, ...]]
Connection: TypeAlias = psycopg.AsyncConnection[tuple[Any, ...]]


class Wire:
    """One statement at a time. `hear` is given the payload of each notification."""

    def __init__(self, connection: Connection, hear: Callable[[str], None]) -> None:
        self.connection = connection
        self.closed = asyncio.Event()
        self._libpq = connection.pgconn
        self._values = Transformer(connection)
        self._hear = hear
        self._answered: asyncio.Future[bool] | None = None  # whether the answer came to its end
        self._results: list[PGresult] = []
        self._loss = psycopg.OperationalError("the connection is closed")
        self._is_sending = False
        self._loop = asyncio.get_running_loop()
        self._socket = self._libpq.socket
        self._loop.add_reader(self._socket, self._receive)

    def is_alive(self) -> bool:
        """Reads an idle connection, in case it closed and the event loop has not seen that yet. Sends nothing."""
        self._receive()  # any final message from the server
        self._receive()  # the end of the stream
        return not self.closed.is_set()

    async def ask(self, sql: str, parameters: Sequence[object] | None) -> Rows:
        """With None for `parameters`, it may be several statements."""
        values = self._values
        dumped = values.dump_sequence(parameters or (), [PyFormat.AUTO] * len(parameters or ()))
        answered = self._answered = self._loop.create_future()
        try:
            if parameters is None:
                self._libpq.send_query(sql.encode())
            else:
                self._libpq.send_query_params(sql.encode(), dumped, values.types, values.formats, Format.BINARY)
            self._send_rest()
            is_whole = await answered
        except BaseException:  # otherwise the next statement would receive the rest of this one's answer
            self.close()
            raise
        return self._rows(is_whole)

    def close(self) -> None:
        if self.closed.is_set():
            return
        self.closed.set()
        for stop_watching in (self._loop.remove_reader, self._loop.remove_writer):
            with suppress(OSError):  # libpq closes a socket that has failed
                stop_watching(self._socket)
        self._libpq.finish()
        self._end_statement()

    def _rows(self, is_whole: bool) -> Rows:
        """A server that ends the connection may first say why."""
        results, self._results = self._results, []
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise error_from_result(result)
        if not is_whole:
            raise self._loss
        self._values.set_pgresult(results[-1])
        rows: Rows = self._values.load_rows(0, results[-1].ntuples, tuple)
        self._values.set_pgresult(None, set_loaders=False)  # or it would hold on to a large one
        return rows

    def _send_rest(self) -> None:
        try:
            has_more = bool(self._libpq.flush())
        except psycopg.OperationalError as error:
            self._lose(error)
            return
        if has_more and not self._is_sending:
            self._loop.add_writer(self._socket, self._send_rest)
        elif self._is_sending and not has_more:
            self._loop.remove_writer(self._socket)
        self._is_sending = has_more

    def _receive(self) -> None:
        libpq = self._libpq
        try:
            libpq.consume_input()
            while self._answered and not libpq.is_busy():
                result = libpq.get_result()
                if result is None:
                    self._end_statement()
                else:
                    self._results.append(result)
            while notification := libpq.notifies():
                self._hear(notification.extra.decode())
        except psycopg.OperationalError as error:
            self._lose(error)

    def _lose(self, error: psycopg.OperationalError) -> None:
        self._loss = error
        self.close()

    def _end_statement(self) -> None:
        answered, self._answered = self._answered, None
        if answered and not answered.done():
            answered.set_result(not self.closed.is_set())
