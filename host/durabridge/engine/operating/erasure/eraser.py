"""The rounds of an erasure, from the first to the store's scrub."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Final

from durabridge.contract import WrongState
from durabridge.engine.operating.erasure.limits import forget_erased
from durabridge.engine.operating.erasure.outcome import Erasure
from durabridge.engine.operating.erasure.rounds import ErasureJob, OnProgress, Round, readable_header
from durabridge.engine.operating.erasure.subject import Subject
from durabridge.engine.task.header import owner_of, read_header
from durabridge.engine.upkeep.errands import Wake
from durabridge.logs import current_task_id
from durabridge.stores import Owner, Store

WAIT_SECONDS: Final = 60
PAUSE_SECONDS: Final = 0.25
"""The least pause after a cancel. It also lets a streaming client see the task end before it is removed."""


async def preview(store: Store, subject: Subject) -> Erasure:
    """Report what `erase` would remove, if each task that it cancels comes to an end. This only reads."""
    job = ErasureJob(store, subject, await _owner_of_task(store, subject), is_dry=True)
    last = await Round.run(job)
    return _concluded(job.erasure, last, is_complete=not last.left_count)


async def erase(
    store: Store,
    subject: Subject,
    *,
    by: str,
    wait: float,
    wake: Wake,
    report: OnProgress = lambda done, total: None,
    on_wait: Callable[[int], None] = lambda tasks: None,
) -> Erasure:
    """Run rounds until nothing is left, or until they have made no progress for `wait` seconds.

    Before each pause, `on_wait` is given the number of tasks that it is waiting for.
    """
    if not 0 <= wait < math.inf:
        raise ValueError(f"wait is a number of seconds, not {wait!r}.")
    await _refuse_to_erase_the_caller(store, subject)
    job = ErasureJob(store, subject, await _owner_of_task(store, subject), by=by, wake=wake, report=report)
    least_work = give_up_at = math.inf
    empty_rounds = 0
    # One empty round is not enough, since a scan can miss a task that changes while it runs.
    while empty_rounds < 2:
        began = time.monotonic()
        last = await Round.run(job)
        now = time.monotonic()
        empty_rounds = 0 if last.work else empty_rounds + 1
        if last.work < least_work:
            least_work, give_up_at = last.work, now + wait
        elif last.work and now >= give_up_at:
            break
        if last.is_stuck:
            break
        if last.is_waiting:
            if last.left_count:
                on_wait(last.left_count)
            # Pause for as long as the round took, so that the workers have the store for half of the time.
            await asyncio.sleep(max(PAUSE_SECONDS, min(now - began, give_up_at - now)))
    await forget_erased(store, whole_tenant=None if subject.actor else subject.tenant)
    job.erasure.scrubbed = await store.admin.scrub()
    return _concluded(job.erasure, last, is_complete=not last.work)


def _concluded(erasure: Erasure, last: Round, *, is_complete: bool) -> Erasure:
    erasure.is_complete, erasure.left_count, erasure.left = is_complete, last.left_count, last.left
    return erasure


async def _owner_of_task(store: Store, subject: Subject) -> Owner | None:
    header = await readable_header(store, subject.task) if subject.task else None
    return owner_of(header.task.owner) if header else None


async def _refuse_to_erase_the_caller(store: Store, subject: Subject) -> None:
    key = current_task_id.get(None)
    caller = await read_header(store, key) if key else None
    if caller and subject.includes(caller.task):
        raise WrongState(f"Task {key} cannot erase {subject}: it would wait for its own end. Give it another owner.")
