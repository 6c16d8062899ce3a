"""The ledger is a run's access to its task in the store: it claims the task, loads its records and commits changes.

Every commit is a compare-and-set on the task's header, under the run's lease. If someone else wrote first, such as a
client with an answer, the ledger reads the header again and retries. If the lease now belongs to another worker, it
raises `LeaseLost`. The header counts the run's commits, so one whose reply was lost is never applied twice.

The task's function never sees a store error. `patiently` retries an operation until the store is back. It gives up only
when the worker is shutting down, or when a stored value is damaged, in which case it blocks the task.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar, TypeVarTuple

from durabridge.contract import (
    Content,
    EventBody,
    FilePart,
    NotFound,
    Question,
    TaskKey,
    Unavailable,
)
from durabridge.engine.files.blobs import Blobs, link
from durabridge.engine.inheritance.records import NO_SPARES, SPARES, Spares
from durabridge.engine.runs.outages import Outages
from durabridge.engine.task import lifecycle
from durabridge.engine.task.applying import apply
from durabridge.engine.task.commands import Block, Checkpoint, Claim
from durabridge.engine.task.following import Followers
from durabridge.engine.task.header import (
    Header,
    emptied,
    files_in,
    new_lease,
    owner_of,
    read_header,
    to_commit,
    to_next_commit,
)
from durabridge.engine.task.lifecycle import LeaseLost
from durabridge.engine.task.mail import arrival_name, arrivals_in
from durabridge.engine.task.records import INPUT, PROBLEM, CallRecord, Input, read_all_calls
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
    """A new task that this worker claims in the very commit that creates it. `creating` is that commit, in flight."""

    header: Header
    input: Input
    creating: asyncio.Future[TaskKey]


class Ledger:
    def __init__(
        self, store: Store, header: Header, outages: Outages, followers: Followers, lease: str | None = None
    ) -> None:
        self.key = header.task.key
        self.header = header
        self.lease = lease or new_lease()
        self.calls: dict[str, CallRecord] = {}  # earlier runs' records that the function has yet to reach
        self.actions: dict[str, CallRecord] = {}
        self.spares = NO_SPARES
        self.mail: dict[str, bytes] = {}
        self.arrivals: dict[str, float] = {}  # when each piece of mail was stored
        self.give_up_at = math.inf
        self.store = store
        self._followers = followers
        self._outages = outages
        self._last_commit: Commit | None = None  # our last write of the header, if that is still the stored one
        self._links: dict[str, Records] = {}  # to the blobs that this run wrote
        self._input: Input | None = None
        self._mail_count = 0
        self._questions: tuple[object, dict[str, Question]] = (None, {})

    @property
    def _blobs(self) -> Blobs:
        return Blobs(self.store, self.patiently)

    def question(self, id: str) -> Question | None:
        """Return the open question with this id, as clients see it now."""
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
        """Wait for a preclaimed task to be stored, in place of `claim`. Return whether this run holds its lease."""
        self._input = preclaimed.input
        try:
            return await preclaimed.creating == self.key
        except Unavailable:  # it may have been stored all the same
            pass
        except Exception:  # the admission was refused, and its caller gets the error
            return False
        try:
            header = await self.patiently(read_header, self.store, self.key)
        except LeaseLost:  # the worker is shutting down, and the task was probably never stored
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
        """Read the mail up to the header's `count`. A run that is kept in memory reads only what is new."""
        if count == self._mail_count:
            return
        numbers = range(self._mail_count + 1, count + 1)
        is_little_new = len(numbers) <= max(1, count // 8)
        news = await self._read_each(map(arrival_name, numbers)) if is_little_new else {}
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
        """Store a file's bytes now. They become the task's when a commit has the returned part in its output."""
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
        links = [self._links.get(file.id, {}) for file in files_in(output)]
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
                has_blocked = isinstance(error, Damaged) and await self._block_for(error)
                if has_blocked or time.monotonic() > self.give_up_at:
                    raise LeaseLost from error
            await asyncio.sleep(pause)
            pause = min(pause * 2, 1)

    async def _block_for(self, damage: Damaged) -> bool:
        """Block the task, which would otherwise hold its slot for good. False if even that cannot be stored."""
        problem = f"{damage} Restore it from a backup, then resume the task."
        checkpoint = Checkpoint(self.lease, records={("about", PROBLEM): problem.encode()}, ending=Block())
        try:
            await apply(self.store, self.key, checkpoint)
        except (Unavailable, NotFound):
            return False
        return True
