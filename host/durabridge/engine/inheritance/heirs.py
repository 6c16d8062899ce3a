"""Gives a task that is about to be stored all that it inherits."""

from collections.abc import Iterable
from dataclasses import replace

from durabridge.contract import REPLY, Chunk, FilePart, Part, TaskKey
from durabridge.engine.approvals.history import inherited
from durabridge.engine.files.blobs import Blobs
from durabridge.engine.inheritance.records import ESTATE, SPARES, Estate
from durabridge.engine.task import lifecycle
from durabridge.engine.task.header import Change, read_header
from durabridge.engine.task.snapshots import read_content
from durabridge.stores import Records, Section, Store


async def inherit(store: Store, admitted: Change, estate: Estate) -> Change:
    """Add the estate to the new task's first commit. The reply is not copied, since a replay writes it again."""
    old, key = await read_header(store, estate.of), admitted.header.task.key
    artifacts = (await read_content(store, estate.of, old.task.revision)).artifacts if old else ()
    chunks = [Chunk(it) for it in artifacts if it.name != REPLY and it.name not in estate.void_artifacts]
    records: dict[tuple[Section, str], bytes] = {
        **admitted.records,
        **await lent(store, estate.of, (part for chunk in chunks for part in chunk.artifact.parts), key),
        **{("actions" if call.order else "calls", name): call.encode() for name, call in estate.calls.items()},
        **{("mail", name): text.encode() for name, text in estate.mail.items()},
        **{("about", ESTATE + child): it.encode() for child, it in estate.children.items()},
        **inherited(estate.approvals),
        ("about", SPARES): estate.spares.encode(),
    }
    header = replace(admitted.header, retry_of=estate.of, first_key=estate.first, mail=int(bool(estate.mail)))
    return lifecycle.with_output(Change(header, admitted.events, records), chunks)


async def lent(store: Store, holder: TaskKey, parts: Iterable[Part], borrower: TaskKey) -> Records:
    """Return the records that share the files among these parts with `borrower`. A URL needs none."""
    records: dict[tuple[Section, str], bytes] = {}
    for id in {part.id for part in parts if isinstance(part, FilePart) and not part.url}:
        records |= await Blobs(store).lend(holder, id, borrower)
    return records
