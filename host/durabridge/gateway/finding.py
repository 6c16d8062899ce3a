"""Finding tasks by what a list shows of them, and finding a task's children.

Titles may be encrypted at rest, so no store can index them. A search reads the owner's list in order instead, which
works with any supervisor. One call reads a bounded stretch of it, and says where the next should go on.
"""

import asyncio
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Final

from durabridge.contract import Identity, KeepsChildren, Page, Query, Supervisor, Task, TaskKey
from durabridge.gateway.views import TaskView, project_preview

BATCH: Final = 250
MOST_BATCHES: Final = 8
SHORTEST_ID: Final = 6
"""A shorter word would be found in many ids by chance."""


async def matching(supervisor: Supervisor, owner: Identity, query: Query, text: str) -> Page[Task]:
    """The tasks that have every word of the text. Only a page with no `next` says that there are no more."""
    if not text.strip():
        return await supervisor.list(owner, query)
    matches = _matcher(text)
    found: list[Task] = []
    before = query.before
    for _ in range(MOST_BATCHES):
        page = await supervisor.list(owner, replace(query, before=before, limit=BATCH, count=False))
        found += filter(matches, page.items)
        before = page.next
        if len(found) > query.limit:
            last = found[query.limit - 1]
            return Page(tuple(found[: query.limit]), (last.updated_at, last.key))
        if before is None:
            break
        await asyncio.sleep(0)  # a supervisor need not give the loop a turn
    return Page(tuple(found), before)


def _matcher(text: str) -> Callable[[Task], bool]:
    words = set(folded(text).split())

    def matches(task: Task) -> bool:
        preview = project_preview(task)
        shown = folded(f"{task.manifest.name} {task.title} {preview.message} {preview.reply}")
        return all(word in shown or (len(word) >= SHORTEST_ID and word in task.key.lower()) for word in words)

    return matches


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


class Children:
    def __init__(self, supervisor: Supervisor) -> None:
        self._keeper = supervisor if isinstance(supervisor, KeepsChildren) else None

    async def keys_of(self, parent: TaskView) -> Sequence[TaskKey]:
        """Whoever has the view may have these. Reading a child is checked as for any other task."""
        return await self._keeper.children(parent.key) if self._keeper else ()
