"""A2A over gRPC, on a port of its own, with the same checks of callers as HTTP."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any, Final
from urllib.parse import unquote

import grpc
from a2a.compat.v0_3 import a2a_v0_3_pb2_grpc
from a2a.compat.v0_3.grpc_handler import CompatGrpcHandler
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.grpc_handler import DefaultGrpcServerCallContextBuilder, GrpcHandler
from a2a.types import a2a_pb2_grpc
from a2a.utils.errors import VersionNotSupportedError
from starlette.datastructures import Headers

from durabridge.contract import Identity, SetupError
from durabridge.server import Doorkeeper, Site, credentials_in, loopback
from durabridge.telemetry import joining
from durabridge_a2a.caller import Caller
from durabridge_a2a.cards import with_port
from durabridge_a2a.compat import Handler03
from durabridge_a2a.handler import Handler
from durabridge_a2a.options import Options

_identity: Final[ContextVar[Identity]] = ContextVar("identity")


@asynccontextmanager
async def serving(site: Site, handler: Handler, options: Options) -> AsyncIterator[int]:
    """Yields the port."""
    host, settings = options.grpc_host, site.gateway.settings
    if site.auth is None and not loopback.is_loopback(host):
        raise SetupError(f"Serving gRPC on {host} needs an authenticator.")
    server = grpc.aio.server(
        interceptors=[_Guard(site)],
        options=[
            ("grpc.max_receive_message_length", settings.max_body_bytes),
            ("grpc.keepalive_time_ms", max(1000, int(settings.keep_alive_seconds * 1000))),
            ("grpc.so_reuseport", 0),  # or a second server would share the port without a word
        ],
    )
    old = CompatGrpcHandler(handler, _ContextBuilder(speaks_0_3=True))
    old.handler03 = Handler03(handler)
    register: Any = a2a_pb2_grpc.add_A2AServiceServicer_to_server
    register_old: Any = a2a_v0_3_pb2_grpc.add_A2AServiceServicer_to_server
    register(GrpcHandler(handler, _ContextBuilder(speaks_0_3=False)), server)
    register_old(old, server)
    address = with_port(host, options.grpc_port)
    try:
        credentials = options.grpc_credentials
        port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    except RuntimeError as error:
        raise SetupError(f"Cannot serve gRPC on {address}. Is the port in use?") from error
    await server.start()
    try:
        yield port
    finally:
        await server.stop(settings.recheck_seconds + 1)


class _ContextBuilder(DefaultGrpcServerCallContextBuilder):
    def __init__(self, *, speaks_0_3: bool) -> None:
        self._speaks_0_3 = speaks_0_3

    def build(self, context: Any) -> ServerCallContext:
        version = _metadata(context).get("a2a-version") or "0.3"
        if version.partition(".")[0] != ("0" if self._speaks_0_3 else "1"):
            expected = "0.3" if self._speaks_0_3 else "1.0"
            raise VersionNotSupportedError(f"This service speaks A2A {expected}. Send that as a2a-version.")
        built = super().build(context)
        built.state["caller"] = Caller(_identity.get(), speaks_0_3=self._speaks_0_3)
        return built


class _Guard(grpc.aio.ServerInterceptor):
    def __init__(self, site: Site) -> None:
        self._is_local_only = site.auth is None
        self._doorkeeper = Doorkeeper(site, "a2a")

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        inner = await continuation(handler_call_details)
        if inner is None:
            return None

        async def unary(request: Any, context: Any) -> Any:
            replies = []

            async def call() -> None:
                replies.append(await inner.unary_unary(request, context))

            await self._attend(call, context)
            return replies[0]

        async def stream(request: Any, context: Any) -> None:
            async def call() -> None:
                async for event in inner.unary_stream(request, context):
                    await context.write(event)

            await self._attend(call, context)

        codecs = inner.request_deserializer, inner.response_serializer
        if inner.response_streaming:
            return grpc.unary_stream_rpc_method_handler(stream, *codecs)
        return grpc.unary_unary_rpc_method_handler(unary, *codecs)

    async def _attend(self, call: Callable[[], Awaitable[None]], context: Any) -> None:
        metadata = _metadata(context)
        address = unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")
        # A browser cannot speak gRPC, so there is no Host to check.
        if self._is_local_only and (
            objection := loopback.objection(address, Headers(metadata | {"host": "localhost"}))
        ):
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, objection)
        credentials = credentials_in(metadata)
        if identity := await self._doorkeeper.identify(credentials):
            _identity.set(identity)
            with joining(metadata):
                if await self._doorkeeper.attend(call(), identity, credentials):
                    return
        await context.abort(grpc.StatusCode.UNAUTHENTICATED, "The credentials are missing or not valid.")


def _metadata(context: Any) -> dict[str, str]:
    return {name: value for name, value in context.invocation_metadata() or () if isinstance(value, str)}
