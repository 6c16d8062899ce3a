"""Delivers the webhooks of a supervisor that keeps bookmarks, through the courier (`gateway/courier.py`).

A *bookmark* says how far one subscription has been delivered. A process claims a due bookmark by setting its `due_at`
to the end of a lease. It then delivers a batch of events, and updates the bookmark again. If the process dies, the
bookmark becomes due when the lease ends.

Each update is a compare-and-set on the bookmark's note, and writes a note with a new random prefix. So only one process
wins a claim. A process stores nothing if another has taken over, or if the subscription was set again meanwhile.
"""

import asyncio
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Final

from durabridge.contract import Bookmark, Event, KeepsBookmarks, Supervisor, TaskKey, Unavailable
from durabridge.gateway.courier import AT_ONCE_TO_A_DESTINATION, Courier, Deliver, Progress, lease_seconds
from durabridge.logs import logger, type_and_message
from durabridge.settings import Settings

AT_ONCE: Final = 512
PAGE: Final = 256
POLL_SECONDS: Final = 0.25


class Webhooks:
    def __init__(
        self, supervisor: Supervisor, sinks: Mapping[str, Deliver], settings: Settings, now: Callable[[], float]
    ) -> None:
        assert isinstance(supervisor, KeepsBookmarks)
        self._supervisor = supervisor
        self._sinks = sinks
        self._settings = settings
        self._now = now
        self._courier = Courier(sinks, self._read, settings, now)
        self._running: dict[tuple[TaskKey, str], asyncio.Task[None]] = {}
        self._busy: Counter[str] = Counter()
        self._look_again = asyncio.Event()
        self._is_failing = False

    @asynccontextmanager
    async def delivering(self) -> AsyncIterator[None]:
        """On leaving, deliveries get `shutdown_seconds`. One that is cut off is made again when its lease ends."""
        looking = asyncio.create_task(self._keep_looking())
        try:
            yield
        finally:
            looking.cancel()
            await asyncio.wait([looking])
            running = list(self._running.values())
            if running:
                await asyncio.wait(running, timeout=self._settings.shutdown_seconds)
                for task in running:
                    task.cancel()
                await asyncio.wait(running)

    async def _keep_looking(self) -> None:
        while True:
            self._look_again.clear()
            try:
                await self._start_due()
                self._is_failing = False
            except Exception as error:
                if not self._is_failing:  # once for an outage, and not at every poll
                    logger.warning("The supervisor could not say which webhooks are due. %s", type_and_message(error))
                self._is_failing = True
            with suppress(TimeoutError):
                async with asyncio.timeout(self._settings.poll_seconds or POLL_SECONDS):
                    await self._look_again.wait()

    async def _start_due(self) -> None:
        """Leaves busy destinations out of the next page, so that one's backlog does not hide the others' bookmarks."""
        passed_over: set[str] = set()
        while len(self._running) < AT_ONCE:
            page = await self._supervisor.due_bookmarks(self._now(), frozenset(passed_over), PAGE)
            known = len(passed_over)
            for bookmark in page:
                subscription = bookmark.subscription
                is_full = self._busy[subscription.destination] >= AT_ONCE_TO_A_DESTINATION
                if is_full or subscription.sink not in self._sinks:
                    passed_over.add(subscription.destination)
                elif (bookmark.key, subscription.id) not in self._running and len(self._running) < AT_ONCE:
                    self._busy[subscription.destination] += 1
                    self._running[bookmark.key, subscription.id] = asyncio.create_task(self._run(bookmark))
            if len(page) < PAGE or len(passed_over) == known:
                return

    async def _run(self, bookmark: Bookmark) -> None:
        try:
            with suppress(Unavailable):
                await self._claim_and_deliver(bookmark)
        except Exception:
            logger.exception("The supervisor failed during a webhook of task %s. It will be tried again.", bookmark.key)
        finally:
            del self._running[bookmark.key, bookmark.subscription.id]
            self._busy -= Counter([bookmark.subscription.destination])

    async def _claim_and_deliver(self, due: Bookmark) -> None:
        progress = _progress_in(due)
        claimed = _moved(due, progress, self._now() + lease_seconds(self._settings))
        if not await self._supervisor.move_bookmark(due, claimed):
            return
        progress, due_at = await self._deliver_some(claimed, progress)
        await self._supervisor.move_bookmark(claimed, _moved(claimed, progress, due_at))
        if progress.cursor > due.cursor or due_at is None or due_at > self._now():  # otherwise this would busy-loop
            self._look_again.set()

    async def _deliver_some(self, claimed: Bookmark, progress: Progress) -> tuple[Progress, float | None]:
        task = await self._supervisor.get(claimed.key)
        # Read again, since two settings of a subscription have the same note until one of them is claimed.
        current = await self._supervisor.subscriptions(claimed.key) if task else ()
        subscription = next((it for it in current if it.id == claimed.subscription.id), None)
        if task is None or subscription is None:
            return progress, None
        progress = progress.caught_up(task, since=0, config="")
        progress, due_at = await self._courier.deliver_some(task, subscription, progress)
        if due_at is None and not (progress.given_up or task.status.state.is_terminal):
            return progress, self._now()  # which makes it due as soon as the task has another event
        return progress, due_at

    async def _read(self, key: TaskKey, after: int, limit: int) -> Sequence[Event]:
        return (await self._supervisor.events(key, after, wait=0))[:limit]


def _moved(bookmark: Bookmark, progress: Progress, due_at: float | None) -> Bookmark:
    note = f"{secrets.token_hex(8)} {progress.as_json()}"
    return replace(bookmark, cursor=progress.cursor, due_at=due_at, note=note)


def _progress_in(bookmark: Bookmark) -> Progress:
    stored = Progress.model_validate_json(bookmark.note.partition(" ")[2] or "{}")
    return stored.model_copy(update={"cursor": bookmark.cursor})
