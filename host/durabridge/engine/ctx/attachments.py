"""`ctx.attach`: data, a file or a file's URL, as an artifact.

Something small goes into the commit that announces it. A large file, or one of unknown size, is first stored a piece
at a time. That takes a while and can fail, so outside a step it is done as a step of its own.
"""

import asyncio
import mimetypes
import re
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Final
from urllib.parse import urlsplit

from durabridge.contract import REPLY, Artifact, Chunk, DataPart, FilePart, Part
from durabridge.contract.content import in_pieces
from durabridge.engine.ctx.calls import Calls, DurableCall
from durabridge.engine.ctx.entering import admit, enter, read
from durabridge.engine.ctx.names import check_name
from durabridge.engine.ctx.options import as_text
from durabridge.engine.ctx.steps import Step, Work
from durabridge.engine.errors import OverLimit
from durabridge.engine.files.blobs import PIECE_BYTES
from durabridge.engine.files.parameter import File
from durabridge.engine.runs.ledger import StagedCall
from durabridge.engine.runs.run import Run
from durabridge.engine.task.records import CallRecord
from durabridge.engine.values import codec_for
from durabridge.engine.values.digests import digest
from durabridge.settings import Settings

NOTHING: Final = object()
"""No content was given. None is content: it is data."""

MAX_URL_LENGTH: Final = 8192


async def attach(calls: Calls, name: str, content: Any, media_type: str | None, url: str | None) -> None:
    run = calls.run
    attempt = await enter(run)
    name, media_type = as_text(name), as_text(media_type or "")
    if name in (REPLY, ""):
        raise ValueError(f"An artifact cannot be named {name!r}.")
    if (content is NOTHING) == (url is None):
        raise TypeError("ctx.attach takes either content or a url.")

    if attempt:
        await _attach_in_step(run, name, content, media_type, url)
    elif _is_streamed(content) and not _was_attached_whole(run, name):
        await admit(run, "attach")
        work = Work(partial(_attach_in_step, run, name, content, media_type, url), codec_for(None))
        await _Storing(calls, check_name(name, "attach"), work).result()
    else:
        await _attach_at_once(run, name, content, media_type, url)


class _Storing(Step):
    """A replay may name another temporary file, or make a new iterator, so the source is not compared."""

    is_used_up = False

    def _compared(self) -> tuple[Any, ...]:
        return (self.name,), {}

    def _proceed(self) -> None:
        if self.is_used_up:  # a second try would store only what the first left over, so let a replay make a new one
            return self.run.leave()
        self.is_used_up = any(isinstance(it, AsyncIterable) for it in self.work.fn.args)
        return super()._proceed()


async def _attach_in_step(run: Run, name: str, content: Any, media_type: str, url: str | None) -> None:
    if _is_streamed(content):
        async with aclosing(_within_limit(name, _pieces_of(content), run.resources.settings)) as pieces:
            part: Part = await run.ledger.keep_file(_file(name, content, media_type), pieces)
    else:
        part = _small_part(run, name, content, media_type, url)
    attempt = await enter(run)  # which refuses if the step has ended meanwhile
    assert attempt is not None
    run.draft.name_artifact(name)
    attempt.attached[name] = Chunk(Artifact(name, (part,)))


async def _attach_at_once(run: Run, name: str, content: Any, media_type: str, url: str | None) -> None:
    part = None if _was_attached_whole(run, name) else _small_part(run, name, content, media_type, url)
    call = DurableCall(run, check_name(name, "attach"))
    # A signed URL differs in every run, and the first one stands.
    blank = CallRecord(kind="attach", digest="url" if url else digest(content), branch=run.function.branch().id)
    is_new = not await call.recall(blank)
    if is_new:
        assert part is not None
        run.draft.name_artifact(name)
        run.draft.stage(StagedCall(name, call.record, (Chunk(Artifact(name, (part,))),)))
    await read(run, _saved(run, is_new))


async def _saved(run: Run, is_new: bool) -> None:
    """A replay waits here too, so that its branches go on in the same order."""
    if is_new:
        await run.draft.flush()


def _was_attached_whole(run: Run, name: str) -> bool:
    """Whether an earlier run attached this file in one piece, as format 1 did at any size."""
    recorded = run.ledger.calls.get(name)
    return recorded is not None and recorded.kind == "attach"


def _is_streamed(content: Any) -> bool:
    if isinstance(content, str | bytes | bytearray):
        return len(content) > PIECE_BYTES
    return isinstance(content, Path | AsyncIterable)


def _small_part(run: Run, name: str, content: Any, media_type: str, url: str | None) -> Part:
    if url is not None:
        return replace(_file(name, content, media_type), url=_checked_url(url))
    if isinstance(content, File):  # the task has its bytes already
        if content.id not in run.input.files:
            raise ValueError("Only a File that is an argument of this task can be attached.")
        kept = run.input.files[content.id]
        return replace(kept, filename=name, media_type=media_type or kept.media_type, extra=None)
    if not isinstance(content, str | bytes | bytearray):
        return DataPart(codec_for(Any).publish(content, run.resources.settings))
    data = as_text(content).encode() if isinstance(content, str) else bytes(content)
    _check_size(name, len(data), run.resources.settings)
    return FilePart.of(name, _file(name, content, media_type).media_type, data)


def _file(name: str, content: Any, media_type: str) -> FilePart:
    fallback = "text/plain" if isinstance(content, str) else "application/octet-stream"
    return FilePart(name, media_type or mimetypes.guess_type(name)[0] or fallback)


def _checked_url(url: str) -> str:
    is_plain = isinstance(url, str) and re.fullmatch(r"(?i)https?://[^\s\\]+", url) and url.isprintable()
    if not (is_plain and urlsplit(url).hostname and len(url) <= MAX_URL_LENGTH):
        raise ValueError(
            f"A file's url must be an absolute http or https URL of at most {MAX_URL_LENGTH:,} characters, "
            "with no spaces."
        )
    return url


def _check_size(name: str, size: int, settings: Settings) -> None:
    if size > settings.max_file_bytes:
        raise OverLimit(settings.over("max_file_bytes", f"The file {name!r}"))


async def _within_limit(name: str, pieces: AsyncGenerator[bytes], settings: Settings) -> AsyncGenerator[bytes]:
    size = 0
    async with aclosing(pieces):
        async for piece in pieces:
            if not isinstance(piece, bytes | bytearray):
                raise TypeError(f"The iterator of the file {name!r} must give bytes, not {type(piece).__name__}.")
            size += len(piece)
            _check_size(name, size, settings)
            yield piece


async def _pieces_of(content: Any) -> AsyncGenerator[bytes]:
    if isinstance(content, Path):
        with await asyncio.to_thread(content.open, "rb") as file:
            while piece := await asyncio.to_thread(file.read, PIECE_BYTES):
                yield piece
    elif isinstance(content, str):
        for start in range(0, len(content), PIECE_BYTES):
            yield as_text(content[start : start + PIECE_BYTES]).encode()
    else:
        async for piece in content if isinstance(content, AsyncIterable) else in_pieces(content):
            yield piece
