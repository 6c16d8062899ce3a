"""`File`: a parameter that takes a file which the client has sent."""

import hashlib
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any, Final, TypeAlias

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler, TypeAdapter
from pydantic_core import core_schema

from durabridge.contract import FILE_FORMAT, FilePart, InvalidInput
from durabridge.engine.header import ENDED, partition_of
from durabridge.stores import Commit, Origin, Records, Store

_PART: Final = TypeAdapter(FilePart)


@dataclass(frozen=True, slots=True)
class File:
    """`name` and `media_type` are whatever the client said: do not use them as a path, or trust them."""

    id: str
    name: str = ""
    media_type: str = ""
    size: int = 0
    _read: Callable[[], Awaitable[bytes]] | None = field(default=None, repr=False, compare=False)

    async def read(self) -> bytes:
        if self._read is None:
            raise RuntimeError("Only a File that is a task's argument can be read. Pass it on as it is.")
        return await self._read()

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        """In JSON a file is its id. The validation context, if there is one, opens it."""
        return core_schema.with_info_after_validator_function(
            lambda id, info: (info.context or cls)(id),
            core_schema.str_schema(max_length=128),
            serialization=core_schema.plain_serializer_function_ser_schema(lambda file: file.id),
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: object, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"type": "string", "format": FILE_FORMAT, "description": "The id of an uploaded file."}


OpenFile: TypeAlias = Callable[[str], File]


async def save_upload(store: Store, owner: str, file: FilePart) -> str:
    """An upload is a row with records and no header, and its records are named after its owner.

    The id follows from the owner and the content, so a retried upload is stored once.
    """
    assert file.data is not None
    id = f"{partition_of(owner)}{hashlib.sha256((owner + file.id).encode()).hexdigest()[:32]}.file"
    records: Records = {("about", owner): _PART.dump_json(file), ("files", owner): file.data}
    # Not version 1, or a removal that was meant for an earlier upload of this file would take this one.
    commit = Commit(id, 1 + secrets.randbelow(2**40), b"", "upload", store.now(), ENDED, store.now())
    if (row := await store.get(id)) and await store.commit(replace(commit, version=row.version + 1)):
        return id  # and its retention period starts again
    return await store.create(replace(commit, records=records), Origin(owner))


async def load_upload(store: Store, owner: str, id: str) -> FilePart:
    about = await store.records(id, "about", owner) if id.isascii() else {}
    if not (about and (data := await store.records(id, "files", owner))):
        raise InvalidInput(f"You have uploaded no file with the id {id!r}.")
    return replace(_PART.validate_json(about[owner]), data=data[owner])
