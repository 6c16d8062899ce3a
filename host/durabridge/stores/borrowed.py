"""Runs statements on a PostgreSQL connection of the user's, whichever library it is from.

Statements use the placeholders `$1`, `$2` and so on. A library is imported only when one of its connections is passed.
"""

import inspect
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Final, TypeAlias

from durabridge.contract import SetupError

Rows: TypeAlias = Sequence[Sequence[Any]]
Execute: TypeAlias = Callable[[str, Sequence[Any]], Awaitable[Rows]]
ExecuteBlocking: TypeAlias = Callable[[str, Sequence[Any]], Rows]

_NO_TRANSACTION: Final = "25P01"
_KNOWN: Final = "a connection of psycopg, asyncpg or Django, or a session or a connection of SQLAlchemy"


def borrow(connection: object) -> Execute:
    execute = _executor(connection)
    if not inspect.iscoroutinefunction(execute):
        raise TypeError(f"A {type(connection).__name__} blocks, so pass it to app.start_in_sync.")
    return execute


def borrow_blocking(connection: object) -> ExecuteBlocking:
    execute = _executor(connection)
    if inspect.iscoroutinefunction(execute):
        raise TypeError(f"A {type(connection).__name__} is async, so pass it to `await app.start_in`.")
    return execute


@asynccontextmanager
async def savepoint(execute: Execute) -> AsyncIterator[None]:
    """If the block fails, its statements are rolled back and the user's transaction can go on."""
    try:
        await execute("SAVEPOINT durabridge", ())
    except Exception as error:
        if sqlstate_of(error) != _NO_TRANSACTION:
            raise
        raise SetupError(
            "The connection is in autocommit mode and has no open transaction, so the task would start at once. "
            "Begin a transaction first."
        ) from None
    try:
        yield
    except BaseException:
        with suppress(Exception):  # the connection is broken, and the transaction is gone with it
            await execute("ROLLBACK TO SAVEPOINT durabridge", ())
            await execute("RELEASE SAVEPOINT durabridge", ())
        raise
    await execute("RELEASE SAVEPOINT durabridge", ())


def sqlstate_of(error: BaseException | None) -> str | None:
    """PostgreSQL's code for an error. Django and SQLAlchemy raise errors of their own from the driver's."""
    if error is None:
        return None
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or sqlstate_of(error.__cause__)


def _executor(connection: Any) -> Callable[..., Any]:
    libraries = {kind.__module__.partition(".")[0] for kind in type(connection).__mro__}
    is_async = inspect.iscoroutinefunction(getattr(connection, "execute", None))
    if "sqlalchemy" in libraries and hasattr(connection, "commit"):
        _require_postgres(_dialect_of(connection))
        return partial(_sqlalchemy_async if is_async else _sqlalchemy, connection)
    if "django" in libraries and hasattr(connection, "vendor"):
        _require_postgres(connection.vendor)
        return partial(_django, connection)
    if "psycopg" in libraries and hasattr(connection, "cursor"):
        return partial(_psycopg_async if is_async else _psycopg, connection)
    if "asyncpg" in libraries and hasattr(connection, "cursor"):
        return partial(_asyncpg, connection)
    raise TypeError(f"The transaction must be given as {_KNOWN}, and not as a {type(connection).__name__}.")


def _dialect_of(connection: Any) -> str:
    bound = connection.get_bind() if hasattr(connection, "get_bind") else connection
    return str(bound.dialect.name)


def _require_postgres(vendor: str) -> None:
    if vendor != "postgresql":
        raise SetupError(f"A task can be started in a transaction of PostgreSQL only, and this one is on {vendor}.")


async def _asyncpg(connection: Any, statement: str, values: Sequence[Any]) -> Rows:
    return [tuple(row) for row in await connection.fetch(statement, *values)]


async def _psycopg_async(connection: Any, statement: str, values: Sequence[Any]) -> Rows:
    from psycopg import AsyncRawCursor, rows

    async with AsyncRawCursor(connection, row_factory=rows.tuple_row) as cursor:
        await cursor.execute(statement.encode(), values, prepare=False)
        return await cursor.fetchall() if cursor.description else []


def _psycopg(connection: Any, statement: str, values: Sequence[Any]) -> Rows:
    from psycopg import RawCursor, rows

    with RawCursor(connection, row_factory=rows.tuple_row) as cursor:
        cursor.execute(statement.encode(), values, prepare=False)
        return cursor.fetchall() if cursor.description else []


def _django(connection: Any, statement: str, values: Sequence[Any]) -> Rows:
    with connection.cursor() as cursor:
        cursor.execute(*_with_names(statement, values, r"%(p\1)s"))
        return cursor.fetchall() if cursor.description else []


async def _sqlalchemy_async(connection: Any, statement: str, values: Sequence[Any]) -> Rows:
    return _rows_of(await connection.execute(*_as_text(statement, values)))


def _sqlalchemy(connection: Any, statement: str, values: Sequence[Any]) -> Rows:
    return _rows_of(connection.execute(*_as_text(statement, values)))


def _as_text(statement: str, values: Sequence[Any]) -> tuple[Any, Mapping[str, Any]]:
    from sqlalchemy import text

    # Without the brackets, SQLAlchemy would not see a name that has a cast after it.
    named, by_name = _with_names(statement, values, r"(:p\1)")
    return text(named), by_name


def _rows_of(result: Any) -> Rows:
    return [tuple(row) for row in result] if result.returns_rows else []


def _with_names(statement: str, values: Sequence[Any], placeholder: str) -> tuple[str, Mapping[str, Any]]:
    by_name = {f"p{number}": value for number, value in enumerate(values, 1)}
    return re.sub(r"\$(\d+)", placeholder, statement), by_name
