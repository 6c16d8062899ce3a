"""One connection to one primary. Whatever has queued up goes to it as one pipeline, and so shares one sync to disk.

None of redis-py's clients can take this over. They send a command again after a lost reply, and a script that timed
out may still have run. They take a connection from a pool for each command, while `WAIT` speaks only for the
connection that it is sent on. And their pipelines belong to one caller, while this one groups the commits of all.

If the primary has replicas, each pipeline ends with a small write, called the barrier, and a `WAIT`. `WAIT` covers only
what this connection wrote, so the barrier extends it to whatever the pipeline read of other processes' writes. No
caller gets a reply until enough replicas have the barrier.
"""

import asyncio
import contextvars
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, Final, NamedTuple

import redis
from redis.exceptions import AskError, NoScriptError, RedisError

from durabridge.logs import logger
from durabridge.stores.redis import replicas, scripts
from durabridge.stores.redis.connection import ask, check_kind, connect, exchange, name_of, read_info, why_unsafe
from durabridge.stores.redis.layout import Layout
from durabridge.stores.redis.scripts import Command
from durabridge.stores.redis.torn_writes import leave_old_log
from durabridge.stores.redis.url import Address, RedisUrl

REPLICA_WAIT_MS: Final = 2100
"""A little over the time after which a replica counts as silent."""
IDLE_SECONDS: Final = 0.25
INSPECT_SECONDS: Final = 1
BATCH: Final = 512
SPARE_BARRIERS: Final = 128


class NotReplicated(RedisError):
    """The commands ran, and a failover could still undo what they wrote or saw."""


class Unsafe(RedisError):
    """The command was not sent, because the server's settings could lose what it writes."""


class Pending(NamedTuple):
    command: Command
    is_asking: bool
    reply: asyncio.Future[Any]


class Node:
    """A write needs at least `floor` replicas. `replicas.py` works out whether it needs more."""

    def __init__(self, url: RedisUrl, layout: Layout, address: Address, logs: bool) -> None:
        self.floor = 0
        self.promotable: Collection[Address] = ()
        self._url = url
        self._layout = layout
        self._logs = logs
        self._connection = connect(url, address)
        self._attached: Collection[replicas.Replica] = ()
        self._unsafe: str | None = None
        self._barrier = layout.home.key("barrier")
        self._used_at = self._inspected_at = 0.0
        self._queued: list[Pending] = []
        self._sending: asyncio.Task[None] | None = None

    def submit(self, command: Command, is_asking: bool = False) -> asyncio.Future[Any]:
        """The future's result may be an error. `is_asking` is for a slot that is on its way to this node."""
        reply: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._queued.append(Pending(command, is_asking, reply))
        if self._sending is None or self._sending.done():
            # It serves every caller, so it must not count as the code of the task that happened to start it.
            self._sending = asyncio.create_task(self._send_queued(), context=contextvars.Context())
        return reply

    async def close(self) -> None:
        if self._sending:
            await asyncio.wait([self._sending])
        await self._connection.disconnect(nowait=True)

    async def _send_queued(self) -> None:
        while self._queued:
            batch, self._queued = self._queued[:BATCH], self._queued[BATCH:]
            try:
                await self._get_ready()
                await self._run(batch)
            except Exception as error:
                await self._connection.disconnect(nowait=True)
                # The commands that are still queued fail too, or they would wait for the same timeout again.
                batch, self._queued = batch + self._queued, []
                _answer(batch, [error] * len(batch))

    async def _get_ready(self) -> None:
        if self._connection.is_connected and time.monotonic() > self._used_at + IDLE_SECONDS:
            # The server may have closed an idle connection. Find that out now, so that no command fails for it.
            with suppress(redis.ConnectionError):
                await ask(self._connection, "PING")
        self._used_at = time.monotonic()
        if not self._connection.is_connected:  # it may be a new primary, or have restarted with other settings
            await check_kind(self._connection, self._url)
            if self._url.checks_durability:
                await leave_old_log(self._connection)
            await self._load_scripts()
            await self._inspect()
        elif self._unsafe or self._used_at > self._inspected_at + INSPECT_SECONDS:
            await self._inspect()

    async def _inspect(self) -> None:
        """Reads the server's settings and replicas, which can change at any time without notice."""
        self._inspected_at = time.monotonic()
        if not self._url.checks_durability:
            return
        self._attached = replicas.replicas_in(await read_info(self._connection, "replication"))
        unsafe = await why_unsafe(self._connection)
        if self._logs and unsafe != self._unsafe:
            if unsafe:
                logger.error("No task is admitted or advanced until this is put right. %s", unsafe)
            else:
                logger.warning("%s has safe settings again.", name_of(self._connection))
        self._unsafe = unsafe

    async def _run(self, batch: Sequence[Pending]) -> None:
        if self._unsafe:
            refused = [it for it in batch if scripts.must_last(it.command)]
            _answer(refused, [Unsafe(self._unsafe)] * len(refused))
        batch = [it for it in batch if not it.reply.done()]
        if not batch:
            return
        needed = self._needed()
        commands = [(it.command, it.is_asking) for it in batch]
        replies = await self._exchange(commands + (self._barrier_and_wait(needed) if needed else []))
        if any(isinstance(reply, NoScriptError) for reply in replies):
            await self._load_scripts()
        if needed:
            *replies, wrote, acknowledged = replies
            shortfall = await self._shortfall(wrote, acknowledged)
            if shortfall:
                replies = [it if isinstance(it, Exception) else NotReplicated(shortfall) for it in replies]
        _answer(batch, replies)

    def _needed(self) -> int:
        if not self._url.checks_durability:
            return self.floor
        return max(self.floor, replicas.needed(self._url, self.promotable, self._attached))

    def _barrier_and_wait(self, needed: int) -> list[tuple[Command, bool]]:
        barrier = scripts.BARRIER([self._barrier])
        return [(barrier, self._url.mode == "cluster"), (("WAIT", needed, REPLICA_WAIT_MS), False)]

    async def _shortfall(self, wrote: Any, acknowledged: Any) -> str | None:
        """Given the replies to the barrier and the `WAIT`, says why the batch is not safe yet, if it is not."""
        if isinstance(wrote, AskError | NoScriptError):  # MOVED is a kind of ASK
            await self._find_barrier()
            wrote, acknowledged = await self._exchange(self._barrier_and_wait(self._needed()))
        for reply in (wrote, acknowledged):
            if isinstance(reply, Exception):
                return str(reply)
        if acknowledged < self._needed():
            await self._inspect()  # the one that is missing may have gone silent, or begun a sync
        needed = self._needed()
        return f"{acknowledged} of {needed} replicas have it" if acknowledged < needed else None

    async def _find_barrier(self) -> None:
        """Finds a key that this node can write. All its partitions' slots may be moving, so spare keys are tried."""
        keys = [it.key("barrier") for it in self._layout.partitions]
        if self._url.mode == "cluster":
            keys += [f"{self._url.prefix}:{{{number}}}:barrier" for number in range(SPARE_BARRIERS)]
        replies = await self._exchange([(scripts.BARRIER([key]), self._url.mode == "cluster") for key in keys])
        written = (key for key, reply in zip(keys, replies, strict=True) if not isinstance(reply, Exception))
        self._barrier = next(written, self._barrier)

    async def _exchange(self, commands: Sequence[tuple[Command, bool]]) -> list[Any]:
        """Each command comes with whether `ASKING` goes before it, and the replies to those are left out."""
        sent: list[Command] = []
        places = []
        for command, is_asking in commands:
            if is_asking:
                sent.append(("ASKING",))
            places.append(len(sent))
            sent.append(command)
        replies = await exchange(self._connection, sent)
        return [replies[place] for place in places]

    async def _load_scripts(self) -> None:
        for reply in await exchange(self._connection, [("SCRIPT", "LOAD", it.source) for it in scripts.ALL]):
            if isinstance(reply, Exception):
                raise reply


def _answer(batch: Sequence[Pending], replies: Sequence[Any]) -> None:
    for queued, reply in zip(batch, replies, strict=True):
        if not queued.reply.done():
            queued.reply.set_result(reply)
