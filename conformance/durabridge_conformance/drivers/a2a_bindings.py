"""What differs between A2A's bindings: where each is found, how it is reached, and how its errors look."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec
from typing import Any, Final
from urllib.parse import urlsplit

from a2a.client import Client, ClientConfig, ClientFactory

from durabridge_conformance.drivers.a2a import A2A
from durabridge_conformance.outcomes import Skipped
from durabridge_conformance.traffic import Exchange, Reply, request

_TASK_NOT_FOUND: Final = re.compile(r"task.*not.?found|-32001", re.IGNORECASE)


class JsonRpc(A2A):
    transport, version = "JSONRPC", "1.0"

    async def rpc(self, method: str, params: dict[str, Any], **headers: str) -> Reply:
        """Checks already use this binding's methods and params, so they are sent raw, without the client."""
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return await request(self.http, "POST", self.endpoint.url, json=body, headers={"A2A-Version": "1.0", **headers})


class JsonRpc03(A2A):
    transport, version = "JSONRPC", "0.3"


class Rest(A2A):
    transport, version = "HTTP+JSON", "1.0"

    def _is_there(self, reply: Reply) -> bool:
        """An unknown task is a 404, as an unknown path is. Only the error in the body tells them apart."""
        return super()._is_there(reply) or reply.code == self.not_found


class Rest03(Rest):
    version = "0.3"

    def _code_of(self, error: Exception, exchange: Exchange) -> int | None:
        """0.3 defines no error codes for REST, so an unknown task is recognised by the error's text."""
        is_unknown = exchange.status == 404 and _TASK_NOT_FOUND.search(str(exchange.document))
        return self.not_found if is_unknown else super()._code_of(error, exchange)


class Grpc(A2A):
    transport, version = "GRPC", "1.0"

    async def _find(self, listed: str, is_under_given: bool) -> None:
        if not find_spec("grpc"):
            raise Skipped("the extra `grpc`")
        given = urlsplit(self.endpoint.given)
        address = self.endpoint.grpc or listed
        url = urlsplit(address if "://" in address else f"{given.scheme}://{address}")
        if not self.endpoint.grpc and url.hostname != given.hostname:
            raise Skipped("--grpc, since the card's gRPC address is on a host that you did not name")
        is_secure = url.scheme == "https" or (given.scheme == "https" and not self.endpoint.grpc)
        self.endpoint.url = f"{'https' if is_secure else 'http'}://{url.netloc.rpartition('@')[2]}"

    @asynccontextmanager
    async def client(self, *, streaming: bool = False) -> AsyncIterator[Client]:
        from durabridge_conformance.drivers.grpc_traffic import open_channel  # grpcio is optional

        async with open_channel(self.endpoint.url, self.http) as channel:
            yield self._client(streaming, grpc_channel_factory=lambda _: channel)


class Grpc03(Grpc):
    version = "0.3"

    def _factory(self, config: ClientConfig) -> ClientFactory:
        """The SDK's factory silently falls back to 1.0 if it could not import this transport when it was loaded."""
        from a2a.compat.v0_3.grpc_transport import CompatGrpcTransport  # grpcio is optional

        factory = ClientFactory(config)
        factory.register(self.transport, CompatGrpcTransport.create)
        return factory

    def _code_of(self, error: Exception, exchange: Exchange) -> int | None:
        return self.not_found if exchange.status == 404 else super()._code_of(error, exchange)
