"""Selections as SQL. A page walks an index from its cursor, and a plain total is kept in `counts`."""

import math
from collections.abc import Collection
from typing import Any, Final, TypeAlias

from durabridge.contract import Query
from durabridge.stores.model import Due, Owner, Queue, Selection

Statement: TypeAlias = tuple[str, list[Any]]

ROW: Final = "rows.key, kind, version, header, due_at, lease, parent"
"""The columns of a `Row`."""

_OWNERS_TASKS: Final = "kind = 'task' AND tenant = ? AND actor = ?"

# It hops from queue to queue in the index. GROUP BY would walk every sleeping task.
QUEUES: Final = """
    WITH RECURSIVE heads (id) AS (
        SELECT (SELECT id FROM rows INDEXED BY rows_due WHERE due_at IS NOT NULL ORDER BY kind, queue, due_at)
        UNION ALL
        SELECT ifnull(
            (SELECT id FROM rows INDEXED BY rows_due
             WHERE kind = head.kind AND queue > head.queue AND due_at IS NOT NULL ORDER BY queue, due_at),
            (SELECT id FROM rows INDEXED BY rows_due
             WHERE kind > head.kind AND due_at IS NOT NULL ORDER BY kind, queue, due_at))
        FROM heads JOIN rows AS head USING (id)
    )
    SELECT kind, queue, due_at FROM heads CROSS JOIN rows USING (id)"""


def page(owner: Owner, query: Query) -> Statement:
    source, parameters = _source(owner, query)
    table = "inboxes" if query.inbox else "rows"
    sql = f"""SELECT {ROW} {source} AND ({table}.updated_at, {table}.key) < (?, ?)
              ORDER BY {table}.updated_at DESC, {table}.key DESC LIMIT ?"""
    return sql, [*parameters, *(query.before or (math.inf, "")), query.limit]


def total(owner: Owner, query: Query) -> Statement:
    if query.inbox or query.conversation_id is not None or query.updated_since:
        source, parameters = _source(owner, query)
        return f"SELECT count(*) {source}", parameters
    sql = f"SELECT total(number) FROM counts WHERE {_OWNERS_TASKS} AND {any_state(query.states)}"
    return sql, [*owner, *query.states]


def due(queue: Queue, now: float, limit: int, after: Due | None, owner: Owner | None) -> Statement:
    source = "rows_due_for WHERE tenant = ? AND actor = ? AND" if owner else "rows_due WHERE"
    sql = f"""SELECT due_at, key, tenant, actor FROM rows INDEXED BY {source} kind = ? AND queue = ?
              AND (due_at, key) > (?, ?) AND due_at <= ? ORDER BY due_at, key LIMIT ?"""
    return sql, [*(owner or ()), *queue, *(after[:2] if after else (-math.inf, "")), now, limit]


def selected(selection: Selection) -> Statement:
    """`counts` says which stretches of the index to read. Newest first within each, which needs no sorting."""
    actor = None if selection.tenant is None else selection.actor
    wanted = {"kind": selection.kind, "tenant": selection.tenant, "actor": actor}
    given = {column: value for column, value in wanted.items() if value is not None}
    conditions = [f"{column} = ?" for column in given]
    if selection.states is not None:
        conditions.append(any_state(selection.states))
    sql = f"""SELECT updated_at, key FROM counts CROSS JOIN rows INDEXED BY rows_listed
              USING (kind, state, tenant, actor) WHERE {" AND ".join(conditions) or "true"}
              ORDER BY counts.kind DESC, counts.state DESC, counts.tenant DESC, counts.actor DESC, updated_at DESC"""
    return sql, [*given.values(), *(selection.states or ())]


def any_state(states: Collection[str]) -> str:
    return f"state IN ({', '.join('?' * len(states))})"


def _source(owner: Owner, query: Query) -> Statement:
    if query.inbox:
        return "FROM inboxes JOIN rows USING (key) WHERE inboxes.tenant = ? AND inboxes.actor = ?", [*owner]
    condition = f"{_OWNERS_TASKS} AND {any_state(query.states)} AND updated_at >= ?"
    parameters = [*owner, *query.states, query.updated_since]
    if query.conversation_id is None:
        return f"FROM rows INDEXED BY rows_listed WHERE {condition}", parameters
    source = "FROM rows INDEXED BY rows_in_conversation WHERE conversation = ?"
    return f"{source} AND {condition}", [query.conversation_id, *parameters]
