"""What every `Store` must do."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

import pytest
import pytest_asyncio

from durabridge.stores import Store
from durabridge_conformance.contracts.store.admin import Admin
from durabridge_conformance.contracts.store.hints import Hints
from durabridge_conformance.contracts.store.indexes import Indexes
from durabridge_conformance.contracts.store.rows import Rows
from durabridge_conformance.contracts.store.support import Clock, Connect, OpenStore


@pytest.mark.asyncio
class StoreContract(Rows, Indexes, Hints, Admin):
    """Subclass this as `TestMyStore`, with the fixtures `open_store` and `disconnect`.

    The first gives a function which takes a clock and opens a store. Within a test, all that it opens share their
    data, which starts out empty. The second gives an async function that breaks every connection to the database.
    """

    @pytest.fixture
    def clock(self) -> Clock:
        return Clock()

    @pytest_asyncio.fixture
    async def connect(self, open_store: OpenStore, clock: Clock) -> AsyncIterator[Connect]:
        async with AsyncExitStack() as stack:
            yield lambda: stack.enter_async_context(open_store(clock))

    @pytest_asyncio.fixture
    async def store(self, connect: Connect) -> Store:
        return await connect()
