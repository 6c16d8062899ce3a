"""`ctx`: all that a task's function can do durably. `docs/tasks.md` has the rules of replay."""

import inspect
import mimetypes
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, Unpack, overload

from durabridge.contract import (
    REPLY,
    Artifact,
    Chunk,
    DataPart,
    FilePart,
    Identity,
    Message,
    Part,
    Question,
    Schema,
    TaskKey,
)
from durabridge.engine.ctx import approvals, maps, waits
from durabridge.engine.ctx.actions import Action, undo_name
from durabridge.engine.ctx.approvals import Approval
from durabridge.engine.ctx.journal import Journal
from durabridge.engine.ctx.options import (
    ActionOptions,
    MapOptions,
    PollOptions,
    StepOptions,
    as_seconds,
    as_text,
    check_options,
    result_type,
)
from durabridge.engine.ctx.polls import Poll
from durabridge.engine.ctx.steps import Attempt, Retry, Step, current_attempt
from durabridge.engine.digests import digest
from durabridge.engine.errors import OverLimit
from durabridge.engine.records import Call
from durabridge.engine.runs.ledger import Entry
from durabridge.engine.runs.reply import Passage
from durabridge.engine.runs.run import Run
from durabridge.engine.values import Codec, codec_for

T = TypeVar("T")
Item = TypeVar("Item")


class Context:
    def __init__(self, run: Run, actions: list[Action]) -> None:
        self._run = run
        self._actions = actions
        task = run.ledger.header.task
        self.key: TaskKey = task.key
        self.identity: Identity = task.owner
        self.conversation_id: str = task.conversation_id
        self.accepts: tuple[str, ...] = run.input.accepts
        self.journal = Journal(run)
        self.grants: tuple[str, ...] = task.grants
        self.state: Any = run.resources.state
        self.deadline: float | None = run.ledger.header.deadline

    def now(self) -> float:
        """Unix time on the store's clock, which timers go by. To decide anything by it, make it a step."""
        return self._run.resources.now()

    @contextmanager
    def parkable(self) -> Iterator[None]:
        """Around a framework that calls `ctx` from tasks of its own, and does all its I/O that way.

        Without this the engine cannot tell that the task only waits, and it keeps its worker.
        """
        self._run.parkable += 1
        try:
            yield
        finally:
            self._run.parkable -= 1

    @overload
    async def step(
        self, name: str, fn: Callable[..., Awaitable[T]], *args: Any, **options: Unpack[StepOptions]
    ) -> T: ...
    @overload
    async def step(self, name: str, fn: Callable[..., T], *args: Any, **options: Unpack[StepOptions]) -> T: ...
    async def step(self, name: str, fn: Callable[..., Any], *args: Any, **options: Unpack[StepOptions]) -> Any:
        """Run `fn(*args)` and record the outcome. Once recorded it never runs again; cut off, it does.

        The result crosses as JSON, by `returns` or else `fn`'s return annotation. A failure is raised as
        `StepFailed`.
        """
        await self._enter_outside_steps("step")
        check_options("step", options, StepOptions)
        return await self._step("step", name, fn, args, options).result()

    @overload
    async def action(
        self, name: str, fn: Callable[..., Awaitable[T]], *args: Any, **options: Unpack[ActionOptions]
    ) -> T: ...
    @overload
    async def action(self, name: str, fn: Callable[..., T], *args: Any, **options: Unpack[ActionOptions]) -> T: ...
    async def action(self, name: str, fn: Callable[..., Any], *args: Any, **options: Unpack[ActionOptions]) -> Any:
        """Run an effect that must not repeat. `docs/actions.md` explains the options.

        Only `ActionFailed` and `TaskError` prove that `fn` had no effect. After any other error, a timeout or
        a crash, `reconcile(*args)` is asked, and without its answer the task waits for an operator.
        """
        await self._enter_outside_steps("action")
        check_options("action", options, ActionOptions)
        reconcile, undo = options.get("reconcile"), options.get("undo")
        action = Action(
            self._step("action", name, fn, args, options),
            options.get("approval"),
            reconcile and self._run.function_for(f"reconcile:{name}", reconcile),
            undo and self._run.function_for(undo_name(name), undo),
            options.get("idempotent", False),
        )
        return await action.result(self._actions)

    async def approve(self, name: str, approval: Approval) -> None:
        """Wait for an approval that guards no action of this task. Raises `Denied`."""
        await self._enter_outside_steps("approve")
        self._run.take_name(name, "approve")  # or the answer to another question of this name would pass for consent
        await approvals.obtain(self._run, name, "", approval)

    @overload
    async def poll(
        self, name: str, fn: Callable[..., Awaitable[T | None]], *args: Any, **options: Unpack[PollOptions]
    ) -> T: ...
    @overload
    async def poll(self, name: str, fn: Callable[..., T | None], *args: Any, **options: Unpack[PollOptions]) -> T: ...
    async def poll(self, name: str, fn: Callable[..., Any], *args: Any, **options: Unpack[PollOptions]) -> Any:
        """Call `fn(*args)` until it returns something other than None, parked in between.

        An error of a type in `tolerate` counts as None. Raises `Expired` after `timeout`.
        """
        await self._enter_outside_steps("poll")
        check_options("poll", options, PollOptions)
        if not min(delay := options.get("delay", 1), options.get("max_delay", 1)) > 0:
            raise ValueError("A poll's delay and max_delay must be more than 0.")
        pace = Retry(
            1, delay, options.get("backoff", 1.5), options.get("max_delay", max(delay, 60)), options.get("tolerate", ())
        )
        bound, codec = self._bind("poll", name, fn, args, options)
        return await Poll(
            self._run, name, bound, codec, pace=pace, patience=as_seconds(options.get("timeout"))
        ).result()

    @overload
    async def map(
        self, name: str, fn: Callable[[Item], Awaitable[T]], items: Iterable[Item], **options: Unpack[MapOptions]
    ) -> list[T]: ...
    @overload
    async def map(
        self, name: str, fn: Callable[[Item], T], items: Iterable[Item], **options: Unpack[MapOptions]
    ) -> list[T]: ...
    @overload
    async def map(
        self,
        name: str,
        fn: Callable[[Item], Any],
        items: Iterable[Item],
        *,
        return_exceptions: bool,
        **options: Unpack[MapOptions],
    ) -> list[Any]: ...
    async def map(
        self,
        name: str,
        fn: Callable[[Item], Any],
        items: Iterable[Item],
        *,
        return_exceptions: bool = False,
        **options: Unpack[MapOptions],
    ) -> list[Any]:
        """A step named `name[i]` for each item, with the results in the items' order.

        After a failure no more items start. Those in flight finish, and the earliest item's error is raised.
        With `return_exceptions`, a failed item's result is its `StepFailed`. `progress` is like "{done} of {total}".
        """
        await self._enter_outside_steps("map")
        check_options("map", options, MapOptions)
        if isinstance(items, set | frozenset):
            raise TypeError("A set's order differs from one process to the next. Pass sorted(items).")
        each = StepOptions(retry=options.get("retry"), timeout=options.get("timeout"), returns=result_type(fn, options))
        return await maps.each(
            self._run,
            name,
            lambda name, item: self.step(name, fn, item, **each),
            list(items),
            concurrency=options.get("concurrency", 10),
            progress=options.get("progress"),
            return_exceptions=return_exceptions,
        )

    @overload
    async def ask(
        self, name: str, prompt: str | Message, *, timeout: float | None = None, auth: bool = False
    ) -> str: ...
    @overload
    async def ask(
        self, name: str, prompt: str, type: type[T], *, timeout: float | None = None, auth: bool = False
    ) -> T: ...
    @overload
    async def ask(
        self, name: str, prompt: str, type: Any, *, timeout: float | None = None, auth: bool = False
    ) -> Any: ...
    async def ask(
        self, name: str, prompt: str | Message, type: Any = str, *, timeout: float | None = None, auth: bool = False
    ) -> Any:
        """Wait for the client's answer, at no cost. Raises `Declined`, or `Expired` after `timeout`.

        `type` may be a JSON Schema. `auth` says that the user must sign in somewhere first: A2A's `auth-required`.
        """
        await self._enter_outside_steps("ask")
        codec = codec_for(Any if isinstance(type, dict) else type)
        schema: Schema = type if isinstance(type, dict) else codec.schema()
        message = prompt if isinstance(prompt, Message) else None
        text = prompt.text if isinstance(prompt, Message) else as_text(prompt)
        question = Question(name, text, schema, message=message, auth=auth)
        return await waits.ask(self._run, question, codec, as_seconds(timeout))

    @overload
    async def receive(self, name: str, type: type[T], *, timeout: float | None = None) -> T: ...
    @overload
    async def receive(self, name: str, type: Any = Any, *, timeout: float | None = None) -> Any: ...
    async def receive(self, name: str, type: Any = Any, *, timeout: float | None = None) -> Any:
        """Wait for `app.send(ctx.key, name, value)`, which may come first. Raises `Expired` after `timeout`."""
        await self._enter_outside_steps("receive")
        return await waits.receive(self._run, name, codec_for(type), as_seconds(timeout))

    async def sleep(self, name: str, seconds: float) -> None:
        """A timer that outlives the process. It is set once: a replay does not start it again."""
        await self._enter_outside_steps("sleep")
        await waits.sleep(self._run, name, as_seconds(seconds))

    async def write(self, text: str) -> None:
        """Stream a piece of the reply. Text from a step that fails or is cut off is taken back."""
        attempt = await self._enter()
        draft, settings = self._run.draft, self._run.resources.settings
        text = as_text(text)
        if draft.reply.size + len(text.encode()) > settings.max_result_bytes:
            raise OverLimit(settings.over("max_result_bytes", "The reply"))
        replay = self._run.replay
        passage = attempt.passage if attempt else Passage(closed=True)
        if not passage.pieces:
            passage.place = (replay.position, replay.next_number() if attempt else 0)
        draft.reply.write(text, passage)
        draft.commit_soon()

    async def progress(self, message: str) -> None:
        """Set the status text. Of several calls in quick succession, clients see the last."""
        await self._enter()
        self._run.draft.report(as_text(message))

    async def attach(self, name: str, content: Any, *, media_type: str | None = None) -> None:
        """Add an artifact: a file for `bytes` or `str`, otherwise data. In a step, it lands with the result."""
        attempt = await self._enter()
        name, media_type = as_text(name), as_text(media_type or "")
        if name in (REPLY, ""):
            raise ValueError(f"An artifact cannot be named {name!r}.")
        settings = self._run.resources.settings
        if isinstance(content, str | bytes | bytearray):
            data = as_text(content).encode() if isinstance(content, str) else bytes(content)
            if len(data) > settings.max_file_bytes:
                raise OverLimit(settings.over("max_file_bytes", f"The file {name!r}"))
            fallback = "text/plain" if isinstance(content, str) else "application/octet-stream"
            part: Part = FilePart.of(name, media_type or mimetypes.guess_type(name)[0] or fallback, data)
        else:
            part = DataPart(codec_for(Any).publish(content, settings))
        chunk = Chunk(Artifact(name, (part,)))
        if attempt:
            self._run.draft.name_artifact(name)
            attempt.attached[name] = chunk
            return
        call = Call(kind="attach", digest=digest(content))
        if not await self._run.recall(name, call):
            self._run.draft.name_artifact(name)
            await self._run.work(self._run.draft.record(Entry(name, call, (chunk,))))

    async def history(self) -> list[Message]:
        """The conversation's earlier turns, oldest first, as they stood when this task was admitted."""
        await self._enter()
        return await self._run.attend(self._read_history())

    async def earlier(self, name: str, type: Any = Any) -> list[Any]:
        """What the step `name` returned in this task's earlier turns, oldest first: a memory that clients never see.

        Only turns that had ended when this one was admitted count.
        """
        await self._enter()
        run = self._run
        results = [await run.attend(run.ledger.result_in(key, revision, name)) for key, revision in run.input.earlier]
        return [codec_for(type).restore(result) for result in results if result is not None]

    async def read(self, file: FilePart) -> bytes:
        """The bytes of a file in one of this task's messages, or in its `history`."""
        await self._enter()
        for key in (self.key, *(key for key, _ in reversed(self._run.input.earlier))):
            if (data := await self._run.attend(self._run.ledger.file(key, file.id))) is not None:
                return data
        raise LookupError(f"The file {file.filename!r} is not kept here." + (" It has only a URL." if file.url else ""))

    async def _read_history(self) -> list[Message]:
        messages: list[Message] = []
        for key, revision in self._run.input.earlier:
            content = await self._run.ledger.content(key, revision)
            messages += content.messages
            if parts := tuple(part for artifact in content.artifacts for part in artifact.parts):
                messages.append(Message(f"{key}-{REPLY}", "agent", parts))
        return messages

    def _step(
        self, method: str, name: str, fn: Callable[..., Any], args: tuple[Any, ...], options: StepOptions
    ) -> Step:
        bound, codec = self._bind(method, name, fn, args, options)
        if not isinstance(retry := options.get("retry"), Retry | None):
            raise TypeError(f"retry takes a Retry, such as Retry(attempts=3), not {retry!r}.")
        return Step(self._run, name, bound, codec, retry, as_seconds(options.get("timeout")))

    def _bind(
        self, method: str, name: str, fn: Callable[..., Any], args: tuple[Any, ...], options: Mapping[str, Any]
    ) -> tuple[partial[Any], Codec]:
        if inspect.iscoroutine(fn):
            fn.close()
        if not callable(fn):
            raise TypeError(f"Pass the function and its arguments, not a call: ctx.{method}({name!r}, fn, *args).")
        return partial(self._run.function_for(name, fn), *args), codec_for(result_type(fn, options))

    async def _enter(self) -> Attempt | None:
        """The start of every call. Returns the attempt that the call is made in, if any."""
        attempt = current_attempt.get()
        if attempt and attempt.run is not self._run:
            attempt = None
        if not (attempt and attempt.outlives_function):
            await self._run.enter()
        if attempt and attempt.passage.closed:
            raise RuntimeError(f"Step {attempt.step!r} is over, and something that it started still uses ctx.")
        return attempt

    async def _enter_outside_steps(self, method: str) -> None:
        if attempt := await self._enter():
            raise RuntimeError(
                f"ctx.{method} was called inside step {attempt.step!r}, where a replay would not reach it. "
                "Call it from the task's function."
            )
