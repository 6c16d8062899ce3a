"""The keys that a scan found, in a temporary file once they are many.

A scan is read to its end before anything is removed. While one is open, SQLite cannot reuse its write-ahead log.
"""

from collections.abc import Collection, Iterator
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import Final, Self

IN_MEMORY_BYTES: Final = 1024 * 1024


class Spool:
    def __enter__(self) -> Self:
        self.count = 0
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES, "w+")
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, keys: Collection[str]) -> None:
        self._file.write("".join(f"{key}\n" for key in keys))
        self.count += len(keys)

    def batches(self, size: int) -> Iterator[list[str]]:
        self._file.seek(0)
        while batch := [line.removesuffix("\n") for line in islice(self._file, size)]:
            yield batch
