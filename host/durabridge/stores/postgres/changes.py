"""Converts the model's values to the schema's types, and writes to the JSON that `sql/writes.sql` takes."""

import math
from binascii import b2a_base64
from collections.abc import Collection
from hashlib import blake2b
from typing import Any, Final, TypeAlias

import psycopg

from durabridge.contract import Query, Unavailable
from durabridge.stores.model import Commit, ConversationTaken, Origin, OverQuota, Overtaken, Owner, Quota

Change: TypeAlias = dict[str, Any]

DIGEST_BYTES: Final = 16
LAST_DIGEST: Final = b"\xff" * DIGEST_BYTES


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def optional_text(data: bytes | None) -> str | None:
    return None if data is None else to_text(data)


def digest(text: str) -> bytes:
    return _digest(to_bytes(text))


def owner_digest(owner: Owner) -> bytes:
    return digest(owner.tenant) + digest(owner.actor)


def conversation_digest(conversation: str | None) -> str | None:
    return None if conversation is None else _inet(digest(conversation))


def request_digest(origin: Origin) -> bytes | None:
    if origin.idempotency_key is None:
        return None
    return _digest(owner_digest(origin.owner) + to_bytes(origin.idempotency_key))


def name_range(name: str | None) -> tuple[bytes, bytes]:
    """The first and the last digest of one record's name, or of all names."""
    return (b"", LAST_DIGEST) if name is None else (digest(name), digest(name))


def task_filter(owner: Owner, query: Query) -> tuple[object, ...]:
    """The arguments of the routine `total_tasks`, which are also the first of `list_tasks`."""
    conversation = conversation_digest(query.conversation_id)
    states = [str(state) for state in query.states]
    return owner_digest(owner), query.inbox, conversation, states, float(query.updated_since)


def task_page(owner: Owner, query: Query) -> tuple[object, ...]:
    """The arguments of the routine `list_tasks`."""
    time, key = query.before or (math.inf, "")
    return *task_filter(owner, query), float(time), to_bytes(key), query.limit


def to_commit(commit: Commit) -> Change:
    """Times go as text, because JSON has no infinity."""
    change: Change = {
        "operation": "commit",
        "key": _bytea(commit.key),
        "version": commit.version,
        "header": _base64(commit.header),
        "updated_at": str(commit.updated_at),
        "state": str(commit.state),
        "queue": commit.queue,
        "due_at": None if commit.due_at is None else str(commit.due_at),
        "lease": _bytea(commit.lease),
        "expected_lease": _bytea(commit.expected_lease),
        "first_event": commit.first_event,
    }
    if commit.events:
        change["events"] = [{"id": it.id, "data": _base64(it.data), "lasting": it.lasting} for it in commit.events]
    if commit.records:
        change["records"] = [_record(*address, data) for address, data in commit.records.items()]
    if commit.inboxes is not None:
        change["inboxes"] = [_owner(it) for it in set(commit.inboxes)]
    if commit.effects:
        change["effects"] = [
            {
                "key": _bytea(it.key),
                "kind": it.kind,
                "queue": it.queue,
                "header": _base64(it.header),
                "due_at": str(it.due_at),
            }
            for it in commit.effects
        ]
    return change


def to_addition(commit: Commit) -> Change:
    """For a commit that only adds one record."""
    [((section, name), data)] = commit.records.items()
    return {
        "operation": "add_record",
        "key": _bytea(commit.key),
        "version": commit.version,
        "lease": _bytea(commit.expected_lease),
        **_record(section, name, data),
    }


def to_create(commit: Commit, origin: Origin, quota: Quota | None) -> Change:
    return {
        **to_commit(commit),
        **_owner(origin.owner),
        "operation": "create",
        "kind": origin.kind,
        "parent": _bytea(origin.parent),
        "conversation": _bytea(origin.conversation),
        "idempotency_key": _bytea(origin.idempotency_key),
        "request_digest": _bytea(request_digest(origin)),
        "conversation_digest": conversation_digest(origin.conversation),
        "owner_digest": _inet(_digest(owner_digest(origin.owner))),
        "guard_key": _bytea(commit.guard.key) if commit.guard else None,
        "guard_version": commit.guard.version if commit.guard else None,
        "quota": quota.most if quota else None,
        "states": [*set(quota.states)] if quota else None,
    }


def to_remove(key: str, version: int, unless_conversation_has: Collection[str]) -> Change:
    return {"operation": "remove", "key": _bytea(key), "version": version, "states": [*unless_conversation_has]}


def created_key(commit: Commit, outcome: str) -> str:
    """What `create` returns or raises for an outcome."""
    match outcome.split(" ", 1):
        case ["done"]:
            return commit.key
        case ["exists", key]:
            return to_text(bytes.fromhex(key))
        case ["over-quota"]:
            raise OverQuota
        case ["overtaken"]:
            raise Overtaken
        case ["conversation-taken"]:
            raise ConversationTaken
    raise failure(outcome)


def failure(outcome: str) -> Unavailable:
    """The error for a failed outcome, with the server's own error as its cause."""
    error = Unavailable()
    match outcome.split(" ", 2):
        case ["failed", sqlstate, message]:
            try:
                error.__cause__ = psycopg.errors.lookup(sqlstate)(message)
            except KeyError:
                error.__cause__ = psycopg.DatabaseError(message)
        case _:
            error.__cause__ = psycopg.errors.LockNotAvailable("another transaction holds a lock that a write needs")
    return error


def _record(section: str, name: str, data: bytes) -> Change:
    return {"section": section, "name_digest": _bytea(digest(name)), "name": _bytea(name), "data": _base64(data)}


def _owner(owner: Owner) -> Change:
    return {"owner": _bytea(owner_digest(owner)), "tenant": _bytea(owner.tenant), "actor": _bytea(owner.actor)}


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=DIGEST_BYTES).digest()


def _inet(data: bytes) -> str:
    return data.hex(":", 2)


def _bytea(value: str | bytes | None) -> str | None:
    if isinstance(value, str):
        value = to_bytes(value)
    return None if value is None else "\\x" + value.hex()


def _base64(data: bytes) -> str:
    return b2a_base64(data, newline=False).decode()
