"""Bridges are plugins: entry points in the group `durabridge.bridges`, imported only when served."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, Final

from packaging.requirements import Requirement
from starlette.routing import Route

from durabridge.contract import Authenticator, SetupError
from durabridge.gateway import Gateway

GROUP: Final = "durabridge.bridges"


@dataclass(frozen=True, slots=True)
class Site:
    """What an entry point is called with."""

    name: str
    description: str
    version: str
    auth: Authenticator | None
    gateway: Gateway


@dataclass(frozen=True, slots=True)
class Bridge:
    """What an entry point returns. `routes` get authenticated callers only; see `identity_of`.

    `paths` are the addresses to tell the user about, by label.
    """

    routes: Sequence[Route]
    public_routes: Sequence[Route] = ()
    paths: Mapping[str, str] = field(default_factory=dict)
    lifespan: Callable[[], AbstractAsyncContextManager[Any]] = nullcontext


@dataclass(frozen=True, slots=True)
class Plugins:
    """The bridges to serve, and for each one that cannot be served the reason."""

    usable: Mapping[str, metadata.EntryPoint]
    missing: Mapping[str, str]


def find_plugins(wanted: Sequence[str] | None) -> Plugins:
    """All that are installed, or exactly the `wanted` ones. Nothing is imported yet."""
    entries = {entry.name: entry for entry in sorted(metadata.entry_points(group=GROUP), key=lambda it: it.name)}
    if unknown := [name for name in wanted or () if name not in entries]:
        raise SetupError(f"There is no bridge named {unknown[0]!r}. There are: {', '.join(entries)}.")
    entries = {name: entry for name, entry in entries.items() if wanted is None or name in wanted}
    missing = {name: reason for name, entry in entries.items() if (reason := _missing_extra(entry))}
    if missing and (wanted or len(missing) == len(entries)):
        raise SetupError("\n".join(missing.values()))
    return Plugins({name: entry for name, entry in entries.items() if name not in missing}, missing)


def load(entry: metadata.EntryPoint) -> Callable[[Site], Bridge]:
    try:
        factory: Callable[[Site], Bridge] = entry.load()
    except ImportError as error:
        raise SetupError(f"The {entry.name} bridge is installed and does not import: {error}") from error
    return factory


def _missing_extra(entry: metadata.EntryPoint) -> str | None:
    """A bridge needs the extra of its own name, where its distribution has one."""
    for requirement in map(Requirement, (entry.dist and entry.dist.requires) or ()):
        marker = requirement.marker
        if marker is None or not marker.evaluate({"extra": entry.name}) or marker.evaluate({"extra": ""}):
            continue
        try:
            installed = metadata.version(requirement.name)
        except metadata.PackageNotFoundError:
            installed = None
        if installed is None or not requirement.specifier.contains(installed, prereleases=True):
            return (
                f"The {entry.name} bridge needs the extra [{entry.name}]: {requirement.name}{requirement.specifier} "
                f"({installed or 'none'} is installed). From the project's folder: pip install '.[{entry.name}]'"
            )
    return None
