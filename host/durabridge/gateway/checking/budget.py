"""How much work one input may cause, and where that work is done.

A step is about what pydantic spends on one number. Small input is handled on the event loop, where it is quickest.
Large input goes to one background thread. One is enough, because more would only compete with the loop for the GIL.
"""

import asyncio
import json
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any, Final, TypeVar

T = TypeVar("T")

MAX_STEPS: Final = 250_000
QUICK_STEPS: Final = 500
QUICK_CHARACTERS: Final = 16_384
"""The most that is done on the event loop: checking this many steps, or reading stored JSON of this length."""

CONTAINER_STEPS: Final = 4
CHARACTERS_IN_A_STEP: Final = 128
_SQUARED_BITS_IN_A_STEP: Final = 200_000

_this_thread: Final = threading.local()
_BACKGROUND: Final = ThreadPoolExecutor(
    1, "durabridge-input", initializer=lambda: setattr(_this_thread, "is_background", True)
)

is_hurried: Final = ContextVar("is_hurried", default=False)
"""True while `within_budget` tries its work on the event loop, where `TooCostly` moves the work to the background."""


class TooCostly(Exception):
    """An input has used up its budget. The message tells the caller what to do about it."""


class InputBudget:
    def __init__(self, steps: float = MAX_STEPS) -> None:
        self._limit = steps
        self.left = steps

    def spend(self, steps: float) -> None:
        self.left -= steps
        if self.left < 0:
            raise self.exceeded()

    def exceeded(self) -> TooCostly:
        return TooCostly(
            f"It takes more than {self._limit:,} steps to check (max_input_steps), at about one for each value. "
            "Send less or nest it less deeply, or send the data as a file"
        )


def steps_to_write(integer: int) -> int:
    """Turning an integer into digits, or back, takes quadratic time."""
    return integer.bit_length() ** 2 // _SQUARED_BITS_IN_A_STEP


async def within_budget(work: Callable[[InputBudget], T], steps: float = MAX_STEPS) -> T:
    """Try `work` on the event loop with a small budget, and if that runs out, in the background with the full one.

    The work may be started twice, so it must have no side effects.
    """
    hurry = is_hurried.set(True)
    try:
        return work(InputBudget(min(steps, QUICK_STEPS)))
    except TooCostly:
        pass
    finally:
        is_hurried.reset(hurry)
    return await in_background(lambda: work(InputBudget(steps)))


async def in_background(work: Callable[[], T]) -> T:
    return await asyncio.wrap_future(_BACKGROUND.submit(copy_context().run, work))


def to_text(value: Any, **options: Any) -> str:
    """Like `json.dumps`. In the background it uses the pure Python encoder, which lets other threads take the GIL."""
    if hasattr(_this_thread, "is_background"):
        return "".join(json.JSONEncoder(**options).iterencode(value))
    return json.dumps(value, **options)
