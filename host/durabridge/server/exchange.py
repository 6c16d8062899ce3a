"""Ends a long request whose caller has left, or is no longer welcome. A blocking call can wait for days."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send


class Exchange:
    """The two ASGI channels of a request whose body has already been read."""

    def __init__(self, body: bytes, receive: Receive, send: Send) -> None:
        self._unread: list[Message] = [{"type": "http.request", "body": body}]
        self._receive = receive
        self._send = send
        self._started = self._finished = False

    async def receive(self) -> Message:
        return self._unread.pop() if self._unread else await self._receive()

    async def send(self, message: Message) -> None:
        self._started = True
        self._finished = message["type"] == "http.response.body" and not message.get("more_body")
        await self._send(message)

    async def run(
        self, served: Awaitable[None], is_welcome: Callable[[], Awaitable[bool]], every: float, expires_at: float | None
    ) -> bool:
        """False if the request had to be stopped."""
        loop = asyncio.get_running_loop()
        watchers: list[asyncio.Task[None]] = []

        def stop() -> None:
            if not self._finished and not limit.expired():
                limit.reschedule(0)

        async def until_gone() -> None:
            while (await self._receive())["type"] != "http.disconnect":
                pass
            stop()

        async def until_unwelcome() -> None:
            while await is_welcome():
                await asyncio.sleep(every)
            stop()

        # Most requests are over long before this, and so cost no extra tasks.
        timers = [
            loop.call_later(every, lambda: watchers.extend(map(loop.create_task, (until_gone(), until_unwelcome()))))
        ]
        if expires_at is not None and math.isfinite(expires_at):
            timers.append(loop.call_later(expires_at - time.time(), stop))
        try:
            async with asyncio.timeout(None) as limit:
                await served
        except TimeoutError:
            if not limit.expired():
                raise
        finally:
            for timer in timers:
                timer.cancel()
            for watcher in watchers:
                watcher.cancel()
        return not limit.expired()

    async def cut_short(self, scope: Scope, otherwise: Response) -> None:
        """Close a stream that had begun, or else answer with `otherwise`."""
        if not self._started:
            await otherwise(scope, self._receive, self._send)
        elif not self._finished:
            await self._send({"type": "http.response.body"})
