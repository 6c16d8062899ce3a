"""Gets rid of what is left of removed rows, while other processes go on writing.

Every connection that writes has `secure_delete` on, so SQLite zeroes what it frees. That takes SQLite 3.55: earlier
versions leave copies of the cells that they move. What remains is the earlier versions of pages, in the WAL and in the
main file, and a checkpoint that empties the WAL replaces them all.
"""

import asyncio
import time
from typing import Final

import apsw

from durabridge.contract import Unavailable
from durabridge.stores.sqlite.connections import waiting_at_most
from durabridge.stores.sqlite.writer import Writer

TRY_MILLISECONDS: Final = 250  # for locks, while other writes wait
PAUSE_SECONDS: Final = 0.15  # a writer that waits for the lock tries every 0.1 s
GIVE_UP_SECONDS: Final = 10

DONE: Final = "The bytes of the removed rows were overwritten in the file and its -wal. Backups still have them."
PREVENTED: Final = (
    "The bytes of the removed rows may still be in the file and its -wal, because another program is in the middle "
    "of reading it or never stops writing to it, such as a backup or a sqlite3 shell. "
    "Run this again when that has finished."
)


async def scrub(writer: Writer) -> str:
    """On the writer's own connection. SQLite's locks keep no queue, so a busy writer would starve any other."""
    deadline = time.monotonic() + GIVE_UP_SECONDS
    while not await writer.write(empty_the_wal, in_transaction=False):
        if time.monotonic() > deadline:
            raise Unavailable(PREVENTED)
        await asyncio.sleep(PAUSE_SECONDS)
    return DONE


def empty_the_wal(db: apsw.Connection) -> bool:
    try:
        with waiting_at_most(db, TRY_MILLISECONDS):
            db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
    except apsw.BusyError:
        return False
    return True
