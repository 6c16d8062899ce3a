"""Requests that stay open: a tool that is still working, or one that asks its questions on the connection.

Such a request is called a flight, and has landed once it has a response. It runs in its own asyncio task, because it
may outlive the step that began it: the step returns the tool's question, and a later one brings the answer. Later steps
find the flight by its key, which works only in the same process.
"""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from typing import Any, Final

import mcp_types as types
from mcp.client import ClientRequestContext

from durabridge.drivers.terminal import Listener, Progress
from durabridge_mcp.client.reading import progress_text
from durabridge_mcp.client.reports import ToolReport

FORGOTTEN_SECONDS: Final = 600
"""A flight that nobody has looked at for this long is closed. Its task has gone to another worker."""

_flights: Final[dict[str, "Flight"]] = {}


class Flight:
    """One open request. `forms` has the questions that the tool is waiting on, each with a future for its answer."""

    def __init__(
        self, key: str, fly: Callable[["Flight"], Coroutine[Any, Any, ToolReport]], listener: Listener | None
    ) -> None:
        self.listener = listener
        self.has_asked = False
        self.status = ""
        self.may_make_task = False
        self.forms: list[tuple[dict[str, Any], asyncio.Future[types.ElicitResult]]] = []
        self._key = key
        self._news = asyncio.Event()
        self._alarm: asyncio.TimerHandle | None = None
        self._task = asyncio.create_task(fly(self), context=contextvars.Context())
        _flights[key] = self

    @staticmethod
    def find(key: str) -> "Flight | None":
        return _flights.get(key)

    @property
    def has_landed(self) -> bool:
        return self._task.done()

    def outcome(self) -> ToolReport:
        return self._task.result()

    async def wait(self, seconds: float) -> None:
        """Waits until it lands or has a question, for at most `seconds`."""
        if self._alarm:
            self._alarm.cancel()
        if not self.listener:  # a person may think for any time, and the command's end closes the flight
            loop = asyncio.get_running_loop()
            self._alarm = loop.call_later(FORGOTTEN_SECONDS, self._forget, context=contextvars.Context())
        if not self.forms:
            self._news.clear()
            news = asyncio.create_task(self._news.wait())
            try:
                await asyncio.wait([self._task, news], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            finally:
                news.cancel()

    async def close(self) -> None:
        """Cancels the request if it is still open, which the SDK tells the server."""
        self._forget()
        await asyncio.gather(self._task, return_exceptions=True)

    async def elicit(self, context: ClientRequestContext, params: types.ElicitRequestParams) -> types.ElicitResult:
        answer = asyncio.Future[types.ElicitResult]()
        form = params.model_dump(by_alias=True, exclude_none=True), answer
        self.forms.append(form)
        self.has_asked = True
        self._news.set()
        try:
            return await answer
        finally:
            if form in self.forms:  # the server has stopped waiting
                self.forms.remove(form)

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        self.status = progress_text(progress, total, message)
        if self.listener:
            self.listener(Progress(self.status))

    def _forget(self) -> None:
        if _flights.get(self._key) is self:
            del _flights[self._key]
        if self._alarm:
            self._alarm.cancel()
        self._task.cancel()
