"""Tells a step that failed because the process is going down from one that failed by itself.

Ctrl-C, and a service manager's SIGTERM, go to the whole process group. A step's subprocess is then dead, and the
step has raised, well before the server gets round to closing the engine. So the signals themselves are counted.
"""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, Final

RETRY_SECONDS: Final = 2
"""After a signal, how long a step that it broke waits for the shutdown to follow, before it runs again here."""


class Shutdown:
    def __init__(self) -> None:
        self.has_begun = False
        self.signals = 0
        self._handlers: dict[int, Callable[[int, FrameType | None], Any]] = {}
        if threading.current_thread() is not threading.main_thread():
            return
        for number in (signal.SIGINT, signal.SIGTERM):
            handler = signal.getsignal(number)
            if callable(handler):  # otherwise the signal is ignored, or ends the process at once
                self._handlers[number] = handler
                signal.signal(number, self._count)

    def close(self) -> None:
        for number, handler in self._handlers.items():
            if signal.getsignal(number) == self._count:
                signal.signal(number, handler)

    def _count(self, number: int, frame: FrameType | None) -> None:
        self.signals += 1
        self._handlers[number](number, frame)
