"""Bridges are plugins: entry points in the group `durabridge.bridges`, imported only when served."""

import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from ipaddress import IPv6Address
from typing import Any, Final, Protocol, TextIO, TypeAlias, runtime_checkable
from urllib.parse import quote, urlsplit

from pydantic import ValidationError
from starlette.datastructures import URL
from starlette.routing import Route
from starlette.types import Scope

from durabridge.contract import Authenticator, SetupError
from durabridge.extras import why_unusable
from durabridge.gateway import Gateway, Notification
from durabridge.server.operators import Operators
from durabridge.server.refusals import Refusal

GROUP: Final = "durabridge.bridges"

_HOST: Final = re.compile(rb"(?:[\w.~-]+|\[(?P<ipv6>[0-9a-fA-F:.]+)\])(?::(?P<port>\d{1,5}))?")


@dataclass(frozen=True, slots=True)
class Site:
    """What a plugin is called with."""

    name: str
    description: str
    version: str
    auth: Authenticator | None
    gateway: Gateway
    public_url: str | None = None
    paths: dict[str, str] = field(default_factory=dict)  # of all bridges, once they have started
    operators: Operators | None = None

    def base_url(self, scope: Scope) -> str:
        """Where clients reach the app's routes: as configured, or else as this request did."""
        if self.public_url:
            return self.public_url.rstrip("/")
        hosts = [(name, value) for name, value in scope["headers"] if name == b"host" and _is_host(value)]
        url = URL(scope={**scope, "headers": hosts})
        return str(url.replace(path=quote(scope.get("root_path", "").rstrip("/")), query=""))

    def base_path(self, scope: Scope) -> str:
        return urlsplit(self.base_url(scope)).path


def _is_host(header: bytes) -> bool:
    """Older releases of Starlette put any `Host` header into a URL, where it may not parse, or may bring a path."""
    found = _HOST.fullmatch(header)
    if found is None:
        return False
    try:
        IPv6Address((found["ipv6"] or b"::").decode())
    except ValueError:
        return False
    return int(found["port"] or 0) < 2**16


@dataclass(frozen=True, slots=True)
class Bridge:
    """What a plugin returns. `routes` get authenticated callers only; see `identity_of`.

    The body of one of the `file_routes` is a file, under that limit. `paths` are the addresses to tell the user about.
    `operator_routes` get operators only, and are not served if the site has none.
    """

    routes: Sequence[Route]
    file_routes: Sequence[Route] = ()
    public_routes: Sequence[Route] = ()
    operator_routes: Sequence[Route] = ()
    paths: Mapping[str, str] = field(default_factory=dict)
    lifespan: Callable[[], AbstractAsyncContextManager[Any]] = nullcontext
    challenge: Callable[[Scope], str] | None = None  # more parameters for a 401's WWW-Authenticate
    error_body: Callable[[Scope, Refusal], object] = lambda scope, refusal: None  # JSON, in the protocol's shape
    stdio: Callable[[TextIO], Awaitable[None]] | None = None  # serves one client on standard input, and this output
    tune_process: Callable[[], None] = lambda: None  # called only by `durabridge serve`, which owns its process


class Plugin(Protocol):
    """A bridge with its options. An entry point names a class of these that can be made with no arguments."""

    @property
    def name(self) -> str: ...

    def __call__(self, site: Site) -> Bridge: ...


Sink: TypeAlias = Callable[[Notification], Awaitable[bool | None]]
"""Returns once the event has arrived, or False for one that it does not send.

If it raises, it gets the event again, unless the error is `EventRefused` or `ReceiverGone`.
"""


@runtime_checkable
class SinkPlugin(Protocol):
    """A plugin that delivers subscriptions. Workers use this, without serving its routes."""

    def sink(self, site: Site) -> AbstractAsyncContextManager[Sink]: ...


@dataclass(frozen=True, slots=True)
class Plugins:
    """The bridges to serve, and for each one that cannot be served the reason, in full sentences."""

    usable: Mapping[str, metadata.EntryPoint | Plugin]
    missing: Mapping[str, str]


def find_plugins(wanted: Sequence[str | Plugin] | None, *, to_serve: bool = True) -> Plugins:
    """All that are installed, or exactly the `wanted` ones. Nothing is imported yet."""
    entries = _entries()
    names = list(entries) if wanted is None else [it for it in wanted if isinstance(it, str)]
    if unknown := [name for name in names if name not in entries]:
        raise SetupError(f"There is no bridge named {unknown[0]!r}. There are: {', '.join(entries)}.")
    missing = {name: reason for name in names if (reason := _missing_extra(entries[name]))}
    if to_serve and missing and (wanted or len(missing) == len(names)):
        raise SetupError("\n".join(missing.values()))
    given = {it.name: it for it in wanted or () if not isinstance(it, str)}
    return Plugins({**{name: entries[name] for name in names if name not in missing}, **given}, missing)


def installed() -> Collection[str]:
    return _entries().keys()


def load(entry: metadata.EntryPoint | Plugin) -> Plugin:
    # Not by its class: once anything has imported `importlib_metadata`, entry points are of that package's.
    if callable(entry):
        return entry
    try:
        plugin: Plugin = entry.load()()
    except ImportError as error:
        raise SetupError(f"The {entry.name} bridge is installed and does not import: {error}") from error
    except ValidationError as error:  # of options that it reads from the environment
        problems = "; ".join(f"{it['loc'][0]}: {it['msg']}" for it in error.errors())
        raise SetupError(f"The options of the {entry.name} bridge are wrong: {problems}.") from None
    return plugin


@cache
def _entries() -> Mapping[str, metadata.EntryPoint]:
    """Finding them reads a file of every installed package."""
    return {entry.name: entry for entry in sorted(metadata.entry_points(group=GROUP), key=lambda it: it.name)}


def _missing_extra(entry: metadata.EntryPoint) -> str | None:
    """A bridge needs the extra of its own name, where its distribution has one."""
    return why_unusable(f"The {entry.name} bridge", entry.name, entry.dist) if entry.dist else None
