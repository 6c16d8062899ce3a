"""Maps a row of store format 1 to the current model. The SQLite and Redis upgrades both use this.

Format 1 had no kinds: it told uploads and deliveries from tasks by made-up states. Its owner was one text. Headers,
events and records stay as they are, since the engine still reads them.
"""

import json
from typing import Final, NamedTuple

from durabridge.contract import SetupError
from durabridge.stores.model import NOBODY, Kind, Owner

NEW_DELIVERY: Final = b"{}"
"""Replaces the empty header of a delivery that no worker had taken yet."""


class NotUpgraded(SetupError):
    """An upgrade cannot be undone, so a store that is opened read-only raises this and is not upgraded."""

    def __init__(self, store: object) -> None:
        super().__init__(
            f"{store} is in the format of release 0.1.0, and this command changes nothing. "
            "Stop every old process, take a backup, and run: durabridge upgrade"
        )


class Upgraded(NamedTuple):
    """A row that has a `parent` had no owner, and gets its parent's."""

    kind: Kind
    state: str
    queue: str
    parent: str | None = None


def upgraded(key: str, state: str, queue: str) -> Upgraded:
    if state == "outbox":  # its queue was "/SINK DESTINATION 0"
        return Upgraded("delivery", "", queue.removeprefix("/").removesuffix(" 0"), key.partition(".")[0])
    if state == "upload":
        return Upgraded("upload", "", queue)
    return Upgraded("task", state, queue)


def owner_in(text: str) -> Owner:
    return Owner(*json.loads(text)) if text else NOBODY
