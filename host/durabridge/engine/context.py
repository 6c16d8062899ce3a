"""`ctx`: all that a task's function can do durably. `docs/tasks.md` has the rules of replay."""

import asyncio
import inspect
import json
import math
import mimetypes
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, Final, TypeVar, overload

from durabridge.contract import (
    REPLY,
    Artifact,
    Chunk,
    DataPart,
    FilePart,
    Identity,
    Message,
    Part,
    TaskKey,
)
from durabridge.engine import waits
from durabridge.engine.errors import TaskError
from durabridge.engine.ledger import Entry
from durabridge.engine.records import Call
from durabridge.engine.run import Run
from durabridge.engine.steps import Attempt, Retry, Step, current_attempt
from durabridge.engine.values import codec_for, digest, printable, return_type
from durabridge.stores import Records

T = TypeVar("T")
Item = TypeVar("Item")

_ANNOTATED: Final[Any] = object()


class Context:
    def __init__(self, run: Run) -> None:
        self._run = run
        task = run.ledger.header.task
        self.key: TaskKey = task.key
        self.identity: Identity = task.owner
        self.grants: tuple[str, ...] = task.grants
        self.state: Any = run.resources.state

    @overload
    async def step(
        self,
        name: str,
        fn: Callable[..., Awaitable[T]],
        *args: Any,
        retry: Retry | None = None,
        timeout: float | None = None,
    ) -> T: ...
    @overload
    async def step(
        self,
        name: str,
        fn: Callable[..., T],
        *args: Any,
        retry: Retry | None = None,
        timeout: float | None = None,
    ) -> T: ...
    @overload
    async def step(
        self,
        name: str,
        fn: Callable[..., Any],
        *args: Any,
        retry: Retry | None = None,
        timeout: float | None = None,
        returns: Any,
    ) -> Any: ...
    async def step(
        self,
        name: str,
        fn: Callable[..., Any],
        *args: Any,
        retry: Retry | None = None,
        timeout: float | None = None,
        returns: Any = _ANNOTATED,
    ) -> Any:
        """Run `fn(*args)` and record the outcome. Once recorded it never runs again; cut off, it does.

        The result crosses as JSON, by `returns` or else `fn`'s return annotation. A failure is raised as
        `StepFailed`.
        """
        self._outside_steps("step")
        if inspect.iscoroutine(fn):
            fn.close()
        if not callable(fn):
            raise TypeError(f"Pass the function and its arguments, not a call: ctx.step({name!r}, fn, *args).")
        if not isinstance(retry, Retry | None):
            raise TypeError(f"retry takes a Retry, such as Retry(attempts=3), not {retry!r}.")
        codec = codec_for(return_type(fn) if returns is _ANNOTATED else returns)
        return await Step(self._run, name, partial(fn, *args), codec, retry, _seconds(timeout)).result()

    @overload
    async def map(
        self,
        name: str,
        fn: Callable[[Item], Awaitable[T]],
        items: Iterable[Item],
        *,
        concurrency: int = 10,
        retry: Retry | None = None,
        timeout: float | None = None,
    ) -> list[T]: ...
    @overload
    async def map(
        self,
        name: str,
        fn: Callable[[Item], T],
        items: Iterable[Item],
        *,
        concurrency: int = 10,
        retry: Retry | None = None,
        timeout: float | None = None,
    ) -> list[T]: ...
    @overload
    async def map(
        self,
        name: str,
        fn: Callable[[Item], Any],
        items: Iterable[Item],
        *,
        concurrency: int = 10,
        retry: Retry | None = None,
        timeout: float | None = None,
        returns: Any,
    ) -> list[Any]: ...
    async def map(
        self,
        name: str,
        fn: Callable[[Item], Any],
        items: Iterable[Item],
        *,
        concurrency: int = 10,
        retry: Retry | None = None,
        timeout: float | None = None,
        returns: Any = _ANNOTATED,
    ) -> list[Any]:
        """A step named `name[i]` for each item, with the results in the items' order.

        After a failure no more items start. Those in flight finish, and the earliest item's error is raised.
        """
        self._outside_steps("map")
        await self._run.enter()
        if concurrency < 1:
            raise ValueError(f"concurrency must be at least 1, not {concurrency}.")
        if isinstance(items, set | frozenset):
            raise TypeError("A set's order differs from one process to the next. Pass sorted(items).")
        work = list(items)
        returns = return_type(fn) if returns is _ANNOTATED else returns
        results: list[Any] = [None] * len(work)
        errors: dict[int, Exception] = {}
        remaining = enumerate(work)

        async def lane() -> None:
            for index, item in remaining:
                if errors:
                    return
                try:
                    results[index] = await self.step(
                        f"{name}[{index}]", fn, item, retry=retry, timeout=timeout, returns=returns
                    )
                except Exception as error:
                    errors[index] = error

        await asyncio.gather(*(lane() for _ in range(min(concurrency, len(work)))))
        if errors:
            raise errors[min(errors)]
        return results

    @overload
    async def ask(self, name: str, prompt: str, *, timeout: float | None = None) -> str: ...
    @overload
    async def ask(self, name: str, prompt: str, type: type[T], *, timeout: float | None = None) -> T: ...
    @overload
    async def ask(self, name: str, prompt: str, type: Any, *, timeout: float | None = None) -> Any: ...
    async def ask(self, name: str, prompt: str, type: Any = str, *, timeout: float | None = None) -> Any:
        """Wait for the client's answer, at no cost. Raises `Declined`, or `Expired` after `timeout`."""
        self._outside_steps("ask")
        return await waits.ask(self._run, name, _text(prompt), codec_for(type), _seconds(timeout))

    @overload
    async def receive(self, name: str, type: type[T], *, timeout: float | None = None) -> T: ...
    @overload
    async def receive(self, name: str, type: Any = Any, *, timeout: float | None = None) -> Any: ...
    async def receive(self, name: str, type: Any = Any, *, timeout: float | None = None) -> Any:
        """Wait for `app.send(ctx.key, name, value)`, which may come first. Raises `Expired` after `timeout`."""
        self._outside_steps("receive")
        return await waits.receive(self._run, name, codec_for(type), _seconds(timeout))

    async def sleep(self, name: str, seconds: float) -> None:
        """A timer that outlives the process. It is set once: a replay does not start it again."""
        self._outside_steps("sleep")
        await waits.sleep(self._run, name, _seconds(seconds))

    async def write(self, text: str) -> None:
        """Stream a piece of the reply. Text from a step that fails or is cut off is taken back."""
        await self._run.enter()
        attempt = self._attempt()
        self._run.reply.write(_text(text), attempt.passage if attempt else None)
        self._run.commit_soon()

    async def progress(self, message: str) -> None:
        """Set the status text. Of several calls in quick succession, clients see the last."""
        await self._run.enter()
        self._run.report(_text(message))

    async def attach(self, name: str, content: Any, *, media_type: str | None = None) -> None:
        """Add an artifact: a file for `bytes` or `str`, otherwise data. In a step, it lands with the result."""
        await self._run.enter()
        if _text(name) in (REPLY, ""):
            raise ValueError(f"An artifact cannot be named {name!r}.")
        settings = self._run.resources.settings
        files: Records = {}
        if isinstance(content, str | bytes | bytearray):
            data = _text(content).encode() if isinstance(content, str) else bytes(content)
            if len(data) > settings.max_file_bytes:
                raise TaskError(settings.over("max_file_bytes", f"The file {name!r}"))
            fallback = "text/plain" if isinstance(content, str) else "application/octet-stream"
            part: Part = FilePart(name, media_type or mimetypes.guess_type(name)[0] or fallback, len(data))
            files = {("files", name): data}
        else:
            part = DataPart(codec_for(Any).publish(content))
            if len(json.dumps(part.data)) > settings.max_result_bytes:
                raise TaskError(settings.over("max_result_bytes", f"The artifact {name!r}"))
        chunk = Chunk(Artifact(name, part))
        attempt = self._attempt()
        if attempt:
            self._run.name_artifact(name)
            attempt.attached[name] = chunk
            attempt.files |= files
            return
        call = Call(kind="attach", digest=digest(content))
        if not await self._run.recall(name, call):
            self._run.name_artifact(name)
            await self._run.work(self._run.record(Entry(name, call, (chunk,), files)))

    async def history(self) -> list[Message]:
        """The conversation's earlier turns, oldest first, as they stood when this task was admitted."""
        await self._run.enter()
        read = self._read_history()
        return await (read if self._attempt() else self._run.work(read))

    async def _read_history(self) -> list[Message]:
        messages: list[Message] = []
        for key, revision in self._run.input.earlier:
            content = await self._run.ledger.content(key, revision)
            messages += content.messages
            if content.reply is not None:
                messages.append(Message(f"{key}-{REPLY}", "agent", (content.reply,)))
        return messages

    def _attempt(self) -> Attempt | None:
        attempt = current_attempt.get()
        if attempt is None or attempt.run is not self._run:
            return None
        if attempt.passage.closed:
            raise RuntimeError(f"Step {attempt.step!r} is over, and something that it started still uses ctx.")
        return attempt

    def _outside_steps(self, method: str) -> None:
        if attempt := self._attempt():
            raise RuntimeError(
                f"ctx.{method} was called inside step {attempt.step!r}, where a replay would not reach it. "
                "Call it from the task's function."
            )


def _text(text: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"Expected text, not {type(text).__name__}.")
    return printable(text)


Seconds = TypeVar("Seconds", float, float | None)


def _seconds(seconds: Seconds) -> Seconds:
    if seconds is not None and not (isinstance(seconds, int | float) and math.isfinite(seconds)):
        raise ValueError(f"Expected a number of seconds, not {seconds!r}.")
    return seconds
