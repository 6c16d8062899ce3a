"""Short ids. They are the end of a task's id, since all of an owner's ids begin with the same two digits."""

import re
from typing import Final

from durabridge.cli.operating import on_store
from durabridge.contract import InvalidInput
from durabridge.stores import Selection, Store

MOST_SHOWN: Final = 10


def whole_id(url: str, given: str) -> str:
    """The id of the one task that ends in these eight or more digits. Anything else comes back as it is."""
    end = given.strip().lower()
    if not re.fullmatch("[0-9a-f]{8,33}", end):
        return given

    async def find(store: Store) -> str:
        scan = store.admin.scan(Selection("task"))
        keys = sorted({it.key async for batch in scan for it in batch if it.key.endswith(end)})
        if len(keys) > 1:
            shown = ", ".join(keys[:MOST_SHOWN])
            raise InvalidInput(f"The ids of {len(keys):,} tasks end in {end}. Give a whole one: {shown}.")
        return keys[0] if keys else given

    return on_store(url, find)
