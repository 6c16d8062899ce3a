"""The Lua scripts in `lua/`. They compare, write and index, and know no policy."""

import hashlib
from collections.abc import Sequence
from importlib import resources
from typing import Any, Final

Command = tuple[Any, ...]


class Script:
    def __init__(self, name: str, shebang: str = "") -> None:
        self.source = shebang + (resources.files(__package__) / "lua" / f"{name}.lua").read_text(encoding="utf-8")
        self._sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()

    def __call__(self, keys: Sequence[str], *arguments: Any) -> Command:
        return ("EVALSHA", self._sha, len(keys), *keys, *arguments)


# A full Redis refuses a script that does not allow it. So new tasks are refused, and old ones still finish.
CREATE: Final = Script("write", "#!lua\n")
COMMIT: Final = Script("write", "#!lua flags=allow-oom\n")
REMOVE: Final = Script("remove")
RENEW: Final = Script("renew")
EVENTS: Final = Script("events")
FIELDS: Final = Script("fields")
QUEUES: Final = Script("queues")
BARRIER: Final = Script("barrier")
RAISE_FORMAT: Final = Script("format")
ALL: Final = (CREATE, COMMIT, REMOVE, RENEW, EVENTS, FIELDS, QUEUES, BARRIER, RAISE_FORMAT)
