"""`durabridge upgrade`."""

import asyncio

from durabridge.cli.operating import refusals
from durabridge.cli.options import StoreUrl
from durabridge.cli.plain import say
from durabridge.stores import DEFAULT_URL, describe_store, upgrade_store


def upgrade(store: StoreUrl = DEFAULT_URL) -> None:
    """Bring a store of an older release to this one's format, as starting a server would. There is no way back."""
    with refusals():
        was_old = asyncio.run(upgrade_store(store))
    say([f"{describe_store(store)} {'was upgraded' if was_old else 'needs no upgrade'}."])
