"""A store belongs to one app.

Workers take tasks by name, and clients list them by owner. Two apps that met in one store would run each other's
tasks and show each other's results. So the first app to open a store writes its name there, and others are refused.
"""

import json
import re
from typing import Final

from durabridge.contract import SetupError
from durabridge.engine.catalogue.registry import Registry
from durabridge.engine.operating import survey
from durabridge.logs import logger
from durabridge.stores import NOBODY, Commit, Origin, Store

APP: Final = "app"
"""The key of the row that has the name."""


async def app_of(store: Store) -> str | None:
    """Return the name of the store's app, or None if no app has opened it."""
    row = await store.get(APP)
    return json.loads(row.header)["name"] if row else None


async def claim(store: Store, name: str, registry: Registry, shown: str) -> None:
    """Make the store this app's, unless it is another's. `shown` is what a message calls the store."""
    is_new = await app_of(store) is None
    if is_new:  # of several that start at once, the store keeps the first
        header = json.dumps({"name": name}).encode()
        await store.create(Commit(APP, 1, header, store.now()), Origin("setting", NOBODY))
    await require_app(store, name, shown)
    if is_new:
        await _warn_of_strangers(store, name, registry, shown)


async def require_app(store: Store, name: str, shown: str) -> None:
    """Raise `SetupError` if the store belongs to another app. This writes nothing."""
    theirs = await app_of(store)
    if theirs not in (None, name):
        file = re.sub(r"[^\w-]+", "-", name)
        raise SetupError(
            f"{shown} belongs to the app {theirs!r}, and this is {name!r}. They would run each other's tasks.\n"
            f"To give this app a store of its own, use --store sqlite:///{file}.db, or another URL or App(store=...).\n"
            f"If {theirs!r} was renamed, or the two share their tasks on purpose, pass App(..., store_as={theirs!r})."
        )


async def _warn_of_strangers(store: Store, name: str, registry: Registry, shown: str) -> None:
    """Warn of tasks that this app lacks. In release 0.1.0, several apps could share a store unawares."""
    unknown = {it.task.manifest.name async for it in survey.unfinished(store)} - registry.latest.keys()
    if unknown:
        logger.warning(
            "%s now belongs to the app %r, but has unfinished tasks that this app lacks: %s. "
            "If they are another app's, that one can finish them with App(..., store_as=%r).",
            shown,
            name,
            ", ".join(sorted(unknown)),
            name,
        )
