"""Where `serve --stdio` keeps a store whose path is relative.

A client launches its servers in a folder of its own choice, which may differ from one launch to the next.
So the path starts from a folder that belongs to the app, and each launch finds the tasks of the last.
"""

import asyncio
import hashlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from durabridge.app import App
from durabridge.cli.loading import names_a_file, split_target
from durabridge.contract import SetupError, Unavailable
from durabridge.engine.operating import belonging, survey
from durabridge.logs import logger
from durabridge.server import HostApp
from durabridge.stores import locate_store, observe_store, upgrade_store
from durabridge.stores.sqlite.url import SqliteFile


def settle(app: App | HostApp, target: str | None, agents: Sequence[str]) -> None:
    source, name = split_target(target or "")
    if names_a_file(source):
        os.chdir(Path(source).resolve().parent)
        return
    if not (isinstance(app, App) and isinstance(app.store, str)):
        return
    folder = _folder_of_module(source, name or "app") if source else _folder_of_agents(agents)
    location = locate_store(app.store)
    if not isinstance(location, SqliteFile):
        return
    in_launch_folder, own = location.path, (folder / location.as_written).resolve()
    if in_launch_folder == own:
        return
    if asyncio.run(_holds_tasks_of(app, app.store)):
        logger.warning(
            "%s holds tasks of this app, so it stays in use. Launches from other folders use %s. To have one store,"
            " stop the clients and move the file there together with its -wal file, or name it with --store.",
            in_launch_folder,
            own,
        )
        return
    try:
        own.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"Cannot make a folder for the store: {error}. Name another store with --store.") from None
    app.store = f"sqlite:///{own}"


def _folder_of_module(module: str, name: str) -> Path:
    """The folder that it is imported from, unless that is an installer's, which may be replaced at any time."""
    file = Path(sys.modules[module].__file__ or "")
    root = file.parents[module.count(".") + (file.stem == "__init__")]
    is_installed = root.name in ("site-packages", "dist-packages") or any(root.glob("*.dist-info"))
    if is_installed or not os.access(root, os.W_OK) or not root.is_dir():
        return _users_folder(f"{module}.{name}")
    return root


def _folder_of_agents(agents: Sequence[str]) -> Path:
    digest = hashlib.sha256("\n".join(sorted(agents)).encode()).hexdigest()
    return _users_folder(f"agents-{digest[:12]}")


def _users_folder(name: str) -> Path:
    """Ignores the XDG variables, since some clients pass them on to their servers and others do not."""
    return Path.home() / ".durabridge" / name


async def _holds_tasks_of(app: App, url: str) -> bool:
    try:
        await upgrade_store(url)
        async with observe_store(url, keys=app.encryption_keys) as store:
            if await belonging.app_of(store) not in (None, app.store_as):
                return False
            for name in app.registry.latest:
                if await survey.newest(store, survey.Filter(name=name), 1):
                    return True
    except (SetupError, Unavailable):  # there is no store, or none that we could use
        pass
    return False
