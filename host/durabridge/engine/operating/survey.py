"""Finds tasks across all owners, for an operator. Its memory does not grow with the number of finished ones."""

import asyncio
import json
import math
import re
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Final, Self, TypeAlias

from durabridge.contract import AUTH_REQUIRED, LISTED_STATES, InvalidInput, Page, State, Task, TaskKey
from durabridge.engine.task.header import UNFINISHED, Header, to_header
from durabridge.gateway.finding import folded
from durabridge.stores import Damaged, Listed, Row, Selection, Store

MOST_HELD: Final = 50_000
"""The most index entries that a search holds in memory. If it needs more, it scans the index again."""
READS_AT_ONCE: Final = 500
MOST_NAMED: Final = 10
ID_DIGITS: Final = 34

Position: TypeAlias = tuple[float, str]


@dataclass(frozen=True, slots=True)
class Filter:
    """Selects tasks. A field that is left out matches every task."""

    states: Collection[State] = ()
    name: str | None = None
    tenant: str | None = None
    actor: str | None = None
    id_end: str = ""
    text: str = ""  # matched against the title and name only, so that a search reveals no messages or results

    @classmethod
    def of(
        cls, states: Collection[State], name: str | None = None, tenant: str | None = None, owner: str | None = None
    ) -> Self:
        """Parse an operator's options. `owner` is `[TENANT/]ACTOR`, or only the actor if there is a `tenant`."""
        if owner and not tenant:
            tenant, _, owner = owner.rpartition("/")  # split at the last slash, since a tenant is often a URL
        return cls(states, name or None, tenant or None, owner or None)

    def searching(self, text: str) -> list[Self]:
        """List the filters to try in turn for a search: by id if the text could be one, and then by words."""
        id = as_id(text)
        as_words = replace(self, text=text)
        return [replace(self, id_end=id), as_words] if id else [as_words]

    @property
    def listed_states(self) -> frozenset[str]:
        also = [AUTH_REQUIRED] if State.INPUT_REQUIRED in self.states else []
        return frozenset([*self.states, *also]) or LISTED_STATES

    @property
    def words(self) -> list[bytes]:
        """List bytes that a matching header must contain. Text that JSON may escape is left out."""
        texts = (self.name, self.actor)
        return [it.encode() for it in texts if it and it.isascii() and json.dumps(it) == f'"{it}"']

    def matches(self, task: Task) -> bool:
        return (
            task.status.listed_state in self.listed_states
            and self.name in (None, task.manifest.name)
            and self.tenant in (None, task.owner.tenant_id)
            and self.actor in (None, task.owner.actor_id)
            and all(word in folded(f"{task.title} {task.manifest.name}") for word in folded(self.text).split())
        )


async def newest(store: Store, wanted: Filter, limit: int) -> list[Header]:
    """List the matching tasks whose status is newest, however many have to be read."""
    found: list[Header] = []
    before = None
    while True:
        more = await page(store, wanted, limit - len(found), before, MOST_HELD)
        found += more.items
        before = more.next
        if before is None or len(found) == limit:
            return found


async def page(store: Store, wanted: Filter, limit: int, before: Position | None, most_read: int) -> Page[Header]:
    """List the newest matching tasks. After `most_read` tasks the page ends early, and `next` continues it."""
    selection = Selection("task", wanted.listed_states, wanted.tenant, wanted.actor)
    listed = await newest_listed(store, selection, most_read + 1, before, lambda key: key.endswith(wanted.id_end))
    found: list[Header] = []
    done, end = 0, min(len(listed), most_read)
    while done < end and len(found) < limit:
        size = min(max(limit, done), READS_AT_ONCE, end - done)  # read more at once if few match
        batch = listed[done : done + size]
        headers = {it.task.key: it for it in await _read(store, (it.key for it in batch), wanted.words)}
        for _, key in batch:
            done += 1
            header = headers.get(key)
            if header and wanted.matches(header.task):
                found.append(header)
            if len(found) == limit:
                break
        await asyncio.sleep(0)
    return Page(tuple(found), listed[done - 1] if done < len(listed) else None)


async def newest_listed(
    store: Store,
    selection: Selection,
    count: int,
    before: Position | None = None,
    has_key: Callable[[str], bool] = bool,
) -> list[Listed]:
    """List the newest index entries, without reading any row. One that the scan gives twice is listed once."""
    best: list[Listed] = []
    floor: Position = (-math.inf, "")
    ceiling = before or (math.inf, "")
    async for batch in store.admin.scan(selection):
        best += [it for it in batch if floor < it < ceiling and has_key(it.key)]
        if len(best) > 2 * count:
            best = sorted(best, reverse=True)[:count]
            floor = best[-1]
        await asyncio.sleep(0)  # a store's read may not yield to the event loop
    latest = {it.key: it for it in sorted(best)}
    return sorted(latest.values(), reverse=True)[:count]


async def all_keys(store: Store, selection: Selection) -> set[str]:
    return {it.key async for batch in store.admin.scan(selection) for it in batch}


def as_id(text: str) -> str | None:
    """Parse a whole id, or a short one of its last eight or more digits. An owner's ids all begin alike."""
    digits = text.strip().lower()
    return digits if re.fullmatch(f"[0-9a-f]{{8,{ID_DIGITS}}}", digits) else None


async def whole_id(store: Store, given: str) -> TaskKey | None:
    """Expand a short id. Raises `InvalidInput` if it fits several tasks."""
    end = as_id(given)
    if end is None or len(end) == ID_DIGITS:
        return end
    listed = await newest_listed(store, Selection("task"), MOST_NAMED, has_key=lambda key: key.endswith(end))
    keys = sorted(it.key for it in listed)
    if len(keys) > 1:
        raise InvalidInput(f"The ids of several tasks end in {end}. Give a whole one: {', '.join(keys)}.")
    return keys[0] if keys else None


async def unfinished(store: Store) -> AsyncIterator[Header]:
    async for batch in store.admin.scan(Selection("task", UNFINISHED)):
        for header in await _read(store, (it.key for it in batch)):
            if not header.task.status.state.is_terminal:
                yield header


async def changed_between(store: Store, wanted: Filter, since: float, until: float) -> AsyncIterator[Header]:
    """Yield the matching tasks whose status is from this period, in any order, and perhaps twice."""
    async for batch in store.admin.scan(Selection("task", wanted.listed_states, wanted.tenant, wanted.actor)):
        for header in await _read(store, (it.key for it in batch if since <= it.updated_at <= until), wanted.words):
            if wanted.matches(header.task):
                yield header


async def each_once(store: Store, tenant: str | None, since: float) -> AsyncIterator[Header]:
    """Every task whose status is from `since` or later, however tasks change meanwhile. A damaged one raises.

    A finished task never moves in the index. So a task is either unfinished all through the first scan, which finds
    it, or is at rest all through the second.
    """
    moving = Selection("task", UNFINISHED, tenant, misses_none=True)
    recent = {it.key async for batch in store.admin.scan(moving) for it in batch if it.updated_at >= since}

    async def batches() -> AsyncIterator[list[TaskKey]]:
        async for batch in store.admin.scan(Selection("task", LISTED_STATES - set(UNFINISHED), tenant)):
            yield [it.key for it in batch if it.updated_at >= since and it.key not in recent]
        keys = sorted(recent)
        for start in range(0, len(keys), READS_AT_ONCE):
            yield keys[start : start + READS_AT_ONCE]

    async for keys in batches():
        for row in filter(None, await asyncio.gather(*map(store.get, keys))):
            yield to_header(row)


async def _read(store: Store, keys: Iterable[TaskKey], words: Collection[bytes] = ()) -> list[Header]:
    """Read headers. Parsing is most of the cost, so one that lacks any of the `words` is skipped unparsed."""
    rows = await asyncio.gather(*(unless_damaged(store, key) for key in keys))
    return [to_header(row) for row in rows if row and all(word in row.header for word in words)]


async def unless_damaged(store: Store, key: TaskKey) -> Row | None:
    """Read a row, or None if it is damaged. The store logs that, and one such row must not hide the others."""
    try:
        return await store.get(key)
    except Damaged:
        return None
