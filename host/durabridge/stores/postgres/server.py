"""How to reach the server, and what this process knows of it.

A server makes a commit visible only once its synchronous standby has it, with two exceptions: when the wait for the
standby is cut short, and when the server restarts during the wait. After either, a read might show what a promotion
would lose. Each is noted here as a doubt, and a later commit that the standby confirms settles it.
"""

import os
import re
from typing import Any, Final

import psycopg
from psycopg.conninfo import conninfo_to_dict

from durabridge.contract import SetupError
from durabridge.stores.postgres.url import PostgresUrl

OLDEST_VERSION: Final = 14

# The URL and libpq's environment variables override these.
_DEFAULTS: Final = {
    "connect_timeout": "2",
    "application_name": "durabridge",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
    "keepalives_count": "3",
}
_VARIABLES: Final = {"connect_timeout": "PGCONNECT_TIMEOUT", "application_name": "PGAPPNAME"}

# The statistics are reset by every recovery from a crash, even one that the postmaster outlives.
GREETING: Final = """
    SELECT pg_backend_pid(),
           current_setting('server_version_num')::integer / 10000,
           current_setting('fsync') = 'on',
           current_setting('transaction_read_only') = 'on',
           current_setting('synchronous_standby_names') <> '',
           concat(pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time())
"""

READ_ONLY: Final = (
    "it takes no writes. It is a standby, or default_transaction_read_only is on. "
    "Name the primary, or all the servers, as in postgresql://host1,host2/database"
)


class Unfit(psycopg.OperationalError):
    """The server answers, but the store cannot be kept there."""


class Server:
    def __init__(self, url: PostgresUrl, writes: bool) -> None:
        self.url = url
        self.schema = f'"{url.schema}"'
        self.is_pooled = False
        self.generation = 0
        """Goes up when a connection is lost. Older connections are then replaced, since their server may be dead."""
        self.doubts = 0
        self.settled_doubts = 0
        self._writes = writes
        self._has_standby = False
        self._started_at: str | None = None
        self._parameters = _parameters(url)
        self._names_its_target = "target_session_attrs" in self._parameters or "PGTARGETSESSIONATTRS" in os.environ
        if writes or not self._names_its_target:
            self._parameters["target_session_attrs"] = "read-write"

    def connection_arguments(self) -> dict[str, Any]:
        """A pooler may have no prepared statements."""
        return {**self._parameters, "autocommit": True, "prepare_threshold": None}

    def accept_standby(self) -> bool:
        """Lets a read-only store use a standby when no host is a primary. Returns False if that is not allowed."""
        if self._writes or self._names_its_target:
            return False
        self._parameters["target_session_attrs"] = "any"
        return True

    def greet(self, announced_pid: int, greeting: tuple[Any, ...]) -> None:
        """Take note of a new connection's answer to `GREETING`, or refuse the server."""
        pid, version, syncs, is_read_only, self._has_standby, started_at = greeting
        if version < OLDEST_VERSION:
            raise Unfit(f"it is PostgreSQL {version}, and durabridge needs {OLDEST_VERSION} or newer")
        if self._writes and is_read_only:
            raise Unfit(READ_ONLY)
        if self._writes and not syncs:
            raise Unfit("it runs with fsync off, so a power cut could lose tasks or corrupt it. Set fsync = on")
        self.is_pooled = pid != announced_pid  # a pooler makes one up, since it has no one backend to name
        if started_at != self._started_at:
            self._started_at = started_at
            self.doubt()

    def doubt(self) -> None:
        if self._writes and self._has_standby:
            self.doubts += 1

    def explain(self, error: psycopg.Error) -> str:
        """A phrase that says what is wrong, and what to do where we know."""
        text = error.diag.message_primary or " ".join(str(error).split())
        if "session is read-only" in text:
            return READ_ONLY
        if isinstance(error, psycopg.errors.InvalidSchemaName):
            return f"its schema {self.schema} is gone"
        if isinstance(error, psycopg.errors.InsufficientPrivilege):
            return f"{text}. The role lacks a right on the schema {self.schema} or on what is in it"
        if re.search(r'database "[^"]*" does not exist', text):
            return f"{text}. Create the database first; durabridge makes only its schema"
        return text.removesuffix(".")


def _parameters(url: PostgresUrl) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(url.without_secrets, **url.secrets)
    except (psycopg.Error, UnicodeError) as error:
        # What follows an unescaped & in a password looks like an option.
        reason = "libpq does not know one of its options" if url.secrets else str(error).strip()
        raise SetupError(f"The store URL is wrong: {reason}.") from None
    defaults = {name: value for name, value in _DEFAULTS.items() if _VARIABLES.get(name, "") not in os.environ}
    return {**defaults, **given, "client_encoding": "UTF8"}
