"""The bytes of files, kept in pieces and stored once however many tasks use them.

A blob is a row of its own. Its header names its owner, and its records are the pieces, each written by one commit. An
upload or a task *holds* a blob by having a link to it among its own records, and a blob can be read only through a
link. The link is written after the last piece, so a file that was cut off is never usable.

A blob is removed when nothing holds it. No commit spans two rows, so a reference count could not be kept exact. Instead
the blob lists the rows that may hold it. It also joins the queue `BLOBS_IN_DOUBT` before every change that a crash
could leave half done: while it is written, before a link to it is made, and before a holder is removed. Once the change
must be over, `sweep` looks at the listed rows, and removes the blob if none has a link.
"""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Collection
from contextlib import aclosing, suppress
from dataclasses import replace
from io import BytesIO
from typing import Any, Final, Literal, TypeAlias
from weakref import WeakValueDictionary

from durabridge.contract import NotFound, Unavailable
from durabridge.engine.task.header import new_key, owner_text, read_header
from durabridge.engine.task.queues import BLOBS_IN_DOUBT
from durabridge.stores import Commit, Origin, Owner, Records, Row, Store

PIECE_BYTES: Final = 512 * 1024
"""The size of every piece but the last. It is part of the stored format, since a reader finds an offset by it."""

WRITERS: Final = 4
"""How many pieces a process writes at once. Any other commit may have to wait for that many."""

DOUBT_SECONDS: Final = 600
SWEEP_BATCH: Final = 32

_LINK: Final = "blob "

Attempter: TypeAlias = Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""Carries out one store operation, and may repeat it through an outage."""

Need: TypeAlias = Literal["held", "perhaps", "none"]

_gates: Final[WeakValueDictionary[tuple[int, str], asyncio.Semaphore]] = WeakValueDictionary()


def link(id: str, size: int) -> Records:
    """Make the record by which a holder links to a blob. Call `Blobs.expect` before storing it."""
    return {("about", _LINK + id): b"%d" % size}


class Blobs:
    def __init__(self, store: Store, attempt: Attempter = lambda operation: operation()) -> None:
        self._store = store
        self._attempt = attempt

    async def write(self, owner: Owner, source: AsyncIterable[bytes], holder: str | None = None) -> tuple[str, int]:
        """Store all that the source gives, and return the blob's id and size. If that fails, nothing stays."""
        id = new_key(owner)
        unstored = Row(id, "blob", 0, owner_text(owner).encode())
        first = self._next(unstored, _expecting(holder, 0) if holder else {})
        count = size = 0
        try:
            await self._attempt(lambda: self._store.create(first, Origin("blob", owner)))
            async for piece in _evenly(source):
                if not await self._attempt(lambda: self._add_piece(id, count, piece)):  # noqa: B023
                    raise Unavailable("The file took too long to arrive. Send it again.")
                count += 1
                size += len(piece)
        except BaseException:
            await asyncio.shield(self.discard(id))
            raise
        return id, size

    async def pieces(self, holder: str, id: str, offset: int = 0) -> AsyncGenerator[bytes]:
        """Yield the pieces of one of this holder's files. Raises `NotFound`, even midway if the file is removed."""
        size = await self._record(holder, "about", _LINK + id)
        if size is None:  # a small file, or one that came inside a message, is kept whole with its task
            yield (await self._file_record(holder, id))[offset:]
            return
        while offset < int(size):
            index, skipped = divmod(offset, PIECE_BYTES)
            yield (await self._file_record(id, str(index)))[skipped:]
            offset += PIECE_BYTES - skipped
            await asyncio.sleep(0)  # a store's read need not give the loop a turn

    async def read(self, holder: str, id: str, offset: int | None = None) -> bytes | None:
        """Read the whole file, or the one piece that starts at `offset`. None if the holder has no such file."""
        whole = BytesIO()
        try:
            async with aclosing(self.pieces(holder, id, offset or 0)) as pieces:
                if offset is not None:
                    return await anext(pieces, b"")
                async for piece in pieces:
                    whole.write(piece)
        except NotFound:
            return None
        return whole.getvalue()

    async def expect(self, id: str, holder: str) -> bool:
        """Keep the blob for a holder that is about to be stored with a link to it. False if it is gone."""
        return await self._amend(id, _expecting(holder, self._store.now() + DOUBT_SECONDS))

    async def lend(self, holder: str, id: str, borrower: str) -> Records:
        """Return the records that give one of this holder's files to a task that is about to be stored."""
        size = await self._record(holder, "about", _LINK + id)
        if size is not None and await self.expect(id, borrower):
            return link(id, int(size))
        return {("files", id): await self._file_record(holder, id)}

    async def held_by(self, holder: str) -> list[str]:
        about = await self._store.records(holder, "about")
        return [name.removeprefix(_LINK) for name in about if name.startswith(_LINK)]

    async def holders(self, id: str) -> dict[str, float]:
        """Return who may hold the blob, each with the time until which it is expected if not yet stored."""
        return {holder: float(until) for holder, until in (await self._store.records(id, "about")).items()}

    async def release(self, holder: str) -> list[str]:
        """Put its blobs in doubt, ahead of the holder's removal, and return them."""
        ids = await self.held_by(holder)
        for id in ids:
            await self._amend(id, _expecting(holder, 0))
        return ids

    async def remove_holder(self, holder: str, version: int, unless_conversation_has: Collection[str] = ()) -> bool:
        """Like `Store.remove`, but also remove the blobs that nothing else holds."""
        ids = await self.release(holder)
        if not await self._store.remove(holder, version, unless_conversation_has):
            return False
        for id in ids:
            row = await self._store.get(id)
            if row and await self._need(id) == "none":
                await self._remove(id, row.version)
        return True

    async def discard(self, id: str) -> None:
        """Remove a blob that was never linked to. During an outage, leave it to `sweep`."""
        with suppress(Unavailable):
            while row := await self._store.get(id):
                await self._remove(id, row.version)

    async def copy(self, row: Row, target: Store) -> None:
        """Copy a blob to another store a piece at a time. The copy's version tells how far an earlier try got."""
        holders = await self._store.records(row.key, "about")
        first = Commit(row.key, 1, row.header, target.now(), queue=BLOBS_IN_DOUBT.name, due_at=row.due_at)
        about: Records = {("about", holder): until for holder, until in holders.items()}
        await target.create(replace(first, records=about), Origin("blob", Owner(*json.loads(row.header))))
        while copy := await target.get(row.key):
            name = str(copy.version - 1)
            piece = await self._record(row.key, "files", name)
            if piece is None:
                return
            await target.commit(replace(first, version=copy.version + 1, records={("files", name): piece}))

    async def sweep(self) -> None:
        last = None
        while batch := await self._store.due(BLOBS_IN_DOUBT, SWEEP_BATCH, last):
            for last in batch:
                await self._settle(last.key)
                await asyncio.sleep(0)

    async def _settle(self, id: str) -> None:
        row = await self._store.get(id)
        if row is None or row.due_at is None or row.due_at > self._store.now():  # another process was quicker
            return
        need = await self._need(id)
        if need == "none":
            await self._remove(id, row.version)
        else:
            await self._store.commit(self._next(row, {}, is_in_doubt=need == "perhaps"))

    async def _need(self, id: str) -> Need:
        need: Need = "none"
        for holder, expected_until in (await self.holders(id)).items():
            # Read the header before the link: if the task had ended by then, it can make no link afterwards.
            header = await read_header(self._store, holder)
            if await self._record(holder, "about", _LINK + id):
                return "held"
            if expected_until > self._store.now() or (header and not header.task.status.state.is_terminal):
                need = "perhaps"
            await asyncio.sleep(0)
        return need

    async def _add_piece(self, id: str, index: int, piece: bytes) -> bool:
        async with self._gate("pieces", WRITERS):
            return await self._amend(id, {("files", str(index)): piece})

    async def _amend(self, id: str, records: Records) -> bool:
        """Add records to a blob. This raises its version, so a removal that was decided before them fails."""
        async with self._gate(id, 1):  # otherwise many tasks that start with one upload would keep conflicting
            while row := await self._store.get(id):
                if await self._store.commit(self._next(row, records)):
                    return True
        return False

    async def _remove(self, id: str, version: int) -> None:
        async with self._gate("removals", 1):  # otherwise a store may group many large ones into one long commit
            await self._store.remove(id, version)

    async def _record(self, key: str, section: Literal["about", "files"], name: str) -> bytes | None:
        data: bytes | None = (await self._attempt(lambda: self._store.records(key, section, name))).get(name)
        return data

    async def _file_record(self, key: str, name: str) -> bytes:
        data = await self._record(key, "files", name)
        if data is None:
            raise NotFound("File not found")
        return data

    def _next(self, row: Row, records: Records, *, is_in_doubt: bool = True) -> Commit:
        now = self._store.now()
        due_at = now + DOUBT_SECONDS if is_in_doubt else None
        queue = BLOBS_IN_DOUBT.name
        return Commit(row.key, row.version + 1, row.header, now, queue=queue, due_at=due_at, records=records)

    def _gate(self, name: str, width: int) -> asyncio.Semaphore:
        """Return a semaphore that all users of this store in the process share, for as long as any holds it."""
        return _gates.setdefault((id(self._store), name), asyncio.Semaphore(width))


def _expecting(holder: str, until: float) -> Records:
    return {("about", holder): repr(until).encode()}


async def _evenly(source: AsyncIterable[bytes]) -> AsyncGenerator[bytes]:
    """Regroup the source's bytes into pieces of PIECE_BYTES."""
    piece = bytearray()
    async for chunk in source:
        rest = memoryview(chunk).cast("B")
        while len(piece) + len(rest) >= PIECE_BYTES:
            room = PIECE_BYTES - len(piece)
            piece += rest[:room]
            rest = rest[room:]
            full, piece = bytes(piece), bytearray()
            yield full
        piece += rest
    if piece:
        yield bytes(piece)
