"""`ctx.write`, `ctx.progress` and `ctx.attach`: what a task shows while it works."""

import math
import mimetypes
from typing import Any

from durabridge.contract import REPLY, Artifact, Chunk, DataPart, FilePart, Part
from durabridge.engine.ctx.calls import DurableCall
from durabridge.engine.ctx.entering import enter, read
from durabridge.engine.ctx.names import check_name
from durabridge.engine.ctx.options import as_text
from durabridge.engine.digests import digest
from durabridge.engine.errors import OverLimit
from durabridge.engine.records import Call
from durabridge.engine.runs.ledger import Entry
from durabridge.engine.runs.reply import Passage
from durabridge.engine.runs.run import Run
from durabridge.engine.values import codec_for
from durabridge.settings import Settings


async def write(run: Run, text: str) -> None:
    attempt = await enter(run)
    draft, replay, settings = run.draft, run.recorder.replay, run.resources.settings
    text = as_text(text)
    if draft.reply.size + len(text.encode()) > settings.max_result_bytes:
        raise OverLimit(settings.over("max_result_bytes", "The reply"))
    passage = attempt.passage if attempt else Passage(closed=True)
    if not passage.pieces:
        passage.place = (replay.position, draft.reply.own_writes, replay.next_number() if attempt else math.inf)
    draft.reply.own_writes += attempt is None
    draft.reply.write(text, passage)
    draft.commit_soon()


async def progress(run: Run, message: str) -> None:
    await enter(run)
    run.draft.report(as_text(message))


async def attach(run: Run, name: str, content: Any, media_type: str | None) -> None:
    attempt = await enter(run)
    name, media_type = as_text(name), as_text(media_type or "")
    if name in (REPLY, ""):
        raise ValueError(f"An artifact cannot be named {name!r}.")
    chunk = Chunk(Artifact(name, (_part(name, content, media_type, run.resources.settings),)))
    if attempt:
        run.draft.name_artifact(name)
        attempt.attached[name] = chunk
        return
    call = DurableCall(run, check_name(name, "attach"))
    is_new = not await call.recall(Call(kind="attach", digest=digest(content), branch=run.function.branch().id))
    if is_new:
        run.draft.name_artifact(name)
        run.draft.stage(Entry(name, call.record, (chunk,)))
    await read(run, _saved(run, is_new))


async def _saved(run: Run, is_new: bool) -> None:
    """A replay waits here too, so that its branches go on in the same order."""
    if is_new:
        await run.draft.flush()


def _part(name: str, content: Any, media_type: str, settings: Settings) -> Part:
    if not isinstance(content, str | bytes | bytearray):
        return DataPart(codec_for(Any).publish(content, settings))
    data = as_text(content).encode() if isinstance(content, str) else bytes(content)
    if len(data) > settings.max_file_bytes:
        raise OverLimit(settings.over("max_file_bytes", f"The file {name!r}"))
    fallback = "text/plain" if isinstance(content, str) else "application/octet-stream"
    return FilePart.of(name, media_type or mimetypes.guess_type(name)[0] or fallback, data)
