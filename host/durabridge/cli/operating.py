"""How an operator's command reaches a store that is already there, and reports a refusal."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import typer

from durabridge.contract import RequestError, SetupError, Unavailable
from durabridge.logs import inert
from durabridge.stores import Store, observe_store, open_store

T = TypeVar("T")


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
