"""One pass over all that the subject has in the store."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Final, Self, TypeAlias

from durabridge.contract import LISTED_STATES, NotFound, Query, State, TaskKey, WrongState
from durabridge.engine.budgets.account_store import Address
from durabridge.engine.family.records import REPORT, effect, read_children
from durabridge.engine.files.blobs import Blobs
from durabridge.engine.operating import audit, interventions
from durabridge.engine.operating.erasure.outcome import Erasure, Left
from durabridge.engine.operating.erasure.spool import Spool
from durabridge.engine.operating.erasure.subject import Subject
from durabridge.engine.task.header import UNFINISHED, Header, owner_of, read_header, to_header
from durabridge.engine.upkeep.errands import Wake, try_to_wake
from durabridge.stores import Damaged, Kind, Owner, Row, Selection, Store

AT_ONCE: Final = 512
MOST_NAMED: Final = 100

_UNREADABLE: Final = (Damaged, ValueError)  # it cannot be decrypted, or is no header

OnProgress: TypeAlias = Callable[[int, int], None]
"""Is given the number of rows removed so far, and the expected total."""


@dataclass(frozen=True, slots=True)
class ErasureJob:
    """What the rounds share. `task_owner` is set if the subject is a task that existed when the erasure began."""

    store: Store
    subject: Subject
    task_owner: Owner | None
    is_dry: bool = False
    by: str = ""
    wake: Wake | None = None
    report: OnProgress = lambda done, total: None
    erasure: Erasure = field(default_factory=Erasure)


async def readable_header(store: Store, key: TaskKey) -> Header | None:
    try:
        return await read_header(store, key)
    except _UNREADABLE:
        return None


async def _version_of(store: Store, key: str) -> int | None:
    try:
        row = await store.get(key)
    except Damaged as damage:
        return damage.version
    return row.version if row else None


class Round:
    def __init__(self, job: ErasureJob) -> None:
        self.left: list[Left] = []
        self.left_count = 0
        self.is_waiting = False  # for tasks to end
        self._found = 0
        self._family: set[TaskKey] = set()  # if the subject is a task, that task and its descendants
        self._parents: set[TaskKey] = set()  # those of them that still have a child in the store
        self._canceled = 0
        self._job = job
        self._store = job.store
        self._subject = job.subject
        self._erasure = job.erasure
        self._blobs = Blobs(job.store)

    @property
    def work(self) -> int:
        """Measure what there was to do. A task that needed a cancel counts twice, so that this falls each round."""
        return self._found + self._canceled

    @property
    def is_stuck(self) -> bool:
        """Whether nothing was done, and nothing will change by itself."""
        return 0 < self.left_count == self.work and not self.is_waiting

    @classmethod
    async def run(cls, job: ErasureJob) -> Self:
        self = cls(job)
        with Spool() as tasks, Spool() as uploads, Spool() as files:
            await self._find(tasks, uploads, files)
            await self._erase_audit_of_family()  # first, since the family cannot be found once its tasks are gone
            unseen = tasks.count + uploads.count + files.count
            # Files go last, and one at a time, since each may be large.
            for spool, erase, at_once in (
                (tasks, self._erase_task, AT_ONCE),
                (uploads, self._erase_upload, AT_ONCE),
                (files, self._erase_file, 1),
            ):
                for keys in spool.batches(at_once):
                    for error in await asyncio.gather(*map(erase, keys), return_exceptions=True):
                        if error:
                            raise error
                    unseen -= len(keys)
                    job.report(self._removed, self._removed + unseen + self._canceled + self.left_count)
        await self._erase_usage()
        await self._erase_own("schedule")  # a worker that still declares one will store it again
        await self._erase_own(audit.KIND)
        if not self._found:
            await self._erase_own("limit")
        return self

    @property
    def _removed(self) -> int:
        return self._erasure.tasks + self._erasure.uploads + self._erasure.files

    async def _find(self, tasks: Spool, uploads: Spool, files: Spool) -> None:
        scan, subject = self._store.admin.scan, self._subject
        if subject.task:
            await self._find_family(subject.task, tasks)
            # Files are scanned, since a task has no record of those that it never finished writing.
            # One owner's keys share a prefix, which rules out most files even if the owner is no longer known.
            async for batch in scan(Selection("blob", None, *self._job.task_owner or ())):
                files.add([it.key for it in batch if it.key[:2] == subject.task[:2]])
            return
        # In this order, a task that ends meanwhile is not missed.
        for spool, selection in (
            (tasks, Selection("task", UNFINISHED, subject.tenant, subject.actor)),
            (tasks, Selection("task", LISTED_STATES - UNFINISHED, subject.tenant, subject.actor)),
            (uploads, Selection("upload", None, subject.tenant, subject.actor)),
            (files, Selection("blob", None, subject.tenant, subject.actor)),
        ):
            async for batch in scan(selection):
                spool.add([it.key for it in batch])
                await asyncio.sleep(0)  # a store's read may not yield to the event loop

    async def _find_family(self, key: TaskKey, tasks: Spool) -> bool:
        """Add a task and its descendants to `tasks`. Return False if the task is gone."""
        self._family.add(key)
        if await _version_of(self._store, key) is None:
            return False
        tasks.add([key])
        for child in await read_children(self._store, key):
            if await self._find_family(child, tasks):
                self._parents.add(key)
        return True

    async def _erase_task(self, key: TaskKey) -> None:
        try:
            header = await read_header(self._store, key)
        except _UNREADABLE:
            await self._erase_damaged(key)
            return
        if header is None:
            return
        self._found += 1
        # Its parent passes the cancel on, and spares a child that is part of its cleanup.
        parent = header.task.lineage[-1] if header.task.lineage and key != self._subject.task else None
        if self._job.is_dry:
            await self._foresee(header)
        elif header.task.status.state.is_terminal:
            await self._remove_task(header)
        elif not (header.cancel_requested or (parent and await readable_header(self._store, parent))):
            await self._cancel(key)
        else:
            self._leave(Left(key, "blocked" if header.task.status.state == State.BLOCKED else "unfinished", header))

    async def _erase_damaged(self, key: TaskKey) -> None:
        """Remove an unreadable task. No worker can run it, so there are no undos to wait for."""
        version = await _version_of(self._store, key)
        if version is None:
            return
        self._found += 1
        if self._job.is_dry or (key not in self._parents and await self._store.remove(key, version)):
            self._erasure.tasks += 1
            self._erasure.damaged += 1

    async def _cancel(self, key: TaskKey) -> None:
        self._canceled += 1
        self.is_waiting = True
        with suppress(NotFound, WrongState):  # it ended just now
            header = await interventions.cancel(self._store, key, by=self._job.by)
            self._erasure.canceled += 1
            if self._job.wake and not header.task.status.state.is_terminal:
                await try_to_wake(self._job.wake, key)

    async def _remove_task(self, header: Header) -> None:
        key = header.task.key
        if key in self._parents:  # it goes last, since its children are found through it
            return
        if parent := await self._waiting_parent(header):
            self._leave(Left(key, "parent", parent))
            return
        with suppress(Damaged):  # its files are erased later in the round anyway
            await self._blobs.release(key)
        # An unfinished turn may read this one again in a replay, and must find it as it was.
        if await self._store.remove(key, header.version, UNFINISHED):
            self._erasure.tasks += 1
        elif turn := await self._unfinished_turn(header):
            self._leave(Left(key, "conversation", turn))

    async def _waiting_parent(self, child: Header) -> Header | None:
        """Return the child's parent, if removing the child now would keep it from learning how the child ended."""
        report = await self._store.get(effect(child.task.key, REPORT).key) if child.task.lineage else None
        if report is None or report.due_at is None:
            return None
        parent = await readable_header(self._store, child.task.lineage[-1])
        return parent if parent and not parent.task.status.state.is_terminal else None

    async def _foresee(self, header: Header) -> None:
        turn = await self._unfinished_turn(header) if self._subject.task else None
        self._erasure.canceled += not header.task.status.state.is_terminal
        if turn:
            self._leave(Left(header.task.key, "conversation", turn))
        else:
            self._erasure.tasks += 1

    async def _unfinished_turn(self, header: Header) -> Header | None:
        task = header.task
        try:
            rows, _ = await self._store.list(owner_of(task.owner), Query(UNFINISHED, task.conversation_id, limit=2))
        except Damaged:
            if self._subject.task:
                raise
            return None  # that turn is erased too, and the next round finds it gone
        return next((to_header(row) for row in rows if row.key != task.key), None)

    async def _erase_upload(self, key: str) -> None:
        row = await self._store.get(key)
        if row is None:
            return
        self._found += 1
        if not self._job.is_dry:
            await self._blobs.release(key)
        if self._job.is_dry or await self._store.remove(key, row.version):
            self._erasure.uploads += 1

    async def _erase_usage(self) -> None:
        """Remove a whole tenant's account, once its tasks are gone. Erasing an owner or a task leaves the totals."""
        tenant = self._subject.tenant
        if tenant and not (self._subject.actor or self._job.is_dry or self._found):
            row = await self._store.get(Address.of_tenant(tenant).key)
            if row and not await self._store.remove(row.key, row.version):
                self._found += 1

    async def _erase_own(self, kind: Kind) -> None:
        subject = self._subject
        if subject.task or self._job.is_dry:
            return
        async for batch in self._store.admin.scan(Selection(kind, None, subject.tenant, subject.actor)):
            for listed in batch:
                await self._remove_row(listed.key)

    async def _erase_audit_of_family(self) -> None:
        if self._family and not self._job.is_dry:
            for key in await audit.keys_of(self._store, self._family):
                await self._remove_row(key)

    async def _remove_row(self, key: str) -> None:
        while version := await _version_of(self._store, key):
            await self._store.remove(key, version)

    async def _erase_file(self, id: str) -> None:
        """Remove a file that no task needs. When one task is erased, the upload that its file came from goes too."""
        holders, task = await self._blobs.holders(id), self._subject.task
        if task and self._family.isdisjoint(holders):
            return
        uploads, is_expected = [], False
        for key, expected_until in holders.items():
            try:
                holder = await self._store.get(key)
            except Damaged:
                holder = Row(key, "task", 0, b"")
            if holder is None:
                is_expected |= expected_until > self._store.now()
            elif holder.kind == "upload":
                uploads.append(key)
            elif self._stays(holder):
                return
        if task and is_expected:
            self._found += 1
            self._leave(Left(id, "expected"))
            return
        for key in uploads if task else ():
            await self._erase_upload(key)
        await self._remove_file(id, holders)

    async def _remove_file(self, id: str, holders: dict[str, float]) -> None:
        row = await self._store.get(id)
        if row is None:
            return
        self._found += 1
        has_new_holder = (await self._blobs.holders(id)).keys() != holders.keys()
        if self._job.is_dry or (not has_new_holder and await self._store.remove(id, row.version)):
            self._erasure.files += 1

    def _stays(self, task: Row) -> bool:
        """Whether a task that holds a file will outlast this round."""
        is_the_subjects = not self._subject.task or task.key in self._family
        would_be_gone = self._job.is_dry and is_the_subjects and not self.left_count
        return not would_be_gone

    def _leave(self, left: Left) -> None:
        self.left_count += 1
        self.is_waiting |= left.may_clear_soon
        if len(self.left) < MOST_NAMED:
            self.left.append(left)
