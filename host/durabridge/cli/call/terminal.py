"""The three standard streams. Control characters are escaped in all that goes to a screen."""

import asyncio
import sys
import threading
from concurrent.futures import Future

from durabridge.logs import inert


class Terminal:
    def __init__(self) -> None:
        self.is_live = sys.stdout.isatty()
        self._mid_line = False

    def write(self, text: str) -> None:
        """Writes to standard output. A pipe or a file gets the text unchanged."""
        if self.is_live and text:
            text = "\n".join(map(inert, text.replace("\r\n", "\n").split("\n")))
            self._mid_line = not text.endswith("\n")
        sys.stdout.buffer.write(text.encode(sys.stdout.encoding if self.is_live else "utf-8", "backslashreplace"))
        sys.stdout.buffer.flush()

    def end_line(self) -> None:
        if self._mid_line:
            self.write("\n")

    def say(self, text: str, end: str = "\n") -> None:
        self.end_line()
        print(inert(text), end=end, file=sys.stderr, flush=True)

    async def ask(self, prompt: str) -> str:
        """One line. Raises EOFError at the end of input."""
        self.say(prompt, end=" ")
        line = Future[bytes]()
        line.set_running_or_notify_cancel()
        # A daemon thread, because one from the loop's executor would keep the process alive after Ctrl-C until Enter is
        # pressed.
        threading.Thread(target=lambda: line.set_result(_read_line()), daemon=True).start()
        typed = b""
        try:
            typed = await asyncio.wrap_future(line)
        finally:
            if not (typed.endswith(b"\n") and sys.stdin.isatty()):  # nothing has echoed a new line
                self.say("")
        if not typed:
            raise EOFError
        return typed.decode(sys.stdin.encoding).removeprefix("\ufeff").rstrip("\r\n")


def _read_line() -> bytes:
    """Reads without buffering, because Python aborts at exit if a daemon thread holds the lock of `sys.stdin`."""
    try:
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
            return stdin.readline()
    except (OSError, AttributeError):  # it was closed, or `nohup` made it unreadable
        return b""
