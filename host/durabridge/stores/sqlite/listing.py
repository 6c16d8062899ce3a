"""A `Query` as SQL. A page walks an index from its cursor, and a plain total is kept in `counts`."""

import math
from collections.abc import Collection
from typing import Any, TypeAlias

from durabridge.contract import Query

Statement: TypeAlias = tuple[str, list[Any]]


def page(owner: str, query: Query) -> Statement:
    selection, parameters = _selection(owner, query)
    table = "inboxes" if query.inbox else "tasks"
    sql = f"""SELECT header, due_at, version, lease {selection} AND ({table}.updated_at, {table}.key) < (?, ?)
              ORDER BY {table}.updated_at DESC, {table}.key DESC LIMIT ?"""
    return sql, [*parameters, *(query.before or (math.inf, "")), query.limit]


def total(owner: str, query: Query) -> Statement:
    if query.inbox or query.conversation_id is not None or query.updated_since:
        selection, parameters = _selection(owner, query)
        return f"SELECT count(*) {selection}", parameters
    return f"SELECT total(tasks) FROM counts WHERE owner = ? AND {_in_states(query)}", [owner, *query.states]


def of_all_owners(states: Collection[str]) -> Statement:
    """`counts` says which stretches of the index to read. Newest first within each, which needs no sorting."""
    sql = f"""SELECT updated_at, key FROM counts CROSS JOIN tasks USING (owner, state)
              WHERE +counts.state IN ({", ".join("?" * len(states))})
              ORDER BY counts.owner DESC, counts.state DESC, updated_at DESC"""
    return sql, list(states)


def _selection(owner: str, query: Query) -> Statement:
    if query.inbox:
        return "FROM inboxes JOIN tasks USING (key) WHERE inboxes.owner = ?", [owner]
    condition = f"owner = ? AND {_in_states(query)} AND updated_at >= ?"
    parameters = [owner, *query.states, query.updated_since]
    if query.conversation_id is None:
        return f"FROM tasks WHERE {condition}", parameters
    source = "FROM tasks INDEXED BY tasks_in_conversation WHERE conversation = ?"
    return f"{source} AND {condition}", [query.conversation_id, *parameters]


def _in_states(query: Query) -> str:
    return f"state IN ({', '.join('?' * len(query.states))})"
