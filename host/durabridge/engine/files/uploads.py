"""Files that a client sends ahead of the tasks that take them.

An upload is a row that names a blob. Its records are named after its owner, so no other can use it.
Its id follows from the owner and the content, so one that is sent again is the same upload.
"""

import hashlib
import secrets
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from dataclasses import replace
from typing import Final

from pydantic import TypeAdapter

from durabridge.contract import UPLOADS_URL, FilePart, InvalidInput, Message, TaskKey, Unavailable
from durabridge.engine.files.blobs import Blobs, link
from durabridge.engine.task.header import owner_text, partition_of
from durabridge.engine.task.queues import UPLOADS
from durabridge.stores import Commit, Origin, Owner, Records, Section, Store

_PART: Final = TypeAdapter(FilePart)


async def save_upload(store: Store, owner: Owner, filename: str, media_type: str, source: AsyncIterable[bytes]) -> str:
    digest = FilePart.digest(filename, media_type)

    async def hashed() -> AsyncGenerator[bytes]:
        async for piece in source:
            digest.update(piece)
            yield piece

    blobs = Blobs(store)
    blob, size = await blobs.write(owner, hashed())
    name = owner_text(owner)
    owned_digest = hashlib.sha256((name + digest.hexdigest()[:32]).encode())
    id = f"{partition_of(owner)}{owned_digest.hexdigest()[:32]}.file"
    if not await blobs.expect(blob, id):
        raise Unavailable
    about = _PART.dump_json(FilePart(filename, media_type, size, blob))
    await _create_or_renew(store, owner, id, {("about", name): about, **link(blob, size)})
    if blob not in await blobs.held_by(id):  # it had been sent before
        await blobs.discard(blob)
    return id


async def take_files(
    store: Store, owner: Owner, task: TaskKey, message: Message | None, ids: Iterable[str]
) -> tuple[Message | None, dict[str, FilePart], Records]:
    """Gather a new task's files. Return its message with uploads in place of their URLs, its files and records.

    `ids` are those of its `File` arguments, each of which is in the message or else an upload.
    """
    parts = list(message.parts) if message else []
    files: dict[str, FilePart] = {}
    uploads: dict[int, str] = {}  # ids, by the part's place in the message
    for place, part in enumerate(parts):
        if isinstance(part, FilePart):
            if not part.url:
                files[part.id] = part
            elif part.url.startswith(UPLOADS_URL):
                uploads[place] = part.url.removeprefix(UPLOADS_URL)
    records: dict[tuple[Section, str], bytes] = {}
    for id in (*ids, *uploads.values()):
        if id not in files:
            files[id], links = await _take_upload(store, owner, id, task)
            records |= links
    if message and uploads:
        for place, id in uploads.items():
            parts[place] = files[id]
        message = replace(message, parts=tuple(parts))
    return message, files, records


async def _take_upload(store: Store, owner: Owner, id: str, task: TaskKey) -> tuple[FilePart, Records]:
    """Return the file, and the records that give it to a task which is about to be stored."""
    name = owner_text(owner)
    row = await store.get(id) if id.isascii() else None
    about = await store.records(id, "about", name) if row and row.kind == "upload" else {}
    if about:
        file = _PART.validate_json(about[name])
        if await Blobs(store).expect(file.id, task):
            return file, link(file.id, file.size)
        if whole := await store.records(id, "files", name):  # as format 1 kept it
            return file, {("files", file.id): whole[name]}
    raise InvalidInput(f"You have uploaded no file with the id {id!r}.")


async def _create_or_renew(store: Store, owner: Owner, id: str, records: Records) -> None:
    """Store the upload, or restart its retention period if it is already there."""
    # The first version is random, so that a late removal of an earlier upload of this file cannot match this one.
    commit = Commit(id, 1 + secrets.randbelow(2**40), b"", store.now(), queue=UPLOADS.name, due_at=store.now())
    row = await store.get(id)
    if not (row and await store.commit(replace(commit, version=row.version + 1))):
        await store.create(replace(commit, records=records), Origin("upload", owner))
