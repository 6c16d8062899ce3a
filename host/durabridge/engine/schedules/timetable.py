"""An app's schedules."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from durabridge.contract import DurableProtocolHost, SetupError
from durabridge.engine.catalogue.registry import Registry
from durabridge.engine.schedules.declaration import Schedule
from durabridge.engine.schedules.reconciler import Reconciler
from durabridge.engine.schedules.rows import KIND
from durabridge.engine.schedules.ticker import Ticker
from durabridge.engine.upkeep.errands import Errands
from durabridge.settings import Settings
from durabridge.stores import Store


class Timetable:
    reconciler: Reconciler  # while it is `ticking`

    def __init__(self) -> None:
        self.schedules: dict[str, Schedule] = {}

    def add(self, schedule: Schedule) -> None:
        if schedule.key in self.schedules:
            raise SetupError(f"This owner already has a schedule named {schedule.name!r}. Give one of them a name=.")
        self.schedules[schedule.key] = schedule

    def check_against(self, registry: Registry) -> None:
        for schedule in self.schedules.values():
            schedule.check_against(registry)

    @asynccontextmanager
    async def ticking(
        self, store: Store, errands: Errands, host: DurableProtocolHost, settings: Settings
    ) -> AsyncIterator[None]:
        """Run the schedules in a worker. Even with none, this removes the rows of those that have left the code."""
        errands.handlers[KIND] = ticker = Ticker(store, self.schedules, host, settings)
        self.reconciler = Reconciler(store, ticker)
        if self.schedules:
            await self.reconciler.look()
        looking = asyncio.create_task(self.reconciler.keep_looking())
        try:
            yield
        finally:
            looking.cancel()
            await asyncio.wait([looking])
