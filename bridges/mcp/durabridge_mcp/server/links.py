"""Reads the `durabridge://` links in results.

A resource is one JSON string, and the SDK wants it whole. So for a large file at `/mcp` the SDK gets a placeholder,
which is replaced by the file, a piece at a time, as the reply is sent.
"""

import base64
import codecs
import json
import re
import secrets
from collections.abc import AsyncIterator
from typing import Final
from urllib.parse import unquote

from mcp_types import BlobResourceContents, ReadResourceResult, TextResourceContents
from starlette.responses import StreamingResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from durabridge.contract import DataPart, FilePart, NotFound, TextPart
from durabridge.gateway.checking import by_size, to_text
from durabridge_mcp.server import results
from durabridge_mcp.server.call import Call

_SLOT: Final = "durabridge.mcp.slot"


class _Slot:
    """Where `read` leaves a large file for `streaming_files`."""

    def __init__(self) -> None:
        self.placeholder = secrets.token_hex(16)
        self.pieces: AsyncIterator[str] | None = None


async def read(call: Call, uri: str) -> ReadResourceResult:
    found = re.fullmatch(r"durabridge://tasks/([^/]+)/([^/]{1,4096})/([0-9]{1,9})", uri)
    if not found:
        raise NotFound("Resource not found")
    key, name, index = found[1], unquote(found[2]), int(found[3])
    artifacts = (await call.gateway.get(call.identity, key)).content.artifacts
    part = next((part for it in artifacts if it.name == name for part in it.parts[index:]), None)
    if part is None or (isinstance(part, FilePart) and part.url):
        raise NotFound("Resource not found")
    contents: TextResourceContents | BlobResourceContents
    if not isinstance(part, FilePart):
        contents = TextResourceContents(uri=uri, mime_type=results.media_type_of(part), text=await _text_of(part))
    elif await _is_text(call, key, part):  # so that a model can read it
        text = await _place(call, part, _decoded(call.gateway.read_file(call.identity, key, part)))
        contents = TextResourceContents(uri=uri, mime_type=part.media_type, text=text)
    else:
        blob = await _place(call, part, _in_base64(call.gateway.read_file(call.identity, key, part)))
        contents = BlobResourceContents(uri=uri, mime_type=part.media_type, blob=blob)
    # Someone else's server may let shared caches keep its resources.
    return ReadResourceResult(contents=[contents], cache_scope="private")


def streaming_files(transport: ASGIApp) -> ASGIApp:
    """Serves a `resources/read` with the SDK's transport for JSON replies."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        slot = scope[_SLOT] = _Slot()
        reply: list[Message] = []

        async def keep(message: Message) -> None:
            reply.append(message)

        await transport(scope, receive, keep)
        before, placeholder, after = reply[-1].get("body", b"").partition(slot.placeholder.encode())
        if placeholder and slot.pieces:
            body = _spliced(before, slot.pieces, after)
            await StreamingResponse(body, media_type="application/json")(scope, receive, send)
        else:
            for message in reply:
                await send(message)

    return serve


async def _text_of(part: TextPart | DataPart) -> str:
    if isinstance(part, TextPart):
        return part.text
    return await by_size(part.data, lambda: to_text(part.data, ensure_ascii=False))


async def _place(call: Call, file: FilePart, pieces: AsyncIterator[str]) -> str:
    """Returns all of the text, or a placeholder if `streaming_files` is to send it."""
    slot: _Slot | None = (call.scope or {}).get(_SLOT)
    if slot is None or file.size <= results.INLINE_BYTES:
        return "".join([piece async for piece in pieces])
    slot.pieces = pieces
    return slot.placeholder


async def _spliced(before: bytes, pieces: AsyncIterator[str], after: bytes) -> AsyncIterator[bytes]:
    yield before
    async for piece in pieces:
        yield json.dumps(piece, ensure_ascii=False)[1:-1].encode()
    yield after


async def _is_text(call: Call, key: str, file: FilePart) -> bool:
    if not (file.media_type.startswith("text/") or file.media_type == "application/json"):
        return False
    try:
        async for _ in _decoded(call.gateway.read_file(call.identity, key, file)):
            pass
    except UnicodeDecodeError:
        return False
    return True


async def _decoded(pieces: AsyncIterator[bytes]) -> AsyncIterator[str]:
    decoder = codecs.getincrementaldecoder("utf-8")()
    async for piece in pieces:
        yield decoder.decode(piece)
    yield decoder.decode(b"", final=True)


async def _in_base64(pieces: AsyncIterator[bytes]) -> AsyncIterator[str]:
    """Only the last piece may be padded, so the others are cut at a multiple of three bytes."""
    rest = b""
    async for piece in pieces:
        data = rest + piece
        cut = len(data) - len(data) % 3
        rest = data[cut:]
        yield base64.b64encode(data[:cut]).decode()
    yield base64.b64encode(rest).decode()
