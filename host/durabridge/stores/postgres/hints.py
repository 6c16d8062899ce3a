"""Tells other processes of changes and of work with NOTIFY, and polls where a pooler would hide that.

A transaction that notifies holds a lock of the whole server until its commit is on disk, so commits that notified
would go one at a time. Hints are therefore sent afterwards, many in one message. A process may die in between, so the
versions of watched rows are also read now and then. Without LISTEN, they are read more often.
"""

import asyncio
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Final
from urllib.parse import quote, unquote

import psycopg

from durabridge.contract import Unavailable
from durabridge.stores.interface import ANYTHING_DUE
from durabridge.stores.model import Commit
from durabridge.stores.postgres.changes import to_bytes
from durabridge.stores.postgres.reader import Reader
from durabridge.stores.postgres.server import Server
from durabridge.stores.postgres.session import Session
from durabridge.stores.watchers import Watchers

LISTENING_POLL_SECONDS: Final = 2.0
FALLBACK_POLL_SECONDS: Final = 0.5
QUICKEST_POLL_SECONDS: Final = 0.025
SEND_SECONDS: Final = 0.02
RECONNECT_SECONDS: Final = 0.5
MOST_WAKES: Final = 64
MESSAGE_BYTES: Final = 7_900


class PostgresHints:
    """A message has a hint on each line: `wake KEY`, `VERSION KEY`, or `echo TOKEN` from a listener to itself."""

    def __init__(self, server: Server, reader: Reader) -> None:
        self._server = server
        self._reader = reader
        self._watchers = Watchers()
        self.watch = self._watchers.watch
        self._is_listening = False
        self._echo = secrets.token_hex(8)
        self._must_poll = asyncio.Event()
        self._wakes: dict[str, None] = {}
        self._woken = asyncio.Event()
        self._unsent_versions: dict[str, int] = {}
        self._unsent_wakes: set[str] = set()
        self._has_unsent = asyncio.Event()
        self.poll_seconds = FALLBACK_POLL_SECONDS

    async def wake(self, key: str) -> None:
        self._wake_all(key)

    async def wakes(self, limit: int) -> Sequence[str]:
        await self._woken.wait()
        keys = [*self._wakes][:limit]
        for key in keys:
            del self._wakes[key]
        if not self._wakes:
            self._woken.clear()
        return keys

    def committed(self, commit: Commit) -> None:
        self._watchers.committed(commit)
        if commit.only_adds_records:
            return
        self._unsent_versions[commit.key] = commit.version
        self._has_unsent.set()
        if commit.effects:
            self._wake_all(ANYTHING_DUE)

    async def keep_sending(self) -> None:
        """Sends hints even from behind a pooler, since other processes may be connected directly and hear them."""
        while True:
            await self._has_unsent.wait()
            with suppress(Unavailable):  # the others poll
                await self.send()
            await asyncio.sleep(SEND_SECONDS)

    async def send(self) -> None:
        hints = [f"{version} {quote(to_bytes(key))}" for key, version in self._unsent_versions.items()]
        hints += [f"wake {quote(to_bytes(key))}" for key in self._unsent_wakes]
        self._unsent_versions, self._unsent_wakes = {}, set()
        self._has_unsent.clear()
        if hints:
            await self._notify(hints)

    async def keep_listening(self) -> None:
        """Does not listen behind a pooler, where LISTEN would stay on a connection that then serves other clients."""
        session = Session(self._server, self._hear)
        while True:
            try:
                with suppress(psycopg.Error, Unavailable):
                    if not self._server.is_pooled:
                        await self._listen(session)
            finally:
                session.close()
                self._set_listening(False)
            await asyncio.sleep(RECONNECT_SECONDS)

    async def keep_polling(self) -> None:
        """Without LISTEN, this polls quickly after a change, and backs off while there is none."""
        pause = FALLBACK_POLL_SECONDS
        before: dict[str, int] = {}
        while True:
            await self._watchers.any.wait()
            self._must_poll.clear()
            keys = self._watchers.keys()
            versions = {}
            with suppress(Unavailable):
                found = await self._reader.value("versions", [to_bytes(key) for key in keys])
                versions = {key: version for key, version in zip(keys, found, strict=True) if version}
            for key, version in versions.items():
                self._watchers.hint(key, version)
            has_news = not versions.items() <= before.items()
            before = versions
            pause = QUICKEST_POLL_SECONDS if has_news else min(pause * 1.5, FALLBACK_POLL_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(LISTENING_POLL_SECONDS if self._is_listening else pause):
                    await self._must_poll.wait()

    async def _listen(self, session: Session) -> None:
        await session.connect()
        if self._server.is_pooled:
            return
        await session.ask(f"LISTEN {self._server.schema}")
        await self._notify([f"echo {self._echo}"])  # polling slows down only once this is heard
        await session.listen()

    def _hear(self, message: str) -> None:
        for hint in message.splitlines():
            word, _, quoted = hint.partition(" ")
            key = unquote(quoted, errors="replace")
            if word == "wake":
                self._take_wake(key)
            elif word.isdecimal():
                self._watchers.hint(key, int(word))
            elif key == self._echo:
                self._set_listening(True)

    def _set_listening(self, is_listening: bool) -> None:
        if is_listening != self._is_listening:
            self._is_listening = is_listening
            self.poll_seconds = LISTENING_POLL_SECONDS if is_listening else FALLBACK_POLL_SECONDS
            # Something may have been missed.
            self._must_poll.set()
            self._take_wake(ANYTHING_DUE)

    def _wake_all(self, key: str) -> None:
        self._take_wake(key)
        self._unsent_wakes.add(key)
        self._has_unsent.set()

    def _take_wake(self, key: str) -> None:
        self._wakes[key if len(self._wakes) < MOST_WAKES else ANYTHING_DUE] = None
        self._woken.set()

    async def _notify(self, hints: Sequence[str]) -> None:
        # NOTIFY takes a server-wide lock, which a commit may hold while it waits for a lost standby.
        sql = """SELECT set_config('lock_timeout', '1s', true), count(pg_notify($1, message))
                 FROM unnest(string_to_array($2, ',')) AS message"""
        await self._reader.ask(sql, self._server.url.schema, ",".join(_messages(hints)))  # keys are quoted


def _messages(hints: Sequence[str]) -> Iterator[str]:
    message = ""
    for hint in hints:
        if len(message) + len(hint) > MESSAGE_BYTES:
            yield message
            message = ""
        message += hint[:MESSAGE_BYTES] + "\n"
    yield message
