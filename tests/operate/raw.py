"""All that a store's database holds, read without the store."""

import asyncio
import subprocess
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

import apsw
import psycopg
import redis
from psycopg import sql


class Raw(NamedTuple):
    """`sizes` has the entries in each table or key."""

    data: bytes
    sizes: dict


async def raw_contents(url):
    read = {"sqlite": _sqlite, "redis": _redis, "postgresql": _postgres}[urlsplit(url).scheme]
    return await asyncio.to_thread(read, url)


def _sqlite(url):
    path = Path(url.removeprefix("sqlite:///"))
    # In another process, since closing the file here would drop the store's locks.
    files = [it for it in path.parent.glob(f"{path.name}*") if it.is_file()]
    data = subprocess.run(["cat", *files], capture_output=True, check=True).stdout
    with closing(apsw.Connection(str(path))) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
        return Raw(data, {name: db.execute(f"SELECT count(*) FROM {name}").get for name in tables})


def _redis(url):
    address, _, prefix = url.partition("?prefix=")
    with redis.Redis.from_url(address, protocol=2) as client:
        read = {
            b"string": lambda key: [client.get(key)],
            b"hash": lambda key: [b" ".join(it) for it in client.hgetall(key).items()],
            b"zset": lambda key: client.zrange(key, 0, -1),
            b"set": client.smembers,
            b"list": lambda key: client.lrange(key, 0, -1),
            b"none": lambda key: [],
        }
        keys = [key for key in client.keys(f"{prefix}:*") if not key.endswith(b":wakes")]  # random ids of late tasks
        found = {key: read[client.type(key)](key) for key in keys}
    data = b"\n".join(it for key, entries in found.items() for it in (key, *entries))
    return Raw(data, {key: len(entries) for key, entries in found.items()})


def _postgres(url):
    address, _, query = url.partition("?")
    [schema] = parse_qs(query)["schema"]
    with psycopg.connect(address) as db:
        tables = [name for (name,) in db.execute("SELECT tablename FROM pg_tables WHERE schemaname = %s", [schema])]
        select = sql.SQL("SELECT * FROM {}")
        found = {name: db.execute(select.format(sql.Identifier(schema, name))).fetchall() for name in tables}
    return Raw(repr(found).encode(), {name: len(rows) for name, rows in found.items()})
