"""How an operator's command reaches a store that is already there, and reports a refusal."""

import asyncio
import getpass
import os
import shlex
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, TypeVar

import typer

from durabridge.contract import RequestError, SetupError, Unavailable
from durabridge.engine.operating.operator import Operator
from durabridge.logs import inert
from durabridge.stores import DEFAULT_URL, Store, describe_store, observe_store, open_store

T = TypeVar("T")

By = Annotated[str | None, typer.Option(help="Who is doing this, for the audit log. Default: your login name.")]
Reason = Annotated[str, typer.Option(help="Why, for the audit log.", show_default=False)]


def operator_name(by: str | None) -> str:
    if by is None:
        try:
            return os.environ.get("SUDO_USER") or getpass.getuser()
        except (KeyError, OSError):  # a container's user may have no name
            return f"uid {os.getuid()}"
    if not by.strip():
        raise typer.BadParameter("Give your name, for the record.", param_hint="--by")
    return by


def operator_on(store: Store, by: str | None) -> Operator:
    return Operator(store, operator_name(by), "command")


def store_option(url: str) -> str:
    """What a suggested command needs at its end to reach this store. A URL that may hold a password is not printed."""
    if url == (os.environ.get("DURABRIDGE_STORE") or DEFAULT_URL):
        return ""
    is_safe_to_print = url.startswith("sqlite:") or url == describe_store(url)
    return f" --store {shlex.quote(url) if is_safe_to_print else 'URL'}"


def watch_command(id: str, url: str) -> str:
    return f"  durabridge tasks watch {id}{store_option(url)}"


def has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def require_terminal() -> None:
    if not has_terminal():
        raise typer.BadParameter("There is no terminal to confirm on. Look with --dry-run, and then add --yes.")


def on_store(url: str, work: Callable[[Store], Awaitable[T]], *, writes: bool = False) -> T:
    async def run() -> T:
        async with open_store(url, create=False) if writes else observe_store(url) as store:
            return await work(store)

    with refusals():
        return asyncio.run(run())


@contextmanager
def refusals() -> Iterator[None]:
    """Turns a refusal into one line and exit code 1. The line is escaped, since it may quote a client."""
    try:
        yield
    except (RequestError, SetupError) as error:
        cause = f" ({error.__cause__})" if isinstance(error, Unavailable) and error.__cause__ else ""
        typer.echo(f"Error: {inert(str(error) + cause)}", err=True)
        raise typer.Exit(1) from None
