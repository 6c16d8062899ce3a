"""The format: which keys there are, and what is in them.

Everything about a task is in one partition, named by the first digit of its key, and a partition's keys share a hash
tag. A single server has one partition, and a Cluster sixteen.

    row:KEY            hash    the header, and what is compared and indexed
    events:KEY         hash    id -> status event
    lasting:KEY        hash    id -> message or chunk
    SECTION:KEY        hash    name -> record
    due                zset    "QUEUE|TIME|KEY"
    listed             zset    "SCOPE|STATE|TIME|KEY", "INBOX|TIME|KEY", "outbox|KEY" and, if blocked, "stuck|KEY"
    retry:HASH         string  the task of an owner's idempotency key
    conversation:HASH  string  its owner

A task is listed in two scopes: its owner's hash, and "in" with a hash of the owner and the conversation. So only
owners' entries start with a hex digit, and one range holds every task once.

The two sorted sets have no scores, and are read by ranges of text. That makes each one key, which a script can
declare before it knows the old entry, and Cluster needs every key declared.
"""

import hashlib
import itertools
import struct
from dataclasses import dataclass
from typing import Final

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

FORMAT: Final = 2
"""Format 2 has the keys of format 1. Its records and events have fields that a reader of format 1 would misread."""
CLUSTER_PARTITIONS: Final = 16


@dataclass(frozen=True, slots=True)
class Partition:
    base: str
    slot: int

    def key(self, kind: str, name: str | None = None) -> str:
        return f"{self.base}{kind}" if name is None else f"{self.base}{kind}:{name}"


class Layout:
    def __init__(self, prefix: str, count: int) -> None:
        tags = [_tag(index, count) for index in range(count)]
        self.partitions = [Partition(f"{prefix}:{{{tag}}}:", key_slot(tag.encode())) for tag in tags]
        self.home = self.partitions[0]  # of what there is only one of
        self.changes = f"{prefix}:changes"
        self.wakes = self.home.key("wakes")

    def of(self, id: str) -> Partition:
        """A task's, or a conversation's. One that the engine named is in its owner's partition."""
        digit = "0123456789abcdef".find(id[:1])
        return self.partitions[(digit if digit >= 0 else int(hashed(id)[0], 16)) % len(self.partitions)]


def _tag(index: int, count: int) -> str:
    """The first that falls in the index's own share of the slots, so that partitions spread evenly over nodes."""
    candidates = (f"{index:x}.{attempt}" for attempt in itertools.count())
    return next(tag for tag in candidates if key_slot(tag.encode()) * count // REDIS_CLUSTER_HASH_SLOTS == index)


def hashed(*parts: str) -> str:
    """Users' text never goes into a key as it is."""
    return hashlib.sha256(repr([part.encode(errors="surrogatepass") for part in parts]).encode()).hexdigest()[:32]


def stamp(time: float) -> str:
    """Exact, and in the same order as text as the times are."""
    return struct.pack(">d", max(0.0, time)).hex()


def unstamp(text: bytes) -> float:
    time: float = struct.unpack(">d", bytes.fromhex(text.decode()))[0]
    return time
