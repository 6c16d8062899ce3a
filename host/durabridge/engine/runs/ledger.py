"""A run's one line to the store: its lease, its copy of the records, and its commits.

Store errors stop here. They are retried until the store is back, so the task's function never sees one.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar, TypeVarTuple

from durabridge.contract import (
    Artifact,
    Chunk,
    Content,
    EventBody,
    FilePart,
    Message,
    Question,
    TaskKey,
    Unavailable,
)
from durabridge.engine.files.blobs import Blobs, link
from durabridge.engine.inheritance.records import NO_SPARES, SPARES, Spares
from durabridge.engine.runs.damage import block
from durabridge.engine.runs.outages import Outages
from durabridge.engine.task import lifecycle
from durabridge.engine.task.commands import Checkpoint, Claim
from durabridge.engine.task.following import Followers
from durabridge.engine.task.header import Header, emptied, new_lease, owner_of, read_header, to_commit, to_next_commit
from durabridge.engine.task.lifecycle import LeaseLost
from durabridge.engine.task.mail import arrival_name, arrivals_in
from durabridge.engine.task.records import INPUT, CallRecord, Input, read_all_calls
from durabridge.engine.task.revising import revised
from durabridge.engine.task.snapshots import commit_with_snapshot, is_snapshot_due, read_content
from durabridge.stores import Commit, Damaged, Records, Store

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


@dataclass(slots=True)
class StagedCall:
    """A call's record, with what must be committed along with it.

    It is dropped if `unless` holds for the task as the commit finds it, which settles a race with a client.
    After the commit, `on_commit` is told whether it was saved.
    """

    name: str
    call: CallRecord
    output: tuple[EventBody, ...] = ()
    unless: Callable[[], bool] = bool
    on_commit: Callable[[bool], None] | None = None


@dataclass(frozen=True, slots=True)
class Preclaimed:
    """A task that is claimed in the commit that creates it."""

    header: Header
    input: Input
    creating: asyncio.Future[TaskKey]


class Ledger:
    def __init__(
        self, store: Store, header: Header, outages: Outages, followers: Followers, lease: str | None = None
    ) -> None:
        self.header = header
        self.lease = lease or new_lease()
        self.calls: dict[str, CallRecord] = {}  # of earlier runs, until the function comes to them
        self.actions: dict[str, CallRecord] = {}
        self.spares = NO_SPARES
        self.mail: dict[str, bytes] = {}
        self.arrivals: dict[str, float] = {}  # when each piece of mail was stored
        self.give_up_at = math.inf
        self.store = store
        self._followers = followers
        self._outages = outages
        self._last_commit: Commit | None = None  # that wrote the header, unless someone else may have since
        self._blobs = Blobs(store, self.patiently)
        self._links: dict[str, Records] = {}  # to the blobs that this run wrote
        self._input: Input | None = None
        self._mail_count = 0
        self._questions: tuple[object, dict[str, Question]] = (None, {})

    @property
    def key(self) -> TaskKey:
        return self.header.task.key

    def question(self, id: str) -> Question | None:
        """The one that clients see now."""
        questions = self.header.task.status.questions
        if self._questions[0] is not questions:
            self._questions = (questions, {it.id: it for it in questions})
        return self._questions[1].get(id)

    async def claim(self, seconds: float, *, early: bool = False) -> bool:
        self.lease = new_lease()
        change = lifecycle.decide(self.header, Claim(self.lease, seconds, early), self.store.now())
        if change is None:
            return False
        try:
            claimed = await self.store.commit(to_commit(change, self.header))
        except Unavailable as error:
            # Not sent again: by the time the store is back, the lease in it would be stale.
            self._outages.note(error)
            self.header = await self._read_header()
            return self.header.lease == self.lease
        if claimed:
            self.header = change.header
        return claimed

    async def adopt(self, preclaimed: Preclaimed) -> bool:
        """In place of `claim`."""
        self._input = preclaimed.input
        try:
            return await preclaimed.creating == self.key
        except Unavailable:  # it may have been stored all the same
            pass
        except Exception:  # refused, as whoever admits it is told
            return False
        try:
            header = await self.patiently(read_header, self.store, self.key)
        except LeaseLost:  # at a shutdown, and there is probably no task to warn of
            return False
        self.header = header or self.header
        return header is not None and header.lease == self.lease

    async def load(self) -> Input:
        if self._input is None:
            about = await self.patiently(self.store.records, self.key, "about", INPUT)
            self._input = Input.model_validate_json(about[INPUT])
        if self.header.retry_of:
            about = await self.patiently(self.store.records, self.key, "about", SPARES)
            self.spares = Spares.model_validate_json(about[SPARES])
        if self.header.fence > 1 or self.header.retry_of:
            self.calls = await self.patiently(read_all_calls, self.store, self.key)
            self.actions = {name: call for name, call in self.calls.items() if call.order}
        await self.load_mail(self.header.mail)
        return self._input

    async def load_mail(self, count: int) -> None:
        """Up to the header's count. A run that is kept in memory reads only what is new."""
        if count == self._mail_count:
            return
        numbers = range(self._mail_count + 1, count + 1)
        news = await self._read_each(map(arrival_name, numbers)) if len(numbers) <= max(1, count // 8) else {}
        if len(news) == len(numbers):
            news |= await self._read_each(arrivals_in(news))
        else:  # there is much that is new, or format 1 stored it without arrivals
            news = await self._read_mail()
        self.mail |= news
        self.arrivals |= arrivals_in(news)
        self._mail_count = count

    async def content(self, key: TaskKey, revision: int) -> Content:
        return await self.patiently(read_content, self.store, key, revision)

    async def file(self, key: TaskKey, id: str, offset: int | None) -> bytes | None:
        return await self._blobs.read(key, id, offset)

    async def keep_file(self, file: FilePart, source: AsyncIterable[bytes]) -> FilePart:
        """Store its bytes ahead. They become the task's with the commit that has the returned part in its output."""
        id, size = await self._blobs.write(owner_of(self.header.task.owner), source, holder=self.key)
        self._links[id] = link(id, size)
        return replace(file, id=id, size=size, data=None)

    async def refresh(self) -> None:
        """Catch up with what others wrote: an answer, a signal, a cancel or a takeover."""
        header = await self._read_header()
        if header.lease != self.lease:
            raise LeaseLost
        await self.load_mail(header.mail)
        self.header, self._last_commit = header, None

    async def commit(self, checkpoint: Checkpoint, entries: list[StagedCall]) -> None:
        done, saved = self.header.checkpoints + 1, entries
        while self.header.checkpoints < done:
            saved = [entry for entry in saved if not entry.unless()]
            change = lifecycle.decide(self.header, self._completed(checkpoint, saved), self.store.now())
            assert change is not None
            if is_snapshot_due(change.header):
                commit, header = await self.patiently(commit_with_snapshot, self.store, change, self.header)
            else:
                commit, header = to_next_commit(change, self.header, self._last_commit), change.header
            if await self.patiently(self._followers.commit, commit, header.task.revision):
                self.header = header
                if not commit.only_adds_records:
                    self._last_commit = emptied(commit)
            else:  # someone else wrote first, or an earlier try did apply and its reply was lost
                await self.refresh()
        names = set()
        for entry in saved:
            names.add(entry.name)
            if entry.call.order:
                self.actions[entry.name] = entry.call
        for entry in entries:
            if entry.on_commit:
                entry.on_commit(entry.name in names)

    def _completed(self, checkpoint: Checkpoint, entries: list[StagedCall]) -> Checkpoint:
        records, advanced, concludes = dict(checkpoint.records), False, False
        output: list[EventBody] = []
        for entry in entries:
            call = entry.call
            records["actions" if call.order else "calls", entry.name] = call.encode()
            output += entry.output
            advanced |= call.value is not None or call.failure is not None
            concludes |= bool(call.turn)
        output += checkpoint.output
        if self._links:
            records |= self._links_for(output)
        return revised(
            checkpoint, lease=self.lease, records=records, output=tuple(output), advanced=advanced, concludes=concludes
        )

    def _links_for(self, output: Iterable[EventBody]) -> Records:
        holders = [body.artifact if isinstance(body, Chunk) else body for body in output]
        parts = [part for it in holders if isinstance(it, Artifact | Message) for part in it.parts]
        links = [self._links.get(part.id, {}) for part in parts if isinstance(part, FilePart)]
        return {address: data for records in links for address, data in records.items()}

    async def _read_header(self) -> Header:
        header = await self.patiently(read_header, self.store, self.key)
        if header is None:
            raise LeaseLost
        return header

    async def _read_each(self, names: Iterable[str]) -> dict[str, bytes]:
        found = await asyncio.gather(*map(self._read_mail, names))
        return {name: data for mail in found for name, data in mail.items()}

    async def _read_mail(self, name: str | None = None) -> dict[str, bytes]:
        return dict(await self.patiently(self.store.records, self.key, "mail", name))

    async def patiently(self, operation: Callable[[*Arguments], Awaitable[T]], *arguments: *Arguments) -> T:
        pause = 0.02
        while True:
            try:
                return await operation(*arguments)
            except Unavailable as error:
                self._outages.note(error)
                has_blocked = isinstance(error, Damaged) and await block(self.store, self.key, self.lease, error)
                if has_blocked or time.monotonic() > self.give_up_at:
                    raise LeaseLost from error
            await asyncio.sleep(pause)
            pause = min(pause * 2, 1)
