"""The `Admin` of an encrypted store. It also checks that the store still has the data key that this process uses."""

import math
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Final

from durabridge.contract import SetupError, Unavailable
from durabridge.stores.encryption import keyring
from durabridge.stores.encryption.keyring import KEYRING, Keyring
from durabridge.stores.encryption.keys import Key
from durabridge.stores.encryption.rows import RowCipher
from durabridge.stores.interface import Store
from durabridge.stores.model import Commit, Damaged, Finding, Listed, Origin, Owner, Selection

CONFIRM_SECONDS: Final = 1
MOST_EXAMINED: Final = 100
"""How many due rows of each queue `examine` tries to decrypt."""


class EncryptedAdmin:
    def __init__(self, inner: Store, rows: RowCipher, opened_with: Keyring, keys: Sequence[Key]) -> None:
        self._inner = inner
        self._rows = rows
        self._keyring = opened_with
        self._keys = keys
        self._confirmed_at = -math.inf

    async def check_ready(self) -> None:
        await self._inner.admin.check_ready()
        await self._confirm_keyring()

    async def confirm_keyring_now_and_then(self) -> None:
        if abs(self._inner.now() - self._confirmed_at) > CONFIRM_SECONDS:
            await self._confirm_keyring()

    async def count(self, state: str) -> int:
        return await self._inner.admin.count(state)

    async def scan(self, selection: Selection) -> AsyncIterator[Sequence[Listed]]:
        """The keyring is left out, since a copy of the store gets a data key of its own."""
        async for batch in self._inner.admin.scan(self._stored(selection)):
            yield [it._replace(key=self._rows.decrypt_key(it.key)) for it in batch if it.key != KEYRING]

    async def dump(self, key: str) -> tuple[Commit, Origin]:
        commit, origin = await self._inner.admin.dump(self._rows.encrypt_key(key))
        return await self._rows.decrypt_commit(key, commit), self._rows.decrypt_origin(key, origin)

    async def other_processes(self) -> int:
        return await self._inner.admin.other_processes()

    async def scrub(self) -> str:
        return await self._inner.admin.scrub()

    async def examine(self) -> Sequence[Finding]:
        return [*await self._inner.admin.examine(), *self._findings(), *await self._damaged_and_due()]

    async def rotate(self) -> str:
        """Make the first key the store's only one. Returns the id of the key that it had."""
        return await keyring.rotate(self._inner, self._keys)

    def _findings(self) -> Sequence[Finding]:
        in_use, first = self._keyring.key_id, self._keys[0].id
        findings = [Finding("ok", "encryption", f"The store is encrypted, under the key with the id {in_use}.")]
        if first != in_use:
            text = f"The first key, {first}, is not in use yet. Once every process has it, run: durabridge keys rotate"
            findings.append(Finding("warning", "encryption", text))
        elif spare := [it.id for it in self._keys if it.id != in_use]:
            text = f"The store does not need the other keys that are set: {', '.join(spare)}."
            findings.append(Finding("warning", "encryption", text))
        return findings

    async def _damaged_and_due(self) -> Sequence[Finding]:
        """A task with a damaged header cannot even be blocked, so it stays at the front of its queue."""
        findings = []
        for queue in await self._inner.queues():
            for due in await self._inner.due(queue, MOST_EXAMINED):
                stored = await self._inner.get(due.key)
                try:
                    if stored:
                        self._rows.decrypt_row(self._rows.decrypt_key(due.key), stored)
                except Damaged as error:
                    findings.append(Finding("fault", "encryption", f"{error} Restore it from a backup."))
        return findings

    async def _confirm_keyring(self) -> None:
        """If the store was emptied or replaced while this process ran, what it went on to write could never be read."""
        try:
            stored = await keyring.read_keyring(self._inner)
            if stored is None or stored.data_key_id != self._keyring.data_key_id:
                raise SetupError("The store has lost the data key that it was opened with. Restart this process.")
        except SetupError as error:
            self._confirmed_at = -math.inf
            raise Unavailable from error
        self._confirmed_at = self._inner.now()

    def _stored(self, selection: Selection) -> Selection:
        if selection.tenant is None:
            return selection
        if selection.actor is None:
            return replace(selection, tenant=self._rows.encrypt_tenant(selection.tenant))
        owner = self._rows.encrypt_owner(Owner(selection.tenant, selection.actor))
        return replace(selection, tenant=owner.tenant, actor=owner.actor)
