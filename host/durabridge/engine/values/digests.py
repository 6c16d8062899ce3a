"""How two calls are told apart: by a digest of their data. Digests are stored, so their form must never change.

A digest is the hash of a canonical JSON text. Keys and sets are sorted, models and dataclasses count as their
fields, and what is not data, such as a pool or a client, is left out.

An agent loop passes its whole transcript to every step, so writing that text anew each time would make a replay
quadratic. While the text of a value is written, a shallow copy is taken of each container in it. Comparing those is
far quicker than writing it again, and tells both whether a remembered text still holds and whether a step changed it.
"""

import copy
import dataclasses
import datetime
import hashlib
import json
import operator
from collections import deque
from collections.abc import Callable, Iterable, Sequence, Set
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from pathlib import PurePath
from typing import Any, Final, NamedTuple
from uuid import UUID

from pydantic import AnyUrl, BaseModel

SCALARS: Final = (Decimal, Fraction, UUID, PurePath, AnyUrl, range, datetime.date, datetime.time, datetime.timedelta)
STRETCH: Final = 32
"""The text of a long list is remembered in stretches of this many items."""

MEMO_BYTES: Final = 16 * 1024 * 1024
ITEM_BYTES: Final = 400
"""About what remembering an item costs, beside its text."""

_CONTAINERS: Final = (tuple, dict, list)
_NO_ITEMS: Final = '{"unordered": []}'
to_json: Final = json.JSONEncoder().encode


def digest(value: Any) -> str:
    """Return a digest that is the same in every process for the same data."""
    return Digester().digest(value, Copies())


def fields_of(value: Any) -> dict[str, Any] | None:
    """Return the fields of a model or a dataclass that count in a digest, or None for any other value."""
    if isinstance(value, BaseModel):
        return {name: getattr(value, name, None) for name in type(value).model_fields} | (value.model_extra or {})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value) if field.compare}
    return None


class Copies:
    """Containers, each with a shallow copy of what it held. Each stretch of a long list has its own, in `parts`."""

    __slots__ = ("live", "parts", "saved")

    def __init__(self) -> None:
        self.live: list[Any] = []
        self.saved: list[Any] = []
        self.parts: list[Copies] = []

    def add(self, live: Any, saved: Any) -> None:
        self.live.append(live)
        self.saved.append(saved)

    def by_id(self) -> dict[int, Any]:
        saved = dict(zip(map(id, self.live), self.saved, strict=True))
        for part in self.parts:
            saved |= part.by_id()
        return saved

    def still_hold(self) -> bool:
        try:
            return self.live == self.saved and all(part.still_hold() for part in self.parts)
        except Exception:  # something was replaced by a value that cannot be compared, such as an array
            return False


class _Stretch(NamedTuple):
    items: Sequence[Any]  # kept alive, so that no other object can get one of their ids
    text: str
    copies: Copies


class Digester:
    """Makes digests, and remembers the text of long lists from one to the next.

    `leave_out` is an object that never counts as data. `open_up` is called for each object of an unknown type, and may
    return the data in it.
    """

    def __init__(self, leave_out: object = None, open_up: Callable[[Any], Any] = lambda value: None) -> None:
        self._open_up = open_up
        self._leave_out = leave_out
        self._stretches: dict[int, _Stretch] = {}  # by the id of the first item
        self._bytes = 0
        self._set_aside: list[str] = []
        self._hashed: tuple[list[str], hashlib._Hash] = ([], hashlib.sha256())

    def digest(self, value: Any, copies: Copies) -> str:
        if self._bytes > MEMO_BYTES:
            self._stretches, self._bytes = {}, 0
        self._set_aside = []
        text = self._text(value, copies, (id(self._leave_out),))
        if not self._set_aside:
            return hashlib.sha256(text.encode()).hexdigest()[:32]
        *start, end = self._pieces(text)
        hash = self._hash_of(start)
        hash.update(end.encode())
        return hash.hexdigest()[:32]

    def _hash_of(self, pieces: list[str]) -> "hashlib._Hash":
        """Hash these pieces, resuming the last call's hash if they begin the same way, as a growing transcript does."""
        hashed, hash = self._hashed
        if pieces[: len(hashed)] != hashed:
            hashed, hash = [], hashlib.sha256()
        for piece in pieces[len(hashed) :]:
            hash.update(piece.encode())
        self._hashed = (pieces, hash)
        return hash.copy()

    def _pieces(self, text: str) -> list[str]:
        """Split the text and put its stretches back in.

        Until then a stretch is only its number between NULs, since copying its text at every level would be slow.
        """
        pieces = text.split("\0")
        pieces[1::2] = [self._set_aside[int(number)] for number in pieces[1::2]]
        return pieces

    def _whole(self, text: str) -> str:
        return "".join(self._pieces(text))

    def _text(self, value: Any, copies: Copies, within: tuple[int, ...]) -> str:
        kind = type(value)
        if kind is str:  # the commonest by far
            return to_json(value)
        if kind is int:
            return str(value)
        if kind in _CONTAINERS and id(value) not in within:
            return self._container(value, copies, (*within, id(value)))
        if isinstance(value, Enum):
            value = value.value
        if value is None or isinstance(value, str | int | float):
            return to_json(value)
        if isinstance(value, bytes | bytearray):
            if isinstance(value, bytearray):
                copies.add(value, bytes(value))
            return to_json({"bytes": hashlib.sha256(value).hexdigest()})
        if isinstance(value, SCALARS):
            return to_json({"scalar": str(value)})
        if id(value) in within:
            return "{}"
        within += (id(value),)
        fields = fields_of(value)
        if fields is not None:
            _copy_fields(value, fields, copies)
            return self._mapping(fields, copies, within)
        if isinstance(value, Set) and not isinstance(value, dict):
            if isinstance(value, set):
                copies.add(value, value.copy())
            return self._unordered([self._text(item, copies, within) for item in value])
        if isinstance(value, (*_CONTAINERS, deque)):
            return self._container(value, copies, within)
        return self._opened(value, copies, within)

    def _container(self, value: Any, copies: Copies, within: tuple[int, ...]) -> str:
        if not isinstance(value, tuple):
            copies.add(value, value.copy())
        if isinstance(value, dict):
            return self._mapping(value, copies, within) if value else _NO_ITEMS
        if len(value) < STRETCH:
            return f"[{self._items(value, copies, within)}]"
        items = list(value)
        stretches = [self._stretch(items[at : at + STRETCH], copies, within) for at in range(0, len(items), STRETCH)]
        return f"[{', '.join(stretches)}]"

    def _opened(self, value: Any, copies: Copies, within: tuple[int, ...]) -> str:
        data = self._open_up(value)
        if data is None:
            return "{}"
        if isinstance(data, str):  # it is a digest, so it can only be checked by making it again
            copies.add(_Anew(partial(self._open_up, value)), data)
        else:
            copies.add(vars(value), vars(value).copy())
        return self._text(data, copies, within)

    def _mapping(self, mapping: dict[Any, Any], copies: Copies, within: tuple[int, ...]) -> str:
        text = self._text
        return self._unordered(
            [f"[{text(key, copies, within)}, {text(item, copies, within)}]" for key, item in mapping.items()]
        )

    def _unordered(self, texts: list[str]) -> str:
        has_stretches = len(texts) > 1 and "\0" in "".join(texts)
        texts.sort(key=self._whole if has_stretches else None)
        return f'{{"unordered": [{", ".join(texts)}]}}'

    def _items(self, items: Iterable[Any], copies: Copies, within: tuple[int, ...]) -> str:
        return ", ".join([self._text(item, copies, within) for item in items])

    def _stretch(self, items: Sequence[Any], copies: Copies, within: tuple[int, ...]) -> str:
        if len(items) < STRETCH:
            return self._items(items, copies, within)
        known = self._stretches.get(id(items[0]))
        if known is None or not (all(map(operator.is_, items, known.items)) and known.copies.still_hold()):
            own = Copies()
            known = self._stretches[id(items[0])] = _Stretch(items, self._whole(self._items(items, own, within)), own)
            self._bytes += len(known.text) + STRETCH * ITEM_BYTES
        copies.parts.append(known.copies)
        self._set_aside.append(known.text)
        return f"\0{len(self._set_aside) - 1}\0"


class Arguments:
    """The arguments of one call, with their `digest` as it was when the call was made."""

    def __init__(self, value: Any, digester: Digester) -> None:
        self._value = value
        self._digester = digester
        self._copies = self._first_copies = Copies()
        self.digest = self._latest = digester.digest(value, self._copies)

    @property
    def can_change(self) -> bool:
        return len(self._copies.live) > 1 or bool(self._copies.parts)  # the keywords' dict is always there

    def have_changed(self) -> bool:
        """Whether the arguments have changed since this was last called."""
        if self._copies.still_hold():
            return False
        before, self._copies = self._latest, Copies()
        self._latest = self._digester.digest(self._value, self._copies)
        return self._latest != before

    def are_as_digested(self) -> bool:
        """Whether the arguments matched their first digest when `have_changed` last looked."""
        return self._latest == self.digest

    def as_they_were(self, value: Any) -> Any:
        """Return a part of the arguments as it was at the call, copying only what has changed and its containers."""
        return _rolled_back(value, self._first_copies.by_id(), ())


def _rolled_back(value: Any, saved: dict[int, Any], within: tuple[int, ...]) -> Any:
    attributes = getattr(value, "__dict__", None)
    live: Any = attributes if id(value) not in saved and id(attributes) in saved else value
    if id(value) in within or not (id(live) in saved or type(value) is tuple):
        return value
    before, within = saved.get(id(live), value), (*within, id(value))
    if isinstance(before, dict):
        now, items = list(live.values()), [_rolled_back(it, saved, within) for it in before.values()]
        restored: Any = copy.copy(before)
        restored.update(zip(before, items, strict=True))
    elif isinstance(before, list | deque | tuple):
        now, items = list(live), [_rolled_back(it, saved, within) for it in before]
        restored = type(before)(items)
    else:
        return value if live == before else type(value)(before)
    has_same_keys = not isinstance(before, dict) or list(live) == list(before)
    if has_same_keys and list(map(id, now)) == list(map(id, items)):
        return value
    if live is value:
        return restored
    twin = copy.copy(value)
    object.__setattr__(twin, "__dict__", restored)
    return twin


class _Anew:
    """Stands in `Copies` for something that cannot be copied. Comparing it calls a function for the current value."""

    def __init__(self, read: Callable[[], Any]) -> None:
        self._read = read

    def __eq__(self, saved: object) -> bool:
        return bool(self._read() == saved)


def _copy_fields(value: Any, fields: dict[str, Any], copies: Copies) -> None:
    attributes = getattr(value, "__dict__", {})
    if fields.keys() <= attributes.keys():
        copies.add(attributes, attributes.copy())
        if isinstance(value, BaseModel) and value.model_extra is not None:
            copies.add(value.model_extra, value.model_extra.copy())
    else:
        copies.add(_Anew(partial(fields_of, value)), fields)
