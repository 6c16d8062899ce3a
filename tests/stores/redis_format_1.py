"""Redis stores of format 1, of any size and for any topology, made from the one that the first release wrote."""

import gzip
import json
import re

from durabridge.stores.redis.layout import Layout
from durabridge.stores.redis.url import parse
from tests.stored.make import HERE

_FIXTURE = json.loads(gzip.decompress((HERE / "redis-1.json.gz").read_bytes()))
KEYS = {name.partition("}:")[2]: value for name, value in _FIXTURE.items()}
ROWS = {name.removeprefix("row:"): value for name, value in KEYS.items() if name.startswith("row:")}


def key_in(copy, key):
    """Copies differ in their first digit too, which names the partition."""
    return f"{copy:06x}"[::-1] + key[6:]


def load(url, client_for, copies=1):
    """Each row, `copies` times. `client_for` gives a client for a partition's slot."""
    layout = Layout(parse(url))
    client_for(layout.home.slot).set(layout.home.key("format"), 1)
    for copy in range(copies):
        partition = layout.of(key_in(copy, ""))
        pipeline = client_for(partition.slot).pipeline(transaction=False)
        for name, value in KEYS.items():
            kind, _, key = name.partition(":")
            if isinstance(value, dict):
                fields = {field.encode("latin-1"): data.encode("latin-1") for field, data in value.items()}
                pipeline.hset(partition.key(kind, key_in(copy, key)), mapping=fields)
            elif isinstance(value, list):
                entries = [re.sub(r"[^|]+$", lambda key, copy=copy: key_in(copy, key[0]), it) for it in value]
                pipeline.zadd(partition.key(kind), dict.fromkeys(entries, 0))
        pipeline.execute()
