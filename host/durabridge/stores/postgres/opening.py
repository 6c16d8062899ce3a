"""Opens a store, runs its background chores, and closes it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import partial
from typing import Final

import psycopg

from durabridge.contract import SetupError, Unavailable
from durabridge.stores.clock import SYNC_SECONDS, ServerClock
from durabridge.stores.interface import Access, Clock
from durabridge.stores.postgres import schema
from durabridge.stores.postgres.hints import PostgresHints
from durabridge.stores.postgres.reader import Reader
from durabridge.stores.postgres.renewer import Renewer
from durabridge.stores.postgres.server import Server
from durabridge.stores.postgres.session import Session
from durabridge.stores.postgres.store import PostgresStore
from durabridge.stores.postgres.url import PostgresUrl
from durabridge.stores.postgres.writer import Writer

HEARTBEAT_SECONDS: Final = 5
CLOSING_SECONDS: Final = 1


@asynccontextmanager
async def open_postgres(url: PostgresUrl, clock: Clock | None, access: Access) -> AsyncIterator[PostgresStore]:
    server = Server(url, writes=access != "read")
    async with AsyncExitStack() as stack:
        try:
            store_id = await _find_store(server, access)
            store = await _start(stack, server, store_id, clock, access)
        except (psycopg.Error, Unavailable) as error:
            cause = error.__cause__ if isinstance(error, Unavailable) else error
            reason = server.explain(cause) if isinstance(cause, psycopg.Error) else cause
            raise SetupError(f"Cannot open the store {url.shown}: {reason}.") from error
        yield store


async def _find_store(server: Server, access: Access) -> str:
    with closing(Session(server)) as session:
        try:
            await session.connect()
        except psycopg.OperationalError:
            if not server.accept_standby():
                raise
            await session.connect()
        return await schema.prepare(server, session, may_create=access == "create")


async def _start(
    stack: AsyncExitStack, server: Server, store_id: str, clock: Clock | None, access: Access
) -> PostgresStore:
    writer = Writer(server, store_id)
    reader = Reader(server, writer)
    renewer = Renewer(server)
    hints = PostgresHints(server, reader)
    stack.push_async_callback(asyncio.to_thread, renewer.close)
    stack.push_async_callback(reader.close)
    stack.push_async_callback(writer.close)
    if access != "read":
        await writer.heartbeat()
        stack.push_async_callback(_leave, hints, writer)
        heartbeats = _repeat(writer.heartbeat, HEARTBEAT_SECONDS)
        for chore in (heartbeats, hints.keep_listening(), hints.keep_polling(), hints.keep_sending()):
            _run_until_closed(stack, chore)
    if clock is None:
        clock = ServerClock()
        sync = partial(clock.sync, partial(_read_time, reader))
        await sync()
        _run_until_closed(stack, _repeat(sync, SYNC_SECONDS))
    return PostgresStore(server, reader, writer, renewer, hints, clock)


async def _read_time(reader: Reader) -> float:
    [(time,)] = await reader.ask("SELECT date_part('epoch', clock_timestamp())")
    return float(time)


async def _leave(hints: PostgresHints, writer: Writer) -> None:
    with suppress(Unavailable, TimeoutError):  # then the others poll, and this process's presence expires
        async with asyncio.timeout(CLOSING_SECONDS):
            await hints.send()
            await writer.leave()


async def _repeat(chore: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds)
        with suppress(Unavailable):  # requests and workers report an outage
            await chore()


def _run_until_closed(stack: AsyncExitStack, chore: Coroutine[None, None, None]) -> None:
    stack.push_async_callback(_stop, asyncio.create_task(chore))


async def _stop(chore: asyncio.Task[None]) -> None:
    """psycopg waits with `asyncio.wait_for`, which on Python 3.11 loses a cancel that comes just as the wait ends."""
    while chore.cancel():
        await asyncio.wait([chore], timeout=CLOSING_SECONDS)
