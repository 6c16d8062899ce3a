"""Checks the server's settings, its standbys, and the state of the store's tables. It writes nothing."""

from collections.abc import AsyncIterator, Mapping
from contextlib import closing
from typing import Final

import psycopg

from durabridge.stores.model import Finding
from durabridge.stores.postgres.server import Server
from durabridge.stores.postgres.session import Session
from durabridge.stores.postgres.writer import WAITING_FOR_STANDBY

OLD_TRANSACTION_MINUTES: Final = 10

_SETTINGS: Final = (
    "server_version",
    "fsync",
    "full_page_writes",
    "transaction_read_only",
    "synchronous_standby_names",
    "autovacuum",
    "track_counts",
)

_TABLES: Final = """
    SELECT coalesce(sum(pg_total_relation_size(it.oid)), 0)::bigint,
           string_agg(relname, ', ') FILTER (WHERE EXISTS (
               SELECT FROM pg_options_to_table(reloptions)
               WHERE CASE WHEN option_name = 'autovacuum_enabled' THEN NOT option_value::boolean END
           ))
    FROM pg_class AS it JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE nspname = $1 AND relkind = 'r'
"""

_OLDEST_TRANSACTION: Final = """
    SELECT date_part('epoch', now() - min(xact_start)) / 60 FROM pg_stat_activity
    WHERE backend_type = 'client backend' AND (backend_xid IS NOT NULL OR backend_xmin IS NOT NULL)
"""


async def examine(server: Server) -> list[Finding]:
    with closing(Session(server)) as session:
        try:
            await session.connect()
            rows = await session.ask("SELECT name, current_setting(name) FROM unnest($1::text[]) AS name", [*_SETTINGS])
            settings: dict[str, str] = dict(rows)
            return [
                Finding("ok", "store", f"The server is PostgreSQL {settings['server_version']}."),
                _durability(settings),
                await _standbys(session, settings),
                _hints(server),
                *[it async for it in _tables(server, session, settings)],
            ]
        except psycopg.Error as error:
            return [Finding("fault", "store", f"PostgreSQL cannot be used: {server.explain(error)}.")]


def _durability(settings: Mapping[str, str]) -> Finding:
    if settings["fsync"] == "off":
        return Finding("fault", "durability", "PostgreSQL runs with fsync off, so durabridge writes nothing to it.")
    if settings["full_page_writes"] == "off":
        text = "full_page_writes is off. A power cut can corrupt the database, unless its disk never tears a page."
        return Finding("warning", "durability", text)
    return Finding("ok", "durability", "PostgreSQL syncs every commit: fsync and full_page_writes are on.")


async def _standbys(session: Session, settings: Mapping[str, str]) -> Finding:
    if settings["transaction_read_only"] == "on":
        return Finding("warning", "writes", "This is a standby or a read-only role. Servers and workers cannot use it.")
    # A plain role can count the standbys, but cannot see which of them are synchronous.
    [(connected,)] = await session.ask("SELECT count(*) FROM pg_stat_replication")
    [(is_waiting,)] = await session.ask(WAITING_FOR_STANDBY)
    names = settings["synchronous_standby_names"]
    if names and (is_waiting or not connected):
        return Finding("fault", "replicas", f"Commits are waiting for a synchronous standby ({names}) that is away.")
    if names:
        return Finding("ok", "replicas", f"Each commit waits for a synchronous standby ({names}).")
    if connected:
        text = f"None of the {connected} standby(s) is synchronous, so promoting one can lose acknowledged tasks."
        return Finding("warning", "replicas", f"{text} Set synchronous_standby_names.")
    return Finding("ok", "replicas", "The server streams to no standby.")


def _hints(server: Server) -> Finding:
    if server.is_pooled:
        return Finding("ok", "hints", "A pooler is in between, so processes poll for each other's changes.")
    return Finding("ok", "hints", "The connection is direct, so processes hear of each other's changes at once.")


async def _tables(server: Server, session: Session, settings: Mapping[str, str]) -> AsyncIterator[Finding]:
    [(size, unvacuumed)] = await session.ask(_TABLES, server.url.schema)
    [(minutes,)] = await session.ask(_OLDEST_TRANSACTION)
    yield Finding("ok", "space", f"The store takes {size / 1e6:,.1f} MB.")
    result = "Dead rows pile up, and the store slows down."
    if "off" in (settings["autovacuum"], settings["track_counts"]):
        yield Finding("warning", "vacuum", f"Autovacuum is off. {result}")
    elif unvacuumed:
        yield Finding("warning", "vacuum", f"Autovacuum is off for these tables: {unvacuumed}. {result}")
    elif minutes and minutes > OLD_TRANSACTION_MINUTES:
        yield Finding("warning", "vacuum", f"A transaction has been open for {minutes:.0f} minutes. {result}")
    else:
        yield Finding("ok", "vacuum", "Autovacuum is on.")
