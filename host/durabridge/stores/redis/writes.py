"""The keys and arguments of `write.lua` and `remove.lua`, in the order in which those read them."""

import json
from collections.abc import Sequence
from typing import Any, Final, get_args

from durabridge.contract import TaskKey
from durabridge.stores.interface import UNFINISHED, Commit, ConversationTaken, Origin, OverQuota, Section
from durabridge.stores.redis import listing, scripts
from durabridge.stores.redis.layout import Layout, Partition, hashed, stamp
from durabridge.stores.redis.topology import Topology

_UNFINISHED: Final = " ".join(UNFINISHED)
_REFUSALS: Final = {-1: ConversationTaken, -2: OverQuota}
_WAS_THE_LAST: Final = 2


async def create(topology: Topology, layout: Layout, commit: Commit, origin: Origin) -> TaskKey:
    partition, owner = layout.of(commit.key), listing.scope_of(origin.owner)
    retry, claim = _retry_key(partition, origin), ""
    if origin.conversation is not None:
        home, claim = _claim_of(layout, origin.conversation)
        if home != partition:  # no script spans two, and a claim that no task follows does no harm
            if await topology.call(home, "SET", claim, owner, "NX", "GET") not in (None, owner.encode()):
                raise ConversationTaken
            claim = ""
    scopes = {owner, listing.scope_of(origin.owner, origin.conversation)} if origin.owner else ()
    kept = json.dumps([origin.owner, origin.conversation, origin.idempotency_key])
    quota = "" if origin.quota is None else origin.quota
    kind = ["create", kept, owner, quota, _UNFINISHED, " ".join(scopes), retry, claim]
    keys, arguments = _write(layout, commit, kind, [key for key in (retry, claim) if key])
    outcome = await topology.call(partition, *scripts.CREATE(keys, *arguments))
    if isinstance(outcome, int):
        raise _REFUSALS[outcome]
    return str(outcome.decode())


async def update(topology: Topology, layout: Layout, commit: Commit) -> bool:
    keys, arguments = _write(layout, commit, ["commit"], [])
    return bool(await topology.call(layout.of(commit.key), *scripts.COMMIT(keys, *arguments)))


async def remove(topology: Topology, layout: Layout, key: TaskKey, version: int) -> bool:
    partition = layout.of(key)
    row, listed = partition.key("row", key), partition.key("listed")
    origin = Origin(*json.loads(await topology.call(partition, "HGET", row, "origin") or '[""]'))
    entries = await topology.call(partition, "ZRANGE", listed, f"[outbox|{key}.", f"(outbox|{key}/", "BYLEX")
    outbox = [entry.decode().removeprefix("outbox|") for entry in entries]
    home, claim, scope = partition, row, ""  # the row stands in for a claim that is not the script's to delete
    if origin.conversation is not None:
        (home, claim), scope = (
            _claim_of(layout, origin.conversation),
            listing.scope_of(origin.owner, origin.conversation),
        )
    keys = [row, partition.key("due"), listed, claim if home == partition else row]
    keys += [partition.key("row", it) for it in outbox]
    keys += [partition.key(kind, key) for kind in ("events", "lasting", *get_args(Section))]
    keys += filter(None, [_retry_key(partition, origin)])
    outcome = await topology.call(partition, *scripts.REMOVE(keys, key, version, scope, _UNFINISHED, *outbox))
    if outcome == _WAS_THE_LAST and home != partition:
        await topology.call(home, "DEL", claim)
        if await topology.call(partition, "ZLEXCOUNT", listed, f"[{scope}|", f"({scope}}}"):  # a turn came meanwhile
            await topology.call(home, "SET", claim, listing.scope_of(origin.owner), "NX")
    return bool(outcome)


def _write(
    layout: Layout, commit: Commit, kind: Sequence[Any], more_keys: Sequence[str]
) -> tuple[list[str], list[Any]]:
    key, partition, inboxes = commit.key, layout.of(commit.key), commit.inboxes
    sections: dict[str, list[Any]] = {}
    for (section, name), data in commit.records.items():
        sections.setdefault(partition.key(section, key), []).extend((name, data))
    keys = [partition.key(it, key) for it in ("row", "events", "lasting")]
    keys += [partition.key("due"), partition.key("listed"), *more_keys, *sections]
    keys += [partition.key("row", row) for row in commit.outbox]

    condition = [key, commit.version, commit.expected_lease or "", layout.changes]
    due_at = "" if commit.due_at is None else stamp(commit.due_at)
    row = [commit.header, str(commit.state), stamp(commit.updated_at), commit.queue, due_at, commit.lease or ""]
    inbox_scopes = "-" if inboxes is None else " ".join(map(listing.inbox_of, inboxes))
    inbox_owners = [] if inboxes is None else [json.dumps(sorted(inboxes))]
    events = _counted([(int(event.lasting), event.id, event.data) for event in commit.events])
    records = _counted([(len(fields) // 2, *fields) for fields in sections.values()])
    outbox = _counted(list(commit.outbox.items()))
    return keys, [*condition, *row, commit.first_event, inbox_scopes, *kind, *inbox_owners, *events, *records, *outbox]


def _counted(groups: Sequence[Sequence[Any]]) -> list[Any]:
    return [len(groups), *(it for group in groups for it in group)]


def _retry_key(partition: Partition, origin: Origin) -> str:
    return (
        "" if origin.idempotency_key is None else partition.key("retry", hashed(origin.owner, origin.idempotency_key))
    )


def _claim_of(layout: Layout, conversation: str) -> tuple[Partition, str]:
    home = layout.of(conversation)
    return home, home.key("conversation", hashed(conversation))
