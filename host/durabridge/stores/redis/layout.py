"""The format: which keys there are, and what is in them.

Everything about a row is in one partition, named by the first digit of its key, and a partition's keys share a hash
tag. A single server has one partition, and a Cluster sixteen.

    rows:KEY           hash    the header, what is compared and indexed, "ID" -> lasting event, "~ID" -> other event
    SECTION:KEY        hash    name -> record
    index              zset    see below
    retry:HASH         string  the row of an owner's idempotency key
    conversation:HASH  string  its owner
    format             string  in the first partition only

The index has no scores, and is read by ranges of text. That makes it one key, which a script can declare before it
knows a row's old entries, and Cluster needs every key declared. `lua/rows.lua` writes its entries:

    SCOPE|KIND|STATE|TIME|KEY              for the scopes of everyone, of the owner and of the conversation
    due|SCOPE|KIND|QUEUE|TIME|KEY\\0OWNER   for the scopes of everyone and of the owner
    INBOX|TIME|KEY
    child|PARENT\\0KEY
    mark|RANDOM                            see `marks.py`

An owner's scope begins with its tenant's, so one range holds a tenant's rows.

Every read names one key. While a Cluster moves a slot, it always serves those, and others only if all their keys
exist on one node.
"""

import hashlib
import itertools
import json
import struct
from dataclasses import dataclass
from typing import Final

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from durabridge.stores.model import Owner
from durabridge.stores.redis.url import RedisUrl

FORMAT: Final = 2
CLUSTER_PARTITIONS: Final = 16
EVERYONE: Final = "all"


@dataclass(frozen=True, slots=True, eq=False)
class Partition:
    """Each command looks its partition up, so one is hashed by identity, which is quick."""

    base: str
    slot: int

    def key(self, kind: str, name: str | None = None) -> str:
        return f"{self.base}{kind}" if name is None else f"{self.base}{kind}:{name}"

    def row(self, key: str) -> str:
        return f"{self.base}rows:{key}"

    @property
    def index(self) -> str:
        return f"{self.base}index"


class Layout:
    def __init__(self, url: RedisUrl) -> None:
        prefix = url.prefix
        count = CLUSTER_PARTITIONS if url.mode == "cluster" else 1
        tags = [_tag(index, count) for index in range(count)]
        self.partitions = [Partition(f"{prefix}:{{{tag}}}:", key_slot(tag.encode())) for tag in tags]
        self.home = self.partitions[0]  # holds the keys of which the store has only one
        self.changes = f"{prefix}:changes:{url.db}"  # all databases of a server share its channels
        self.wakes = self.home.key("wakes")

    def of(self, id: str) -> Partition:
        """The partition of a row or a conversation. Ids that the engine made are in their owner's partition."""
        digit = "0123456789abcdef".find(id[:1])
        if digit < 0:
            digit = int(hashed(id)[0], 16)
        return self.partitions[digit % len(self.partitions)]


def _tag(index: int, count: int) -> str:
    """A hash tag in this partition's share of the slots, so that partitions spread evenly over the nodes."""
    candidates = (f"{index:x}.{attempt}" for attempt in itertools.count())
    return next(tag for tag in candidates if key_slot(tag.encode()) * count // REDIS_CLUSTER_HASH_SLOTS == index)


def hashed(*parts: str) -> str:
    """Users' text never goes into a key as it is."""
    return hashlib.sha256(repr([part.encode(errors="surrogatepass") for part in parts]).encode()).hexdigest()[:32]


def text_of(owner: Owner) -> str:
    return json.dumps(owner)


def tenant_scope(tenant: str) -> str:
    return f"of{hashed(tenant)}"


def owner_scope(owner: Owner) -> str:
    return tenant_scope(owner.tenant) + hashed(owner.actor)


def conversation_scope(owner: Owner, conversation: str) -> str:
    return f"in{hashed(*owner, conversation)}"


def inbox_scope(owner: Owner) -> str:
    return f"for{hashed(*owner)}"


def past(start: str) -> str:
    """The end of the range of entries that begin with `start`, whose last character is a separator."""
    return f"({start[:-1]}{chr(ord(start[-1]) + 1)}"


def stamp(time: float) -> str:
    """A time as text, which loses no precision and sorts as the times do."""
    return struct.pack(">d", max(0.0, time)).hex()


def unstamp(text: bytes) -> float:
    time: float = struct.unpack(">d", bytes.fromhex(text.decode()))[0]
    return time
