"""Calls the host's `wake`."""

import asyncio
from typing import Final

from durabridge.contract import DurableProtocolHost, TaskKey
from durabridge.logs import logger, type_and_message

WAKE_SECONDS: Final = 2


async def wake(host: DurableProtocolHost, key: TaskKey) -> bool:
    """A wake is a hint: one that fails or hangs fails nothing, since the task is due in the store."""
    try:
        async with asyncio.timeout(WAKE_SECONDS):
            await host.wake(key)
    except Exception as error:
        logger.warning("wake failed for task %s. %s", key, type_and_message(error))
        return False
    return True
