"""Keeps track of what a check has started, so that none of it is left running."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Final, TypeVar

import httpx2

from durabridge_conformance.traffic import root_cause

T = TypeVar("T")

UNKNOWN: Final = "(one whose start got no reply)"


class Started:
    def __init__(self) -> None:
        self.stoppers: dict[str, Callable[[str], Awaitable[bool]]] = {}  # by task id
        self._requests: list[asyncio.Task[Any]] = []

    async def by(self, request: Coroutine[Any, Any, T]) -> T:
        """Lets a request finish even if its check is cancelled, because the reply has the id of the task to stop."""
        task = asyncio.create_task(request)
        self._requests.append(task)
        return await asyncio.shield(task)

    async def stop_all(self, seconds: float) -> list[str]:
        """Returns the ids of the tasks that may still be running."""

        async def is_stopped(id: str) -> bool:
            with suppress(Exception):
                return await asyncio.wait_for(self.stoppers[id](id), seconds)
            return False

        replies = await asyncio.gather(
            *(asyncio.wait_for(it, seconds) for it in self._requests), return_exceptions=True
        )
        errors = [root_cause(it) for it in replies if isinstance(it, BaseException)]
        unanswered = [UNKNOWN for it in errors if isinstance(it, TimeoutError | httpx2.ReadTimeout)]
        stopped = await asyncio.gather(*map(is_stopped, self.stoppers))
        return [id for id, done in zip(self.stoppers, stopped, strict=True) if not done] + unanswered
