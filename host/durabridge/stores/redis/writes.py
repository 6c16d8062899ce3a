"""The keys and arguments of `write.lua` and `remove.lua`, in the order in which those read them."""

import json
from collections.abc import Collection, Sequence
from typing import Any, Final, get_args

from durabridge.stores.model import Commit, ConversationTaken, Origin, OverQuota, Overtaken, Owner, Quota, Section
from durabridge.stores.redis import scripts
from durabridge.stores.redis.indexes import tasks_in
from durabridge.stores.redis.layout import (
    Layout,
    Partition,
    conversation_scope,
    hashed,
    inbox_scope,
    owner_scope,
    past,
    stamp,
    text_of,
)
from durabridge.stores.redis.marks import Marks
from durabridge.stores.redis.reads import Reads
from durabridge.stores.redis.scripts import counted, named
from durabridge.stores.redis.topology import Topology

_REFUSALS: Final = {-1: ConversationTaken, -2: OverQuota, -4: Overtaken}
_VANISHED: Final = -3
_WAS_THE_LAST: Final = 2


class Writes:
    def __init__(self, layout: Layout, topology: Topology, marks: Marks, reads: Reads) -> None:
        self._layout = layout
        self._call = topology.call
        self._marks = marks
        self._reads = reads

    async def create(self, commit: Commit, origin: Origin, quota: Quota | None) -> str:
        partition = self._layout.of(commit.key)
        fields = origin_fields(origin)
        claimant = hashed(fields["owner"])
        retry = _retry_key(partition, origin)
        claim, is_taken = "", False
        if origin.conversation is not None:
            home, claim = self._claim_of(origin.conversation)
            if home != partition:
                # A script cannot span two partitions, so the claim is made first. If no task follows, it does no harm.
                holder = await self._call(home, "SET", claim, claimant, "NX", "GET")
                claim, is_taken = "", holder not in (None, claimant.encode())
        guard, guard_version = (partition.row(commit.guard.key), commit.guard.version) if commit.guard else ("", "")
        most = quota.most if quota else ""
        checks = [self._marks.of(partition), claimant, most, int(is_taken), retry, claim, guard_version]
        limited = _ranges(fields["owner_scope"], quota.states if quota else ())
        more_keys = [key for key in (retry, claim, guard) if key]
        keys, arguments = self._write(commit, ["create", *checks, *limited], more_keys, fields)
        outcome = await self._call(partition, *scripts.CREATE(keys, *arguments))
        if outcome == _VANISHED:
            raise self._marks.vanished()
        if isinstance(outcome, int):
            raise _REFUSALS[outcome]
        return str(outcome.decode())

    async def commit(self, commit: Commit) -> bool:
        keys, arguments = self._write(commit, ["commit"], [], {})
        return bool(await self._call(self._layout.of(commit.key), *scripts.COMMIT(keys, *arguments)))

    async def remove(self, key: str, version: int, unless_conversation_has: Collection[str]) -> bool:
        partition = self._layout.of(key)
        origin = await self._reads.origin(key)
        if origin is None:
            return False
        start = f"child|{key}\0"
        children = await self._call(partition, "ZRANGE", partition.index, f"[{start}", past(start), "BYLEX")
        rows = [key, *(entry.decode().removeprefix(start) for entry in children)]
        home, claim, scope = partition, "", ""
        if origin.conversation is not None:
            home, claim = self._claim_of(origin.conversation)
            scope = conversation_scope(origin.owner, origin.conversation)
        claim_here = claim if home == partition else ""

        keys = [partition.index, *map(partition.row, rows), claim_here, _retry_key(partition, origin)]
        keys += [partition.key(section, row) for row in rows for section in get_args(Section)]
        keeping = _ranges(scope, unless_conversation_has if scope else ())
        command = scripts.REMOVE([it for it in keys if it], version, claim_here, *keeping, len(rows), *rows)
        outcome = await self._call(partition, *command)
        if outcome == _WAS_THE_LAST and home != partition:
            await self._call(home, "DEL", claim)
            if await self._call(partition, "ZLEXCOUNT", partition.index, f"[{scope}|", past(f"{scope}|")):
                await self._call(home, "SET", claim, hashed(text_of(origin.owner)), "NX")  # a turn came meanwhile
        return bool(outcome)

    def _write(
        self, commit: Commit, checks: Sequence[Any], more_keys: Sequence[str], fields: dict[str, str]
    ) -> tuple[list[str], list[Any]]:
        key, partition = commit.key, self._layout.of(commit.key)
        sections: dict[str, list[Any]] = {}
        for (section, name), data in commit.records.items():
            sections.setdefault(partition.key(section, key), []).extend((name, data))
        keys = [partition.index, partition.row(key), *more_keys, *sections]
        keys += [partition.row(effect.key) for effect in commit.effects]

        due_at = "" if commit.due_at is None else stamp(commit.due_at)
        channel = "" if commit.only_adds_records else self._layout.changes
        arguments = [key, commit.expected_lease or "", channel, commit.version, commit.header]
        arguments += [str(commit.state), stamp(commit.updated_at), commit.queue, due_at, commit.lease or ""]
        arguments += [commit.first_event, *checks]
        arguments += named(fields if commit.inboxes is None else fields | inbox_fields(commit.inboxes))
        arguments += counted([(int(event.lasting), event.id, event.data) for event in commit.events])
        arguments += counted([(len(records) // 2, *records) for records in sections.values()])
        arguments += counted([(it.key, it.kind, it.queue, it.header, stamp(it.due_at)) for it in commit.effects])
        return keys, arguments

    def _claim_of(self, conversation: str) -> tuple[Partition, str]:
        home = self._layout.of(conversation)
        return home, home.key("conversation", hashed(conversation))


def origin_fields(origin: Origin) -> dict[str, str]:
    fields = {
        "kind": origin.kind,
        "owner": text_of(origin.owner),
        "owner_scope": owner_scope(origin.owner),
        "origin": json.dumps([origin.conversation, origin.idempotency_key]),
        "parent": origin.parent or "",
    }
    if origin.conversation is not None:
        fields["conversation_scope"] = conversation_scope(origin.owner, origin.conversation)
    return fields


def inbox_fields(inboxes: Collection[Owner]) -> dict[str, str]:
    owners = sorted(inboxes)
    return {"inboxes": json.dumps(owners), "inbox_scopes": " ".join(map(inbox_scope, owners))}


def _ranges(scope: str, states: Collection[str]) -> list[Any]:
    return [len(states), *[tasks_in(scope, state) for state in states]]


def _retry_key(partition: Partition, origin: Origin) -> str:
    if origin.idempotency_key is None:
        return ""
    return partition.key("retry", hashed(text_of(origin.owner), origin.idempotency_key))
