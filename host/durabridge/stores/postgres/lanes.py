"""A queue of requests, and the few connections that serve it.

Callers only wait for a future, so a caller that is cancelled cannot disturb a connection. When a connection is lost or
cannot be made, all that is queued fails with it. So in an outage nobody waits for longer than one try takes.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextvars import Context
from typing import Final, Generic, NamedTuple, TypeVar

import psycopg

from durabridge.contract import Unavailable
from durabridge.stores.postgres.server import Server
from durabridge.stores.postgres.session import Session

Request = TypeVar("Request")
Reply = TypeVar("Reply")

GROUP_BYTES: Final = 4_000_000


class _Queued(NamedTuple, Generic[Request, Reply]):
    request: Request
    size: int
    reply: asyncio.Future[Reply]


class Lanes(Generic[Request, Reply]):
    """`serve` is given a connected session and up to `group_size` requests, and returns a reply for each."""

    def __init__(
        self,
        server: Server,
        serve: Callable[[Session, Sequence[Request]], Awaitable[Sequence[Reply]]],
        *,
        connections: int,
        group_size: int,
    ) -> None:
        self._serve = serve
        self._group_size = group_size
        self._sessions = [Session(server) for _ in range(connections)]
        self._idle = [*self._sessions]
        self._queues: dict[Hashable, deque[_Queued[Request, Reply]]] = {}
        self._working: set[asyncio.Task[None]] = set()
        self._resting: dict[Session, asyncio.Future[None]] = {}  # what the task of an idle session waits for
        self._is_closed = False
        self._loop = asyncio.get_running_loop()

    async def submit(self, request: Request, *, group: Hashable = None, size: int = 0) -> Reply:
        """Only requests with the same `group` are sent together."""
        if self._is_closed:
            raise Unavailable
        reply: asyncio.Future[Reply] = self._loop.create_future()
        self._queues.setdefault(group, deque()).append(_Queued(request, size, reply))
        if self._idle:  # the last one used, so that a quiet process keeps to one connection
            self._wake(self._idle.pop())
        return await reply

    async def close(self) -> None:
        self._is_closed = True
        self._fail_queue(None)
        for session in self._sessions:
            session.cut()
        for needed in self._resting.values():
            needed.cancel()
        if self._working:
            await asyncio.wait(self._working)
        for session in self._sessions:
            session.close()

    def _wake(self, session: Session) -> None:
        """Resumes the session's asyncio task. Starts one on first use, or if the program has cancelled every task."""
        needed = self._resting.pop(session, None)
        if needed and not needed.done():
            needed.set_result(None)
            return
        work = asyncio.create_task(self._work(session), context=Context())
        self._working.add(work)
        work.add_done_callback(self._working.discard)

    async def _work(self, session: Session) -> None:
        while True:
            try:
                while self._queues:
                    await self._serve_group(session)
            finally:
                self._idle.append(session)
            if self._is_closed:
                return
            needed = self._resting[session] = self._loop.create_future()
            await needed

    async def _serve_group(self, session: Session) -> None:
        group: Sequence[_Queued[Request, Reply]] = ()
        cause = None
        try:
            await session.connect()
            group = self._take_group()
            replies = await self._serve(session, [it.request for it in group]) if group else ()
            for waiting, reply in zip(group, replies, strict=True):
                if not waiting.reply.done():
                    waiting.reply.set_result(reply)
        except Exception as error:
            cause = error
            if not (session.is_connected and isinstance(error, psycopg.Error)):
                self._fail_queue(cause)
        finally:
            _fail(group, cause)

    def _take_group(self) -> Sequence[_Queued[Request, Reply]]:
        group: list[_Queued[Request, Reply]] = []
        size = 0
        name = next(iter(self._queues), None)
        queue = self._queues.pop(name, deque())
        while queue and len(group) < self._group_size and size < GROUP_BYTES:
            waiting = queue.popleft()
            if not waiting.reply.cancelled():
                group.append(waiting)
                size += waiting.size
        if queue:
            self._queues[name] = queue  # behind the others
        return group

    def _fail_queue(self, cause: Exception | None) -> None:
        while self._queues:
            _fail(self._queues.popitem()[1], cause)


def _fail(group: Sequence[_Queued[Request, Reply]], cause: Exception | None) -> None:
    for waiting in group:
        if not waiting.reply.done():
            error = Unavailable()
            error.__cause__ = cause.__cause__ if isinstance(cause, Unavailable) else cause
            waiting.reply.set_exception(error)
