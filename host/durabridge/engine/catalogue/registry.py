"""An app's tasks, by name and version."""

import inspect
import re
from collections.abc import Iterable
from itertools import chain

from durabridge.contract import SetupError
from durabridge.engine.catalogue.definition import Definition
from durabridge.engine.limits.limit import Declared


class Registry:
    """New tasks use the highest version of a name. Existing tasks stay on the version that they were admitted to."""

    def __init__(self) -> None:
        self._versions: dict[str, dict[str, Definition]] = {}
        self.latest: dict[str, Definition] = {}
        self.limits = Declared()

    def add(self, definition: Definition) -> None:
        self.limits.add(definition.limits, "tasks")
        name, version = definition.manifest.name, definition.manifest.version
        versions = self._versions.setdefault(name, {})
        if version in versions:
            raise SetupError(f"Task {name!r} is registered twice as version {version}.")
        versions[version] = definition
        self.latest[name] = versions[max(versions, key=_natural_order)]

    def named(self, task: object) -> Definition:
        """Find a definition by its function, or by its name, which gives the latest version."""
        if isinstance(task, str) and task in self.latest:
            return self.latest[task]
        for definition in chain(self.latest.values(), *(it.values() for it in self._versions.values())):
            if definition.fn == task:
                return definition
        if inspect.iscoroutine(task):
            task.close()
            raise TypeError("Pass the task and its arguments, not a call: ctx.run(task, name=value).")
        shown = getattr(task, "__name__", task)
        raise LookupError(f"{shown!r} is not a task of this app, which has: {', '.join(self.latest)}.")

    def require(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.latest:
                raise SetupError(f"The app has no task named {name!r}. It has: {', '.join(self.latest) or 'none'}.")

    def find(self, name: str, version: str) -> Definition | None:
        return self._versions.get(name, {}).get(version)


def _natural_order(version: str) -> list[int | str]:
    return [int(piece) if piece.isdigit() else piece for piece in re.split(r"(\d+)", version)]
