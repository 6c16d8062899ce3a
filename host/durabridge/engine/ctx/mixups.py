"""Notices when a replay is about to give one call the record of another.

A record is found by its name and checked by its arguments. That is not enough when the name comes from a counter
and the real inputs are hidden in a closure or in `self`: if the calls come in another order, they fit each other's
records. Hidden inputs cannot simply be compared, because programs keep timestamps and live objects there. So a
difference in them blocks the task only together with a sign of a mix-up:

- the call is made by another branch than before, or
- a captured value or an object has moved from one call to another, or is an item of a set, as in a loop over that set.
"""

import hashlib
import inspect
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from functools import partial
from itertools import islice
from types import FunctionType
from typing import Any, Final

from durabridge.engine.ctx.sharing import Shared
from durabridge.engine.runs.origins import variables_of
from durabridge.engine.task.records import CallRecord
from durabridge.engine.values.digests import SCALARS, fields_of

SKETCH_SIZE: Final = 64
_OBJECT: Final = "#"
"""Starts the names of `self` and of arguments that are not data."""


def hidden_in(fn: partial[Any]) -> dict[str, Any]:
    """What the function will work on that the digest of its arguments leaves out, by name."""
    hidden = {}
    for name, value in (*enumerate(fn.args), *fn.keywords.items()):
        if _is_plain_object(value):
            hidden[f"{_OBJECT}{name}"] = value
    function = getattr(fn.func, "__func__", fn.func)
    holder = getattr(fn.func, "__self__", fn.func)
    if type(holder) is not FunctionType and _holds_inputs(holder):
        hidden[f"{_OBJECT}self"] = holder
    return hidden | variables_of(function)


def _holds_inputs(holder: Any) -> bool:
    return bool(fields_of(holder)) or (_is_plain_object(holder) and not inspect.isroutine(holder))


class MixUps:
    def __init__(self, recorded: Iterable[CallRecord], shared: Shared) -> None:
        self._digests = Counter(call.digest for call in recorded if call.captured)
        self._shared = shared
        self._displaced: set[tuple[str, str]] = set()  # captured values that were not where they had been recorded
        self._set_items: set[Any] = set()

    def note_sets_in(self, arguments: Mapping[str, Any]) -> None:
        for value in islice(_parts(arguments, None, whole=True), 10_000):
            if isinstance(value, set | frozenset):
                self._set_items |= value

    def sketch(self, hidden: Mapping[str, Any]) -> dict[str, str]:
        return {name: _sketch(value, self._shared.state) for name, value in hidden.items()}

    def sign(
        self, fn: partial[Any], hidden: Mapping[str, Any], call: CallRecord, record: CallRecord | None
    ) -> str | None:
        """What shows that `record` is not this call's, or that this call's record went to another."""
        now, before = call.captured or {}, (record.captured if record else None) or {}
        has_data = not all(map(_is_plain_object, (*fn.args, *fn.keywords.values())))
        moved = [name for name, sketch in now.items() if (name, sketch) in self._displaced]
        if moved and before.get(moved[0]) != now[moved[0]]:
            return f"its {moved[0].lstrip(_OBJECT)!r} has the value that it had in another call"
        for name in (name for name in now.keys() & before.keys() if now[name] != before[name]):
            assert record is not None
            # A shared client changes all the time, and the arguments tell its calls apart.
            is_told_apart = name.startswith(_OBJECT) and has_data and self._digests[record.digest] == 1
            if record.branch != call.branch and not is_told_apart:
                return f"it is made by another branch, and with another {name.lstrip(_OBJECT)!r}"
            if _has_no_stable_order(hidden[name]):
                if hidden[name] in self._set_items:
                    return f"its variable {name!r} is another item of a set, whose order differs in each process"
                self._displaced.add((name, before[name]))
            elif not is_told_apart and self._is_made_by_run(hidden[name]):
                self._displaced.add((name, before[name]))
        return None

    def _is_made_by_run(self, value: Any) -> bool:
        is_users_object = _is_plain_object(value) and not self._shared.is_librarys(value)
        return is_users_object and value not in self._shared


def _has_no_stable_order(value: Any) -> bool:
    """Whether it could be an item of a set whose order changes from one process to the next."""
    try:
        hash(value)
    except TypeError:
        return False
    return isinstance(value, (str, bytes, tuple, Enum, *SCALARS)) or fields_of(value) is not None


def _is_plain_object(value: Any) -> bool:
    if not hasattr(value, "__dict__") or isinstance(value, type | Enum) or inspect.ismodule(value):
        return False
    return not type(value).__module__.startswith("durabridge.") and fields_of(value) is None


def _sketch(value: Any, state: Any) -> str:
    """A digest of a bounded sample, since a closure may hold a million documents."""
    hash = hashlib.sha256()
    for part in islice(_parts(value, state, whole=False), SKETCH_SIZE):
        if isinstance(part, str | bytes):
            text = repr((len(part), part[:2000], part[-2000:]))
        elif isinstance(part, int):
            text = hex(part)
        elif isinstance(part, (float, Enum, *SCALARS)):
            text = str(part)
        else:
            text = str(len(part)) if isinstance(part, list | tuple | deque | dict | set | frozenset) else ""
        hash.update(text.encode(errors="backslashreplace") + b"\0")
    return hash.hexdigest()[:8]


def _parts(root: Any, state: Any, *, whole: bool) -> Iterator[Any]:
    """Breadth first. Of a long list only the ends, where a transcript has its prompt and its news."""
    pending = deque([root])
    while pending:
        value = pending.popleft()
        yield value
        if value is state or isinstance(value, str | bytes | int | float):
            continue
        if isinstance(value, list | tuple):
            pending += value if whole or len(value) <= 6 else [*value[:2], *value[-4:]]
        elif isinstance(value, dict):
            pending += islice(value.values(), None if whole else 16)
        elif inspect.isfunction(value):
            pending += variables_of(value).values()
        elif _is_plain_object(value):
            pending += islice(vars(value).values(), 16)
        elif not type(value).__module__.startswith("durabridge.engine"):
            pending += (fields_of(value) or {}).values()
