"""The Lua scripts in `lua/`. They compare, write and index, and know no policy."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from importlib import resources
from itertools import chain
from typing import Any, Final

Command = tuple[Any, ...]

ALL: Final[list["Script"]] = []


class Script:
    def __init__(self, flags: str, *names: str) -> None:
        folder = resources.files(__package__) / "lua"
        parts = [(folder / f"{name}.lua").read_text(encoding="utf-8") for name in names]
        self.source = f"#!lua flags={flags}\n" + "".join(parts)
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()
        ALL.append(self)

    def __call__(self, keys: Sequence[str], *arguments: Any) -> Command:
        return ("EVALSHA", self.sha, len(keys), *keys, *arguments)


# A full Redis refuses a script that does not allow it. So new rows are refused, and old tasks still finish.
CREATE: Final = Script("", "rows", "write")
PROBE: Final = Script("", "probe")
COMMIT: Final = Script("allow-oom", "rows", "write")
REMOVE: Final = Script("allow-oom", "rows", "remove")
RENEW: Final = Script("allow-oom", "rows", "renew")
BARRIER: Final = Script("allow-oom", "barrier")
MARK: Final = Script("allow-oom", "mark")
SET_FORMAT: Final = Script("allow-oom", "format")
UPGRADE_NEXT: Final = Script("allow-oom", "upgrade_next")
UPGRADE_ROW: Final = Script("allow-oom", "rows", "upgrade_row")
EVENTS: Final = Script("no-writes", "events")
FIELDS: Final = Script("no-writes", "fields")
QUEUES: Final = Script("no-writes", "queues")
RANGES: Final = Script("no-writes", "ranges")


def must_last(command: Command) -> bool:
    """Whether a promise would break if Redis lost what this command writes."""
    return command[0] == "EVALSHA" and command[1] in (CREATE.sha, COMMIT.sha, PROBE.sha)


def counted(groups: Collection[Sequence[Any]]) -> list[Any]:
    """Flattens a list of groups into script arguments: their number, and then each group's values."""
    return [len(groups), *chain.from_iterable(groups)]


def named(fields: Mapping[str, Any]) -> list[Any]:
    return counted(fields.items())
