"""Connects only to public addresses, so that a client's webhook URL cannot reach into the server's network."""

import asyncio
import ipaddress
import socket
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Final, TypeAlias

import httpcore

Networks: TypeAlias = Sequence[ipaddress.IPv4Network | ipaddress.IPv6Network]

# These carry an IPv4 address inside, and a gateway would deliver to that.
_TRANSLATED: Final = tuple(map(ipaddress.ip_network, ("::ffff:0:0/96", "64:ff9b::/32", "2002::/16", "2001::/32")))
_SPECIAL: Final = tuple(map(ipaddress.ip_network, ("192.0.0.0/24", "fec0::/10")))


def is_allowed(address: str, allowed: Networks) -> bool:
    ip = ipaddress.ip_address(address.partition("%")[0])
    if any(ip in network for network in allowed):
        return True
    return ip.is_global and not (ip.is_multicast or ip.is_reserved or any(ip in it for it in _TRANSLATED + _SPECIAL))


async def _look_up(host: str, port: int) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


class GuardedNetwork(httpcore.AsyncNetworkBackend):
    """A name is looked up once, and the connection goes to the very address that was checked."""

    def __init__(
        self,
        allowed: Networks,
        resolve: Callable[[str, int], Awaitable[list[str]]] = _look_up,
        connector: httpcore.AsyncNetworkBackend | None = None,
    ) -> None:
        self._allowed = allowed
        self._resolve = resolve
        self._connector = connector or httpcore.AnyIOBackend()

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[httpcore.SOCKET_OPTION] | None = None,
    ) -> httpcore.AsyncNetworkStream:
        addresses = [it for it in await self._resolve(host, port) if is_allowed(it, self._allowed)]
        failure: Exception = PermissionError(f"{host} has no public address, and none in webhook_networks.")
        for address in addresses:
            try:
                return await self._connector.connect_tcp(address, port, timeout, local_address, socket_options)
            except (httpcore.ConnectError, httpcore.ConnectTimeout) as error:
                failure = error
        raise failure
