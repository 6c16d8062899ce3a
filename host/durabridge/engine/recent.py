"""JSON for one type, which remembers the values that it has lately written or read.

A task is read many times between two changes, by its pollers and its streams, and often by the process that wrote it.
"""

from collections import OrderedDict
from typing import Final, Generic, TypeVar

from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError

T = TypeVar("T")

KEPT: Final = 1024
SMALL_BYTES: Final = 2048


class RecentJson(Generic[T]):
    def __init__(self, type: type[T]) -> None:
        adapter = TypeAdapter(type)
        self.load_unshared = adapter.validator.validate_json
        self._dump = adapter.serializer.to_json
        self._values: OrderedDict[bytes, T] = OrderedDict()

    def dump(self, value: T, *, is_immutable: bool) -> bytes:
        """Raises for what could not be read back. A value that its maker could still change is not remembered."""
        try:
            data = self._dump(value, warnings="error")
        except PydanticSerializationError:  # perhaps only a list in place of a tuple
            self.load(data := self._dump(value, warnings=False))
        else:
            if is_immutable:
                self._keep(data, value)
        return data

    def load(self, data: bytes) -> T:
        """The value is shared, so it must not be changed."""
        if (value := self._values.get(data)) is None:
            self._keep(data, value := self.load_unshared(data))
        return value

    def _keep(self, data: bytes, value: T) -> None:
        if len(data) <= SMALL_BYTES:
            self._values[data] = value
            if len(self._values) > KEPT:
                self._values.popitem(last=False)
