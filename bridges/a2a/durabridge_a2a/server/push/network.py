"""Connects only to public addresses, so that a client's webhook URL cannot reach into the server's network."""

import asyncio
import base64
import ipaddress
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Final, TypeAlias

import httpcore
import httpx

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


class Tunnels(httpcore.AsyncNetworkBackend):
    """Connects through a proxy's CONNECT, for http as for https.

    httpcore's own proxy support hands over the name, which the proxy would look up again, past the guard.
    As the guard's connector, this hands over the address that was checked.
    """

    def __init__(self, proxy: str, tls: ssl.SSLContext) -> None:
        self._proxy = url = httpx.URL(proxy)
        self._tls = tls if url.scheme == "https" else None
        login = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
        self._headers = [("Proxy-Authorization", f"Basic {login}")] if url.userinfo else []

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[httpcore.SOCKET_OPTION] | None = None,
    ) -> httpcore.AsyncNetworkStream:
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        url = httpcore.URL(
            scheme=self._proxy.raw_scheme, host=self._proxy.raw_host, port=self._proxy.port, target=target
        )
        request = httpcore.Request(
            "CONNECT",
            url,
            headers=[("Host", target), *self._headers],
            extensions={"timeout": {"connect": timeout, "read": timeout}},
        )
        connection = httpcore.AsyncHTTPConnection(url.origin, ssl_context=self._tls)
        try:
            reply = await connection.handle_async_request(request)
        except (httpcore.NetworkError, httpcore.TimeoutException, httpcore.ProtocolError) as error:
            raise httpcore.ConnectError(f"The proxy gave no answer: {str(error) or type(error).__name__}") from error
        if not 200 <= reply.status < 300:
            await connection.aclose()
            raise httpcore.ConnectError(f"The proxy answered {reply.status} to CONNECT {target}.")
        stream: httpcore.AsyncNetworkStream = reply.extensions["network_stream"]
        return stream
