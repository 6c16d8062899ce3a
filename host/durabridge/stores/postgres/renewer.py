"""Renews leases on a blocking connection of its own, since the process's event loop may be blocked."""

import socket
import threading
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import psycopg

from durabridge.contract import Unavailable
from durabridge.stores.postgres.changes import failure, to_bytes
from durabridge.stores.postgres.server import Server
from durabridge.stores.postgres.session import PATIENCE_SECONDS


class Renewer:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._connection: psycopg.Connection[tuple[Any, ...]] | None = None
        self._generation = server.generation
        self._lock = threading.RLock()

    def renew(self, leases: Collection[tuple[str, str]], until: float) -> None:
        keys = [to_bytes(key) for key, _ in leases]
        tokens = [to_bytes(lease) for _, lease in leases]
        with self._lock:
            try:
                [(missed,)] = self._ask(f"CALL {self._server.schema}.renew(%s, %s, %s, NULL)", keys, tokens, until)
            except psycopg.Error as error:
                self.close()
                raise Unavailable from error
        if missed:
            raise failure("locked")

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    def _ask(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        if not (self._connection and self._generation == self._server.generation and _is_alive(self._connection)):
            self.close()
            self._generation = self._server.generation
            self._connection = psycopg.connect(**self._server.connection_arguments())
        watchdog = threading.Timer(PATIENCE_SECONDS, _cut, [self._connection])
        watchdog.start()
        try:
            return self._connection.execute(sql, parameters).fetchall()
        finally:
            watchdog.cancel()
            watchdog.join()


def _is_alive(connection: psycopg.Connection[Any]) -> bool:
    """False if the server has closed this idle connection. It asks the server nothing."""
    try:
        connection.pgconn.consume_input()  # any final message from the server
        connection.pgconn.consume_input()  # the end of the stream
    except psycopg.Error:
        return False
    return True


def _cut(connection: psycopg.Connection[Any]) -> None:
    with suppress(psycopg.Error, OSError), socket.socket(fileno=socket.dup(connection.fileno())) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)
