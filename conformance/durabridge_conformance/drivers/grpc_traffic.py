"""gRPC channels that carry a caller's token, and note each call as an exchange, as the HTTP clients do."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any, Final
from urllib.parse import urlsplit

import grpc
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from durabridge_conformance.traffic import MAX_REPLY_BYTES, Caller, Exchange, begin_exchange

# google.rpc.Code's own equivalents. Any other code is a failure of the server, or of the way to it.
_HTTP_STATUSES: Final = {
    grpc.StatusCode.INVALID_ARGUMENT: 400,
    grpc.StatusCode.FAILED_PRECONDITION: 400,
    grpc.StatusCode.OUT_OF_RANGE: 400,
    grpc.StatusCode.UNAUTHENTICATED: 401,
    grpc.StatusCode.PERMISSION_DENIED: 403,
    grpc.StatusCode.NOT_FOUND: 404,
    grpc.StatusCode.ALREADY_EXISTS: 409,
    grpc.StatusCode.ABORTED: 409,
    grpc.StatusCode.RESOURCE_EXHAUSTED: 429,
    grpc.StatusCode.UNIMPLEMENTED: 501,
    grpc.StatusCode.UNAVAILABLE: 503,
    grpc.StatusCode.DEADLINE_EXCEEDED: 504,
}
_OPTIONS: Final = (
    ("grpc.enable_http_proxy", 0),  # the token goes only where the user said
    ("grpc.use_local_subchannel_pool", 1),  # so that no connection, and no back-off, outlives a restart
    ("grpc.max_receive_message_length", MAX_REPLY_BYTES),
)


def open_channel(url: str, caller: Caller) -> grpc.aio.Channel:
    scheme, address, *_ = urlsplit(url)
    target = f"dns:///{address}"
    interceptors: list[Any] = [_Unary(address, caller), _Streaming(address, caller)]
    if scheme == "https":
        return grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(), _OPTIONS, interceptors=interceptors)
    return grpc.aio.insecure_channel(target, _OPTIONS, interceptors=interceptors)


class _Noting:
    def __init__(self, address: str, caller: Caller) -> None:
        self._address = address
        self._caller = caller

    def _begin(self, details: Any, request: Message, seconds: float | None) -> tuple[Any, Exchange]:
        headers = dict(tuple(details.metadata))  # a check's own header comes last, so it wins
        if token := self._caller.headers.get("authorization"):
            headers["authorization"] = token
        where = self._address + details.method.decode()
        exchange = begin_exchange("gRPC", where, self._caller.name, headers, _as_json(request))
        return details._replace(metadata=grpc.aio.Metadata(*headers.items()), timeout=seconds), exchange


class _Unary(_Noting, grpc.aio.UnaryUnaryClientInterceptor):
    async def intercept_unary_unary(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        details, exchange = self._begin(client_call_details, request, self._caller.timeout.read)
        with _noting_errors(exchange):
            return _noted(await (await continuation(details, request)), exchange)


class _Streaming(_Noting, grpc.aio.UnaryStreamClientInterceptor):
    async def intercept_unary_stream(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        details, exchange = self._begin(client_call_details, request, None)
        call = await continuation(details, request)

        async def responses() -> AsyncIterator[Message]:
            with _noting_errors(exchange):
                async for response in call:
                    yield _noted(response, exchange)

        return responses()


def _noted(response: Message, exchange: Exchange) -> Message:
    exchange.status = 200
    exchange.add(f"{_as_json(response)}\n".encode())
    return response


@contextmanager
def _noting_errors(exchange: Exchange) -> Iterator[None]:
    try:
        yield
    except grpc.aio.AioRpcError as error:
        exchange.status = _HTTP_STATUSES.get(error.code(), 500)
        exchange.add(json.dumps({"error": {"status": error.code().name, "message": error.details()}}).encode())
        raise


def _as_json(message: Message) -> str:
    return json.dumps(MessageToDict(message), ensure_ascii=False)
