"""Copies a stopped deployment from one store to another.

No commit spans two rows, so the target carries a mark for as long as the copy is partial. No app starts on a marked
store, and only a marked or empty store is written to. So running a copy again completes it, and cannot bring back a
task that the new deployment has since finished or removed.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from typing import Final, NamedTuple

from durabridge.contract import SetupError
from durabridge.engine.files.blobs import PIECE_BYTES, Blobs
from durabridge.engine.operating.belonging import APP, app_of
from durabridge.engine.operating.survey import all_keys
from durabridge.stores import NOBODY, Commit, ConversationTaken, Origin, Row, Selection, Store

READS_AT_ONCE: Final = 16
BATCH_ROWS: Final = 512
BATCH_BYTES: Final = 8 * 1024 * 1024

PARTIAL: Final = "partial-copy"
"""The key of the row that marks a partial copy."""

_START_AFRESH: Final = "Migrate into an empty store."


class _Read(NamedTuple):
    """A row to copy. A file has no `dump`, since it is copied in pieces. `size` is the memory that it needs."""

    row: Row
    dump: tuple[Commit, Origin] | None
    size: int


async def require_whole(store: Store, shown: str) -> None:
    if await store.get(PARTIAL):
        raise SetupError(f"{shown} holds part of a copy. Run the same `durabridge migrate` again, to its end.")


async def check_source(source: Store) -> int:
    """Check the source and count its rows. Call this before opening the target, so a mistake creates nothing."""
    await _require_stopped(source, "source")
    await require_whole(source, "The source")
    total = await _count(source)
    if not total:
        raise SetupError("The source has no tasks. Check its URL, and its prefix or schema.")
    return total


async def copy_all(source: Store, target: Store, report: Callable[[int], None]) -> None:
    """Copy every row, and only read the source. `report` is given the number of rows done so far."""
    await _require_stopped(target, "target")
    ours, theirs = await app_of(source), await app_of(target)
    if ours and theirs and ours != theirs:
        raise SetupError(f"The target belongs to the app {theirs!r}, and the source to {ours!r}. {_START_AFRESH}")
    if not await _count(target):
        await target.create(Commit(PARTIAL, 1, b"", target.now()), Origin("setting", NOBODY))
    mark = await target.get(PARTIAL)

    done = 0
    async with aclosing(_batches(source)) as batches:
        async for batch in batches:
            copies = (_copy(source, target, read, may_write=bool(mark)) for read in batch)
            for error in await asyncio.gather(*copies, return_exceptions=True):
                if error:
                    raise error
            done += len(batch)
            report(done)
    await _require_stopped(source, "source")  # otherwise the copy may be inconsistent
    if await _count(source) != await _count(target):
        raise SetupError(f"The target holds tasks that the source does not. {_START_AFRESH}")
    if mark:
        if ours:
            await target.create(*await source.admin.dump(APP))
        await target.remove(PARTIAL, mark.version)


async def _batches(source: Store) -> AsyncGenerator[list[_Read]]:
    """Read rows in batches that are large enough for the target to write many with one sync."""
    batch: list[_Read] = []
    async with aclosing(_keys(source)) as few_keys:
        async for keys in few_keys:
            batch += await asyncio.gather(*(_read(source, key) for key in keys))
            if len(batch) >= BATCH_ROWS or sum(it.size for it in batch) >= BATCH_BYTES:
                yield batch
                batch = []
    yield batch


async def _read(source: Store, key: str) -> _Read:
    row = await source.get(key)
    if row is None:
        raise SetupError("The source changed during the copy. Stop every server and worker first.")
    if row.kind == "blob":
        return _Read(row, None, PIECE_BYTES)
    commit, origin = await source.admin.dump(key)
    parts = (commit.header, *commit.records.values(), *(event.data for event in commit.events))
    return _Read(row, (commit, origin), sum(map(len, parts)))


async def _copy(source: Store, target: Store, read: _Read, *, may_write: bool) -> None:
    row, key = read.row, read.row.key
    if may_write and read.dump is None:
        await Blobs(source).copy(row, target)
    elif may_write and read.dump:
        try:
            await target.create(*read.dump)
        except ConversationTaken:
            raise SetupError(f"Task {key}'s conversation has another owner in the target. {_START_AFRESH}") from None
    copied = await target.get(key)
    if copied is None:
        raise SetupError(f"The target is in use already, and lacks {key}. {_START_AFRESH}")
    if _state_of(copied) != _state_of(row):
        raise SetupError(f"The target already holds another state of {key}. {_START_AFRESH}")


def _state_of(row: Row) -> tuple[object, ...]:
    """Return what must match in a copy. A file's version need not, as it only counts the commits that wrote it."""
    return row.header, row.lease, None if row.kind == "blob" else row.version


async def _require_stopped(store: Store, which: str) -> None:
    others = await store.admin.other_processes()
    if others:
        raise SetupError(f"{others} other process(es) have the {which} open. Stop every server and worker first.")


async def _count(store: Store) -> int:
    return sum([len(keys) async for keys in _keys(store)])


async def _keys(store: Store) -> AsyncGenerator[Sequence[str]]:
    """Yield all keys, a few at a time, except those of settings, which belong to one store."""
    settings = await all_keys(store, Selection("setting"))
    async for batch in store.admin.scan(Selection()):
        keys = [it.key for it in batch if it.key not in settings]
        for start in range(0, len(keys), READS_AT_ONCE):
            yield keys[start : start + READS_AT_ONCE]
