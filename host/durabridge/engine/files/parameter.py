"""`File`: a parameter that takes a file which the client has sent."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import core_schema

from durabridge.contract import FILE_FORMAT


@dataclass(frozen=True, slots=True)
class File:
    """A file that a client sent. The client chose `name` and `media_type`: do not trust them or use them as a path."""

    id: str
    name: str = ""
    media_type: str = ""
    size: int = 0
    _read: Callable[..., Awaitable[bytes]] | None = field(default=None, repr=False, compare=False)

    async def read(self) -> bytes:
        return await self._reader()()

    async def chunks(self) -> AsyncIterator[bytes]:
        """Yield the bytes a piece at a time, so that the file need not fit in memory."""
        read, offset = self._reader(), 0
        while piece := await read(offset=offset):
            offset += len(piece)
            yield piece

    def _reader(self) -> Callable[..., Awaitable[bytes]]:
        if self._read is None:
            raise RuntimeError("Only a File that is a task's argument can be read. Pass it on as it is.")
        return self._read

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        """In JSON a file is its id. The validation context, if there is one, opens it."""
        by_id = core_schema.with_info_after_validator_function(
            lambda id, info: (info.context or cls)(id), core_schema.str_schema(max_length=128)
        )
        return core_schema.json_or_python_schema(
            by_id,
            core_schema.union_schema([core_schema.is_instance_schema(cls), by_id]),
            serialization=core_schema.plain_serializer_function_ser_schema(lambda file: file.id),
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: object, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"type": "string", "format": FILE_FORMAT, "description": "The id of an uploaded file."}


OpenFile: TypeAlias = Callable[[str], File]
