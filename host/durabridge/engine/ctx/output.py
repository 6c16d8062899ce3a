"""`ctx.write` and `ctx.progress`: what a task shows while it works."""

import math
from typing import Final

from durabridge.engine.ctx.entering import enter
from durabridge.engine.ctx.options import as_text
from durabridge.engine.errors import OverLimit
from durabridge.engine.runs.reply import Passage
from durabridge.engine.runs.run import Run

FIRST_TEXT_SECONDS: Final = 0.001
"""The first text waits in no line. This only lets it share a commit with whatever follows it at once."""


async def write(run: Run, text: str) -> None:
    attempt = await enter(run)
    draft, replay, settings = run.draft, run.recorder.replay, run.resources.settings
    text = as_text(text)
    if draft.reply.size + len(text.encode()) > settings.max_result_bytes:
        raise OverLimit(settings.over("max_result_bytes", "The reply"))
    passage = attempt.passage if attempt else Passage(closed=True)
    whole = passage.outermost if passage.outer else passage
    if not whole.pieces:
        whole.place = (replay.position, draft.reply.own_writes, replay.next_number() if attempt else math.inf)
    draft.reply.own_writes += attempt is None
    if draft.reply.size:
        run.resources.pace.join(draft.commit_soon)
    else:
        draft.commit_soon(FIRST_TEXT_SECONDS)
    draft.reply.write(text, passage)


async def progress(run: Run, message: str) -> None:
    await enter(run)
    run.draft.report(as_text(message))
