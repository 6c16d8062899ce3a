"""A2A over gRPC, on a port of its own, with the same checks of callers as HTTP."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Final, NoReturn
from urllib.parse import unquote

import grpc
from a2a.compat.v0_3 import a2a_v0_3_pb2_grpc
from a2a.compat.v0_3.grpc_handler import CompatGrpcHandler
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.grpc_handler import DefaultGrpcServerCallContextBuilder, GrpcHandler
from a2a.types import a2a_pb2_grpc
from a2a.utils.errors import A2AError, InvalidParamsError, VersionNotSupportedError
from a2a.utils.grpc_status import status_to_grpc
from google.protobuf.json_format import ParseDict
from google.rpc.error_details_pb2 import RetryInfo  # type: ignore[import-untyped]
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from starlette.datastructures import Headers

from durabridge.contract import SetupError, Unavailable
from durabridge.server import Doorkeeper, Refusal, Site, credentials_in, loopback
from durabridge.telemetry import joining
from durabridge_a2a.server.aside import step_back
from durabridge_a2a.server.caller import Caller
from durabridge_a2a.server.cards import with_port
from durabridge_a2a.server.errors import reading
from durabridge_a2a.server.handler import Handler
from durabridge_a2a.server.options import Options
from durabridge_a2a.server.transports import refusals
from durabridge_a2a.server.transports.compat import Handler03
from durabridge_a2a.server.weights import HEAVY_REQUEST_BYTES

MAX_REASON: Final = 500
"""An error travels in metadata, and a client drops the call if there is more than 8 KiB of that."""

_caller: Final[ContextVar[Caller]] = ContextVar("caller")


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
            # Pings keep a silent call alive through a proxy, and find the clients that have vanished.
            ("grpc.keepalive_time_ms", _milliseconds(settings.keep_alive_seconds)),
            ("grpc.http2.max_pings_without_data", 0),
            ("grpc.http2.min_ping_interval_without_data_ms", 1000),  # a client may ping too
            ("grpc.keepalive_permit_without_calls", 1),
            ("grpc.server_handshake_timeout_ms", _milliseconds(settings.read_seconds)),
            (
                "grpc.max_connection_idle_ms",
                _milliseconds(settings.read_seconds),
            ),  # with no call; a client reconnects by itself
            ("grpc.max_allowed_incoming_connections", settings.max_connections),
            ("grpc.max_concurrent_streams", settings.max_streams + 100),
            ("grpc.so_reuseport", 0),  # or a second server would share the port without a word
        ],
    )
    old = _Service03(handler, _ContextBuilder(speaks_0_3=True))
    old.handler03 = Handler03(handler)
    register: Any = a2a_pb2_grpc.add_A2AServiceServicer_to_server
    register_old: Any = a2a_v0_3_pb2_grpc.add_A2AServiceServicer_to_server
    register(_Service(handler, _ContextBuilder(speaks_0_3=False)), server)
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
        caller = _caller.get()
        caller.speaks_0_3 = self._speaks_0_3
        return ServerCallContext(state={"caller": caller})


class _Service(GrpcHandler):
    async def abort_context(self, error: A2AError, context: Any) -> None:
        await _abort_if_refused(context)
        await super().abort_context(_shortened(error), context)


class _Service03(CompatGrpcHandler):
    async def abort_context(self, error: A2AError, context: Any) -> None:
        await _abort_if_refused(context)
        await super().abort_context(_shortened(error), context)


class _Guard(grpc.aio.ServerInterceptor):
    """It reads and writes bytes itself, so that it knows the caller first and can convert large messages aside."""

    def __init__(self, site: Site) -> None:
        self._is_local_only = site.auth is None
        self._read_seconds = site.gateway.settings.read_seconds
        self._doorkeeper = Doorkeeper(site, "a2a")

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        inner = await continuation(handler_call_details)
        if inner is None:
            return None

        async def unary(_: object, context: Any) -> bytes:
            replies = []

            async def call(caller: Caller, body: bytes) -> None:
                replies.append(await caller.run(reply(caller, body, context)))

            await self._attend(call, context)
            return replies[0]

        async def reply(caller: Caller, body: bytes, context: Any) -> bytes:
            await caller.step_aside_if_heavy()
            response = await inner.unary_unary(inner.request_deserializer(body), context)
            return bytes(inner.response_serializer(response))

        async def stream(_: object, context: Any) -> None:
            async def call(caller: Caller, body: bytes) -> None:
                await caller.run(events(caller, body, context))

            await self._attend(call, context)

        async def events(caller: Caller, body: bytes, context: Any) -> None:
            await caller.step_aside_if_heavy()
            async for event in inner.unary_stream(inner.request_deserializer(body), context):
                written = inner.response_serializer(event)
                await step_back()
                await context.write(written)

        if inner.response_streaming:
            return grpc.stream_stream_rpc_method_handler(stream)
        return grpc.stream_unary_rpc_method_handler(unary)

    async def _attend(self, call: Callable[[Caller, bytes], Awaitable[None]], context: Any) -> None:
        metadata = _metadata(context)
        address = unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")
        # A browser cannot speak gRPC, so there is no Host to check.
        if self._is_local_only and (
            objection := loopback.objection(address, Headers(metadata | {"host": "localhost"}))
        ):
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, objection)
        credentials = credentials_in(metadata)
        try:
            identity = await self._doorkeeper.identify(credentials)
        except Unavailable as error:
            await _abort(context, Refusal.of(error))
        if identity:
            body = await _read_request(context, self._read_seconds)
            _caller.set(caller := Caller(identity, is_heavy=len(body) > HEAVY_REQUEST_BYTES))
            try:
                with joining(metadata), reading(caller):
                    if await self._doorkeeper.attend(call(caller, body), identity, credentials):
                        return
            except InvalidParamsError as error:
                await _abort(context, Refusal(400, str(error)))
        await context.abort(grpc.StatusCode.UNAUTHENTICATED, "The credentials are missing or not valid.")


async def _read_request(context: Any, seconds: float) -> bytes:
    try:
        async with asyncio.timeout(seconds):
            body = await context.read()
    except TimeoutError:
        await _abort(context, Refusal(408, "The request did not arrive in time."))
    if not isinstance(body, bytes):
        await _abort(context, Refusal(400, "The call has no request."))
    return body


async def _abort_if_refused(context: Any) -> None:
    await step_back()
    if refusal := _caller.get().refusal:
        await _abort(context, refusal)


async def _abort(context: Any, refusal: Refusal) -> NoReturn:
    code = grpc.StatusCode[refusals.status_name(refusal)]
    refusal = replace(refusal, reason=refusal.reason[:MAX_REASON])
    details = [refusals.info(refusal)]
    if seconds := refusal.headers.get("Retry-After"):
        details.append({"@type": f"type.googleapis.com/{RetryInfo.DESCRIPTOR.full_name}", "retryDelay": f"{seconds}s"})
    status = ParseDict({"code": code.value[0], "message": refusal.reason, "details": details}, Status())
    await context.abort(code, refusal.reason, status_to_grpc(status).trailing_metadata)
    raise AssertionError("abort raises")


def _shortened(error: A2AError) -> A2AError:
    return type(error)(error.message[:MAX_REASON], error.data)


def _milliseconds(seconds: float) -> int:
    return round(max(1, min(seconds, 86_400)) * 1000)


def _metadata(context: Any) -> dict[str, str]:
    return {name: value for name, value in context.invocation_metadata() or () if isinstance(value, str)}
