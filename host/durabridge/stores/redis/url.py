"""Reads a Redis store URL. It needs no extra, and no message of it repeats a password."""

import re
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Final, Literal, cast
from urllib.parse import parse_qsl, unquote

from durabridge.contract import SetupError
from durabridge.extras import require_extra
from durabridge.stores.interface import Access, Clock, Store

SCHEME: Final = re.compile(r"(rediss?)(?:\+(sentinel|cluster))?")
_ADDRESS: Final = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_.-]+))(?::([0-9]{1,5}))?")
_TLS_OPTIONS: Final = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_OPTIONS: Final = ("prefix", "durability", "min_replicas", "sentinel_username", "sentinel_password", *_TLS_OPTIONS)
_NEEDS_ADDRESS: Final = (
    "The store URL needs an address, as in redis://host:6379. Only Sentinel and Cluster take several."
)

Address = tuple[str, int]
Mode = Literal["single", "sentinel", "cluster"]


@dataclass(frozen=True, slots=True)
class RedisUrl:
    shown: str
    mode: Mode
    addresses: tuple[Address, ...]
    service: str
    db: int
    prefix: str
    checks_durability: bool
    min_replicas: int | None
    tls: dict[str, str] | None
    login: dict[str, str | None] = field(repr=False)
    sentinel_login: dict[str, str | None] = field(repr=False)

    def open(self, clock: Clock | None, access: Access) -> AbstractAsyncContextManager[Store]:
        require_extra("A Redis store", "redis")
        from durabridge.stores.redis.store import open_redis

        return open_redis(self, clock, access)


def parse(url: str) -> RedisUrl:
    scheme, _, rest = url.partition("://")
    kind = SCHEME.fullmatch(scheme.lower())
    if kind is None:
        raise SetupError(
            f"There is no store for {scheme}:// URLs. Use redis://, redis+sentinel:// or redis+cluster://."
        )
    # At the last @, so that a password may hold any character, escaped or not.
    credentials, _, rest = rest.rpartition("@")
    if re.search(r"[?&]\w*password=", credentials, re.IGNORECASE):  # or the rest of it would be shown as the host
        raise SetupError("In the store URL's options, write @ as %40.")
    location, _, query = rest.partition("?")
    hosts, *path = location.rstrip("/").split("/")
    mode = cast(Mode, kind[2] or "single")
    service = unquote(path.pop(0)) if mode == "sentinel" and path else ""
    addresses = tuple(_address(host, 26379 if mode == "sentinel" else 6379) for host in hosts.split(","))
    if len(addresses) > 1 and mode == "single":
        raise SetupError(_NEEDS_ADDRESS)
    if mode == "sentinel" and not service:
        raise SetupError("A Sentinel URL names the service: redis+sentinel://host1,host2/mymaster.")
    if path and (len(path) > 1 or not re.fullmatch("0" if mode == "cluster" else "[0-9]{1,4}", path[0])):
        raise SetupError("The store URL's path must be a database number, which for a Cluster is 0.")
    options = dict(parse_qsl(query.replace("+", "%2B"), keep_blank_values=True))
    if options.keys() - set(_OPTIONS):
        raise SetupError(f"The store URL has an option that is none of: {', '.join(_OPTIONS)}.")
    for name, pattern in (("prefix", r"[\w.:-]{1,64}"), ("durability", "unchecked"), ("min_replicas", "[0-9]{1,2}")):
        if name in options and not re.fullmatch(pattern, options[name], re.ASCII):
            raise SetupError(f"The store URL's option {name} must match {pattern}.")
    tls: dict[str, str] = {name: options[name] for name in _TLS_OPTIONS if name in options}
    if tls and kind[1] != "rediss":
        raise SetupError("The ssl_ options need a URL that starts with rediss.")
    username, colon, password = credentials.partition(":")
    if not colon:  # as redis-cli reads it
        username, password = "", username
    return RedisUrl(
        shown=f"{scheme}://{location}" + (f"?prefix={options['prefix']}" if "prefix" in options else ""),
        mode=mode,
        addresses=addresses,
        service=service,
        db=int(path[0]) if path else 0,
        prefix=options.get("prefix", "durabridge"),
        checks_durability="durability" not in options,
        min_replicas=int(options["min_replicas"]) if "min_replicas" in options else None,
        tls=tls if kind[1] == "rediss" else None,
        login={"username": unquote(username) or None, "password": unquote(password) or None},
        sentinel_login={name: options.get(f"sentinel_{name}") for name in ("username", "password")},
    )


def _address(text: str, default_port: int) -> Address:
    found = _ADDRESS.fullmatch(text)
    if not found or int(found[3] or 0) > 65535:
        raise SetupError(_NEEDS_ADDRESS)
    return found[1] or found[2], int(found[3] or default_port)
