"""Finds out which protocol a URL speaks. A client is imported only when its turn comes."""

from collections.abc import Mapping
from importlib import metadata
from typing import Final
from urllib.parse import urlsplit

from durabridge.cli.call.errors import FAILURES, OUTAGES, CallError, text_of, wants_credentials
from durabridge.drivers.terminal import Connect, RemoteServer
from durabridge.server.bridges import find_plugins

GROUP: Final = "durabridge.clients"


async def reach(url: str, headers: Mapping[str, str], protocol: str | None) -> tuple[str, RemoteServer]:
    """The first protocol that answers, starting with one that the URL's path ends in."""
    entries = {entry.name: entry for entry in metadata.entry_points(group=GROUP)}
    if protocol and protocol.lower() not in entries:
        raise CallError(f"There is no protocol {protocol!r}. There are: {', '.join(sorted(entries))}.")
    last_step = urlsplit(url).path.rstrip("/").rpartition("/")[2]
    names = [protocol.lower()] if protocol else sorted(entries, key=lambda name: (name != last_step, name))
    errors: dict[str, Exception] = {}
    for name in names:
        if missing := find_plugins([name], to_serve=False).missing:  # a client needs the extra of its bridge
            errors[name] = CallError(missing[name])
            continue
        connect: Connect = entries[name].load()
        try:
            return name, await connect(url, headers)
        except OUTAGES as error:
            raise CallError(f"Cannot reach the server ({error}).") from None
        except FAILURES as error:
            errors[name] = error
    refused = [it for it in errors.values() if wants_credentials(it)]
    if refused:
        raise refused[-1]
    reasons = [f"{name.upper()}: {text_of(error)}" for name, error in errors.items()]
    raise CallError("\n".join(["Found nothing to call at this URL.", *reasons]))
