"""Reads the store's backlog into the gauges."""

import asyncio
from contextlib import suppress
from typing import Final

from durabridge import telemetry
from durabridge.contract import Unavailable
from durabridge.engine.catalogue.registry import Registry
from durabridge.engine.operating.census import DueWork, take_census
from durabridge.settings import Settings
from durabridge.stores import Store

GAUGE_SECONDS: Final = 5


async def keep_gauges(store: Store, registry: Registry, settings: Settings) -> None:
    """In servers too, since the backlog matters most when no worker is alive."""
    names = set(registry.latest)
    while True:
        with suppress(Unavailable):
            if telemetry.has_meter():
                census = await take_census(store)
                names |= census.backlogs.keys()
                for name in names:
                    backlog = census.backlogs.get(name, DueWork())
                    telemetry.queue_depth.set(backlog.due, {telemetry.TASK_NAME: name})
                    telemetry.queue_age.set(backlog.oldest_seconds, {telemetry.TASK_NAME: name})
                telemetry.blocked_tasks.set(census.blocked)
        await asyncio.sleep(settings.poll_seconds or GAUGE_SECONDS)
