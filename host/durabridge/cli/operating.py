"""How an operator's command reaches a store that is already there, and reports a refusal."""

import asyncio
import getpass
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, TypeVar

import typer

from durabridge.contract import RequestError, SetupError, Unavailable
from durabridge.engine.operating.operator import Operator
from durabridge.logs import inert
from durabridge.stores import Store, observe_store, open_store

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


def on_store(url: str, work: Callable[[Store], Awaitable[T]], *, writes: bool = False) -> T:
    async def run() -> T:
        async with open_store(url, create=False) if writes else observe_store(url) as store:
            return await work(store)

    with refusals():
        return asyncio.run(run())


@contextmanager
def refusals() -> Iterator[None]:
    """One line and exit code 1. The line may quote a client."""
    try:
        yield
    except (RequestError, SetupError) as error:
        cause = f" ({error.__cause__})" if isinstance(error, Unavailable) and error.__cause__ else ""
        typer.echo(f"Error: {inert(str(error) + cause)}", err=True)
        raise typer.Exit(1) from None
