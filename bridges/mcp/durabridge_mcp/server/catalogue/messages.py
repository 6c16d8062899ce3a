"""The message that a call stands for. A tool that takes a `Message` takes its files as MCP's content blocks."""

import base64
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Final, TypeAlias
from urllib.parse import unquote

import mcp_types as types
from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import from_json

from durabridge.contract import FilePart, InvalidInput, Message, TaskSpec, message_parameter
from durabridge.gateway.checking import by_size
from durabridge.gateway.messages import first_message
from durabridge_mcp.additions import FILES_ARGUMENT

MOST_FILES: Final = 100
MOST_COMMAS: Final = 50_000

Block: TypeAlias = types.ImageContent | types.AudioContent | types.EmbeddedResource | types.ResourceLink
_BLOCK: Final = TypeAdapter[Block](Annotated[Block, Field(discriminator="type")])


def takes_files(spec: TaskSpec) -> bool:
    return bool(message_parameter(spec.input_schema)) and FILES_ARGUMENT not in spec.input_schema["properties"]


async def read_files(blocks: object) -> list[FilePart]:
    if blocks is None:
        return []
    if isinstance(blocks, str):  # models often send a list as JSON text
        with suppress(ValueError):
            blocks = await _parsed(blocks)
    if not isinstance(blocks, list) or len(blocks) > MOST_FILES:
        raise InvalidInput(f"{FILES_ARGUMENT} must be a list of at most {MOST_FILES} content blocks.")
    return await by_size(
        blocks, lambda: [_checked(f"{FILES_ARGUMENT}[{index}]", it) for index, it in enumerate(blocks)]
    )


def message_for(spec: TaskSpec, arguments: Mapping[str, Any], files: Sequence[FilePart]) -> Message | None:
    """Later turns of a conversation read it in their history. Other calls need one only for their files."""
    return first_message(spec, arguments, files) if files or spec.conversational else None


async def _parsed(text: str) -> object:
    """Text with very many values cannot be a list of files. It is not parsed, as that would delay other callers."""
    return await by_size(text, lambda: from_json(text) if text.count(",") <= MOST_COMMAS else text)


def _checked(place: str, block: object) -> FilePart:
    try:
        return _read_file(_BLOCK.validate_python(_without_nulls(block)))
    except ValidationError as error:  # its own text would quote the file
        first = error.errors()[0]
        problem = f"{first['loc'][-1]}: {first['msg']}" if first["loc"] else "it has no such type"
        raise InvalidInput(f"{place} is no image, audio, resource or resource_link block ({problem}).") from None
    except UnicodeError:
        raise InvalidInput(f"{place} is not valid Unicode.") from None
    except ValueError:
        raise InvalidInput(f"The bytes of {place} are not in base64. Give them with no data: prefix.") from None


def _without_nulls(block: object) -> object:
    """A model in strict mode sends every field of every kind of block."""
    return {name: it for name, it in block.items() if it is not None} if isinstance(block, dict) else block


def _read_file(block: Block) -> FilePart:
    match block:
        case types.ResourceLink(uri=""):
            raise InvalidInput("A resource_link needs a uri.")
        case types.ResourceLink():
            return FilePart(block.name, block.mime_type or "", url=block.uri.encode().decode())
        case types.EmbeddedResource(resource=types.TextResourceContents() as it):
            return FilePart.of(_name_in(it.uri), it.mime_type or "text/plain", it.text.encode())
        case types.EmbeddedResource(resource=types.BlobResourceContents() as it):
            return FilePart.of(_name_in(it.uri), it.mime_type or "application/octet-stream", _decoded(it.blob))
    assert not isinstance(block, types.EmbeddedResource)
    return FilePart.of(block.type, block.mime_type, _decoded(block.data))


def _name_in(uri: str) -> str:
    return unquote(uri.partition("?")[0].rpartition("/")[2])


def _decoded(text: str) -> bytes:
    """Some tools wrap their lines. Any other stray character would be skipped, which would damage the file."""
    return base64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True)
