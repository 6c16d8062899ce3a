"""Sends whatever writes have queued up as one round trip and one transaction, on one connection."""

import asyncio
import random
import uuid
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Final

import psycopg
from pydantic_core import to_json

from durabridge.stores.postgres.changes import Change, failure
from durabridge.stores.postgres.lanes import Lanes
from durabridge.stores.postgres.server import Server
from durabridge.stores.postgres.session import PATIENCE_SECONDS, Session, Silent, Unconfirmed

GROUP_SIZE: Final = 60
"""Each change is a subtransaction, and a transaction with more than 64 slows down every reader on the server."""

SLOWEST_BYTES_A_SECOND: Final = 2_000_000
LOCKED_SECONDS: Final = 2

# The classes of SQLSTATE for bad data, a broken constraint and a value that is too large.
_FAULTS_OF_THE_CHANGE: Final = ("failed 22", "failed 23", "failed 54")

WAITING_FOR_STANDBY: Final = """
    SELECT EXISTS (
        SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query_start < now() - interval '3 seconds'
    )
"""


class Writer:
    def __init__(self, server: Server, store_id: str) -> None:
        self.process = uuid.uuid4()
        self.store_id = store_id
        self._server = server
        self._call = f"CALL {server.schema}.write($1, $2, $3, NULL)"
        self._lanes = Lanes(server, self._send, connections=1, group_size=GROUP_SIZE)
        self._was_unanswered = False
        self._may_lack_space = False

    async def write(self, change: Change) -> str:
        """Returns the outcome, such as `done` or `over-quota`. See `sql/writes.sql` for the others."""
        encoded = to_json(change)
        outcome = await until_unlocked(partial(self._lanes.submit, encoded, size=len(encoded)))
        if outcome.startswith("failed"):
            self._may_lack_space |= not outcome.startswith(_FAULTS_OF_THE_CHANGE)
            raise failure(outcome)
        return outcome

    async def heartbeat(self) -> None:
        """Marks this process as alive. When it returns, the standby has every commit that was visible before."""
        await self.write({"operation": "heartbeat"})

    async def check_ready(self) -> None:
        await self.write({"operation": "try_space" if self._may_lack_space else "heartbeat"})
        self._may_lack_space = False

    async def leave(self) -> None:
        await self.write({"operation": "leave"})

    async def close(self) -> None:
        await self._lanes.close()

    async def _send(self, session: Session, changes: Sequence[bytes]) -> Sequence[str]:
        # A backend waits for the standby even after its client has gone. More of them would use up the connections.
        if self._was_unanswered and await session.ask(WAITING_FOR_STANDBY) == [(True,)]:
            raise Unconfirmed
        self._was_unanswered = False
        group = f"[{b','.join(changes).decode()}]"
        seconds = PATIENCE_SECONDS + len(group) / SLOWEST_BYTES_A_SECOND
        doubts = self._server.doubts
        try:
            [(outcomes,)] = await session.ask(self._call, self.store_id, self.process, group, seconds=seconds)
        except psycopg.errors.LockNotAvailable:
            return ["locked"] * len(changes)
        except Silent:
            self._was_unanswered = True
            raise
        except psycopg.Error:
            if not session.is_connected:  # it may have been ended while it waited for the standby
                self._server.doubt()
            raise
        self._server.settled_doubts = doubts
        return [*outcomes]


async def until_unlocked(send: Callable[[], Awaitable[str]]) -> str:
    """Sends a change again while it meets a lock, for a short while."""
    waited, pause = 0.0, 0.002
    while (outcome := await send()) == "locked":
        if waited > LOCKED_SECONDS:
            raise failure(outcome)
        await asyncio.sleep(random.uniform(pause / 2, pause))
        waited += pause
        pause = min(pause * 2, 0.25)
    return outcome
