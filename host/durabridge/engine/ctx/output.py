"""`ctx.write` and `ctx.progress`: what a task shows while it works."""

import math

from durabridge.engine.ctx.entering import enter
from durabridge.engine.ctx.options import as_text
from durabridge.engine.errors import OverLimit
from durabridge.engine.runs.pace import GAP_SECONDS
from durabridge.engine.runs.reply import Passage
from durabridge.engine.runs.run import Run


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
    if draft.reply.size == 0:  # the first text waits only for what is written in the same breath
        draft.commit_soon(GAP_SECONDS)
    elif draft.commit_by == math.inf:  # or else it goes with the commit that is planned
        draft.commit_soon(run.resources.pace.next_turn())
    draft.reply.write(text, passage)


async def progress(run: Run, message: str) -> None:
    await enter(run)
    run.draft.report(as_text(message))
