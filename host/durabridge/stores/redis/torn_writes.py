"""Keeps our writes out of an append-only file that a crash may have torn.

Redis logs a script's writes between MULTI and EXEC. If a crash cuts the log inside one of them, Redis drops only that
command when it starts, and leaves the transaction open in the file. Its memory is right, and nothing shows the damage
until it loads the file again. Then the next EXEC applies half of the torn script, and if there is none, all that was
acknowledged since is dropped. See https://github.com/valkey-io/valkey/pull/4342.

A rewrite moves to a new file at once. So nothing is written to a Redis that has begun no rewrite since it started.
"""

from redis.asyncio.connection import Connection
from redis.exceptions import NoPermissionError, RedisError

from durabridge.stores.redis.connection import exchange, name_of, read_info


async def leave_old_log(connection: Connection) -> None:
    if not await _is_on_old_log(connection):
        return
    [reply] = await exchange(connection, [("BGREWRITEAOF",)])  # refused if another process was quicker
    if await _is_on_old_log(connection):
        reason = reply if isinstance(reply, Exception) else "try again when its snapshot is saved."
        raise RedisError(f"{name_of(connection)} has not begun a new append-only file (BGREWRITEAOF): {reason}")


async def why_cannot_leave_log(connection: Connection) -> str | None:
    """Asked at start-up, or a missing right would show only when Redis next restarts."""
    [began] = await exchange(connection, [("MULTI",)])
    if isinstance(began, Exception):
        return None
    queued, _ = await exchange(connection, [("BGREWRITEAOF",), ("DISCARD",)])  # checked, and not run
    if not (isinstance(queued, NoPermissionError) or "unknown command" in str(queued)):
        return None  # a full Redis, for one, queues nothing
    return (
        f"{name_of(connection)} refuses BGREWRITEAOF, without which it can lose writes after a crash. "
        "Leave the command enabled, and give the user +bgrewriteaof."
    )


async def _is_on_old_log(connection: Connection) -> bool:
    info = await read_info(connection, "persistence")
    return info.get("aof_enabled") == "1" and info.get("aof_rewrites") == "0"
