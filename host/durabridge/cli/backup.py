"""`durabridge backup`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from durabridge.cli.operating import on_store, refusals
from durabridge.cli.options import AsJson, StoreUrl
from durabridge.cli.plain import counted, say, say_json
from durabridge.contract import SetupError
from durabridge.stores import DEFAULT_URL, locate_store
from durabridge.stores.encryption import NOT_ENCRYPTED, keys_from
from durabridge.stores.sqlite import connections
from durabridge.stores.sqlite.backup import back_up
from durabridge.stores.sqlite.store import explaining
from durabridge.stores.sqlite.url import SqliteFile


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write.")],
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
    store: StoreUrl = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """Copy a SQLite store to one file, checked and synced, while it is in use."""
    with refusals():
        source = locate_store(store)
        if not isinstance(source, SqliteFile):
            raise SetupError(
                "This backs up SQLite only. Use pg_dump, or redis-cli --rdb FILE: see docs/guides/deploy.md."
            )
        if keys_from():
            _require_encrypted(store, source.path)
        tasks = back_up(source.path, file.absolute(), overwrite=force)
    size = file.stat().st_size
    if as_json:
        say_json({"file": file.absolute(), "tasks": tasks, "bytes": size})
    else:
        say([f"Backed up {counted(tasks, 'task')} to {file} ({size / 1e6:,.1f} MB), and checked the copy."])


def _require_encrypted(url: str, path: Path) -> None:
    """A backup needs no key, but a user who has set one expects the copy to be encrypted under it. This checks that."""
    with explaining(path), closing(connections.connect_to_existing(path)) as db:
        if connections.format_of(db, path) == 1:  # opening it would upgrade it, which a backup must not
            raise SetupError(NOT_ENCRYPTED)
    on_store(url, lambda store: store.admin.other_processes())
