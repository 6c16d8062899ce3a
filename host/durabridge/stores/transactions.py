"""The optional part of a store by which a task is started in a transaction of the user's."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from durabridge.contract import Query
from durabridge.stores.borrowed import Execute
from durabridge.stores.model import Commit, Listing, Origin, Owner, Quota, Section


class Admitting(Protocol):
    """The part of `Store` that the making of a task uses."""

    async def create(self, commit: Commit, origin: Origin, quota: Quota | None = None) -> str: ...

    async def records(self, key: str, section: Section, name: str | None = None) -> Mapping[str, bytes]: ...

    async def list(self, owner: Owner, query: Query) -> Listing: ...


@runtime_checkable
class JoinsTransactions(Protocol):
    def within(self, execute: Execute) -> Admitting:
        """Rows that this creates exist only if the transaction commits. Until then, only this can read them."""
