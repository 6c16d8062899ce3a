"""`ctx`: all that a task's function can do durably. `runs/replay.py` explains how it is replayed."""

import json
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, Final, TypeVar, Unpack, overload

from durabridge.contract import Answer, FilePart, Identity, Message, Question, Schema, TaskKey, Tick
from durabridge.engine.ctx import attachments, children, maps, output, waits
from durabridge.engine.ctx.actions import Action, Safeguards
from durabridge.engine.ctx.approvals import Approval, Consent
from durabridge.engine.ctx.attachments import NOTHING
from durabridge.engine.ctx.awaiting import needs_await
from durabridge.engine.ctx.calls import Calls
from durabridge.engine.ctx.children import Child
from durabridge.engine.ctx.entering import admit, enter, from_any_thread, read
from durabridge.engine.ctx.journal import Journal
from durabridge.engine.ctx.names import check_name, scope, scoped
from durabridge.engine.ctx.nesting import NestedStep
from durabridge.engine.ctx.options import (
    ActionOptions,
    MapOptions,
    PollOptions,
    StepOptions,
    as_seconds,
    as_text,
    check_named,
    check_options,
    work_of,
)
from durabridge.engine.ctx.polls import Poll
from durabridge.engine.ctx.retries import Retry
from durabridge.engine.ctx.steps import Step
from durabridge.engine.ctx.task_log import TaskLog
from durabridge.engine.task.mail import answer_name
from durabridge.engine.turns.memory import TurnMemory
from durabridge.engine.values import codec_for

T = TypeVar("T")
Item = TypeVar("Item")


context_of_task: Final[ContextVar["Context | None"]] = ContextVar("ctx", default=None)


def current_context() -> "Context":
    """The `ctx` of the task that is running this code, in its function or in one of its steps."""
    ctx = context_of_task.get()
    if ctx is None:
        raise RuntimeError("current_context() works inside a task, and this code is not running in one.")
    return ctx


class Context:
    scope = staticmethod(scope)
    durabridge_makes = "step"  # see `sites.DURABLE`

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._run = run = calls.run
        task = run.ledger.header.task
        # A retry goes by the first task's key, which is in the arguments of the steps that it has kept.
        self.key: TaskKey = run.ledger.header.first_key or task.key
        self.retry_key: TaskKey | None = task.key if run.ledger.header.retry_of else None
        self.identity: Identity = task.owner
        self.conversation_id: str = task.conversation_id
        self.accepts: tuple[str, ...] = run.input.accepts
        self.journal = Journal(calls)
        self.tick: Tick | None = task.tick
        self.grants: tuple[str, ...] = task.grants
        self.state: Any = run.resources.state
        self.deadline: float | None = run.ledger.header.deadline
        self.log: logging.LoggerAdapter[logging.Logger] = TaskLog(run)

    @property
    def budgeted_units(self) -> frozenset[str]:
        """The units that any budget over this task limits: its own, an ancestor's or its tenant's."""
        return frozenset(unit for cap in self._run.meter.spending.caps for unit in cap.most)

    def now(self) -> float:
        """Unix time on the store's clock, which timers go by. To decide anything by it, make it a step."""
        return self._run.resources.now()

    @contextmanager
    def parkable(self) -> Iterator[None]:
        """Around a framework that calls `ctx` from tasks of its own, and does all its I/O that way.

        Without this the engine cannot tell that the task only waits, and it keeps its worker.
        """
        function = self._run.function
        function.parkable += 1
        try:
            yield
        finally:
            function.parkable -= 1

    @overload
    async def step(
        self, name: str, fn: Callable[..., Awaitable[T]], *args: Any, **options: Unpack[StepOptions]
    ) -> T: ...
    @overload
    async def step(self, name: str, fn: Callable[..., T], *args: Any, **options: Unpack[StepOptions]) -> T: ...
    @needs_await
    async def step(self, name: str, fn: Callable[..., Any], *args: Any, **options: Unpack[StepOptions]) -> Any:
        """Run `fn(*args)` and record the outcome. Once recorded it never runs again; cut off, it does.

        The result keeps the type that `returns`, or else `fn`'s return annotation, allows. An error is raised as
        its own class and as `StepFailed`. With `nested`, `fn` may itself make steps and actions, and ask.
        """
        await admit(self._run, "step")
        check_options("step", options, StepOptions)
        name, work = scoped(check_name(name, "step")), work_of("step", name, fn, args, options)
        self._meet(name, work.fn.func)
        return await (NestedStep if work.is_nested else Step)(self._calls, name, work).result()

    @overload
    async def action(
        self, name: str, fn: Callable[..., Awaitable[T]], *args: Any, **options: Unpack[ActionOptions]
    ) -> T: ...
    @overload
    async def action(self, name: str, fn: Callable[..., T], *args: Any, **options: Unpack[ActionOptions]) -> T: ...
    @needs_await
    async def action(self, name: str, fn: Callable[..., Any], *args: Any, **options: Unpack[ActionOptions]) -> Any:
        """Run an effect that must not repeat. `docs/guides/actions.md` explains the options.

        Only `ActionFailed` and `TaskError` prove that `fn` had no effect. After any other error, a timeout or
        a crash, `reconcile(*args)` is asked, and without its answer the task waits for an operator.
        """
        await admit(self._run, "action")
        check_options("action", options, ActionOptions)
        name, work = scoped(check_name(name, "action")), work_of("action", name, fn, args, options)
        approval, reconcile, undo = options.get("approval"), options.get("reconcile"), options.get("undo")
        action = Action(
            self._calls, name, work, Safeguards(approval, reconcile, undo, options.get("idempotent", False))
        )
        self._meet(name, work.fn.func)
        self._meet(f"reconcile:{name}", reconcile)
        self._meet(f"undo:{name}", undo)
        self._meet(f"notify:{name}", approval.notify if approval else None)
        return await action.result()

    @needs_await
    async def approve(self, name: str, approval: Approval) -> None:
        """Wait for an approval that guards no action of this task. Raises `Denied`."""
        await admit(self._run, "approve")
        name = scoped(check_name(name, "approve"))
        consent = Consent(self._calls, name, approval)
        # Or the answer to another question of this name would pass for consent.
        (consent.nest or self._run.recorder).take_name(name)
        await consent.obtain()

    @overload
    async def poll(
        self, name: str, fn: Callable[..., Awaitable[T | None]], *args: Any, **options: Unpack[PollOptions]
    ) -> T: ...
    @overload
    async def poll(self, name: str, fn: Callable[..., T | None], *args: Any, **options: Unpack[PollOptions]) -> T: ...
    @needs_await
    async def poll(self, name: str, fn: Callable[..., Any], *args: Any, **options: Unpack[PollOptions]) -> Any:
        """Call `fn(*args)` until it returns something other than None, parked in between.

        An error of a type in `tolerate` counts as None. Raises `Expired` after `timeout`.
        """
        await admit(self._run, "poll")
        check_options("poll", options, PollOptions)
        delay = options.get("delay", 1)
        if not min(delay, options.get("max_delay", 1)) > 0:
            raise ValueError("A poll's delay and max_delay must be more than 0.")
        pace = Retry(
            1, delay, options.get("backoff", 1.5), options.get("max_delay", max(delay, 60)), options.get("tolerate", ())
        )
        name, work = scoped(check_name(name, "poll")), work_of("poll", name, fn, args, {**options, "timeout": None})
        self._meet(name, work.fn.func)
        return await Poll(self._calls, name, work, pace, as_seconds(options.get("timeout"))).result()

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
    @needs_await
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
        await admit(self._run, "map")
        check_options("map", options, MapOptions)
        if isinstance(items, set | frozenset):
            raise TypeError("A set's order differs from one process to the next. Pass sorted(items).")
        each: Any = {option: value for option, value in options.items() if option in StepOptions.__optional_keys__}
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
    @needs_await
    async def ask(
        self, name: str, prompt: str | Message, type: Any = str, *, timeout: float | None = None, auth: bool = False
    ) -> Any:
        """Wait for the client's answer, at no cost. Raises `Declined`, or `Expired` after `timeout`.

        `type` may be a JSON Schema. `auth` says that the user must sign in somewhere first: A2A's `auth-required`.
        """
        await admit(self._run, "ask")
        codec = codec_for(Any if isinstance(type, dict) else type)
        schema: Schema = type if isinstance(type, dict) else codec.schema()
        message = prompt if isinstance(prompt, Message) else None
        text = prompt.text if isinstance(prompt, Message) else as_text(prompt)
        question = Question(scoped(check_name(name, "ask")), text, schema, message=message, auth=auth)
        return await waits.ask(self._run, question, codec, as_seconds(timeout))

    def answered_by(self, name: str) -> str | None:
        """The actor who answered or declined that question or approval, once its call has returned or raised."""
        answer = self._run.ledger.mail.get(answer_name(scoped(name)))
        return Answer(**json.loads(answer)).by if answer else None

    @overload
    async def receive(self, name: str, type: type[T], *, timeout: float | None = None) -> T: ...
    @overload
    async def receive(self, name: str, type: Any = Any, *, timeout: float | None = None) -> Any: ...
    @needs_await
    async def receive(self, name: str, type: Any = Any, *, timeout: float | None = None) -> Any:
        """Wait for `app.send(ctx.key, name, value)`, which may come first. Raises `Expired` after `timeout`."""
        await admit(self._run, "receive")
        return await waits.receive(self._run, check_name(name, "receive"), codec_for(type), as_seconds(timeout))

    @overload
    async def run(self, task: Callable[..., Awaitable[T]], /, **arguments: Any) -> T: ...
    @overload
    async def run(self, task: str, /, **arguments: Any) -> Any: ...
    @needs_await
    async def run(self, task: Callable[..., Any] | str, /, *unnamed: Any, **arguments: Any) -> Any:
        """Start another of the app's tasks as a child, exactly once, and wait for its result at no cost.

        Its error is raised as a step's is. Giving the wait up, as a timeout does, cancels it.
        """
        await admit(self._run, "run")
        check_named("run", unnamed)
        return await children.run_child(self._calls, task, arguments)

    @overload
    async def start(self, task: Callable[..., Awaitable[T]], /, **arguments: Any) -> Child[T]: ...
    @overload
    async def start(self, task: str, /, **arguments: Any) -> Child[Any]: ...
    @needs_await
    async def start(self, task: Callable[..., Any] | str, /, *unnamed: Any, **arguments: Any) -> Child[Any]:
        """Start a child to await later. If the function returns first, the task waits for it before it completes."""
        await admit(self._run, "start")
        check_named("start", unnamed)
        return await children.start_child(self._calls, task, arguments)

    @needs_await
    async def sleep(self, name: str, seconds: float) -> None:
        """A timer that outlives the process. It is set once: a replay does not start it again."""
        await admit(self._run, "sleep")
        await waits.sleep(self._run, scoped(check_name(name, "sleep")), as_seconds(seconds))

    def write(self, text: str) -> Awaitable[None]:
        """Stream a piece of the reply. Text from a step that fails or is cut off is taken back.

        In a sync step, call this, `progress` and `attach` without `await`.
        """
        return from_any_thread(self._run, "write", output.write(self._run, text))

    def progress(self, message: str) -> Awaitable[None]:
        """Set the status text. Of several calls in quick succession, clients see the last."""
        return from_any_thread(self._run, "progress", output.progress(self._run, message))

    def attach(
        self, name: str, content: Any = NOTHING, *, media_type: str | None = None, url: str | None = None
    ) -> Awaitable[None]:
        """Add an artifact. In a step, it lands with the result.

        It is a file for `bytes`, `str`, a `Path`, a `File` or an async iterator of bytes, and otherwise data.
        With a `url` in place of content, it is a file that clients fetch from there.
        """
        return from_any_thread(self._run, "attach", attachments.attach(self._calls, name, content, media_type, url))

    async def history(self) -> list[Message]:
        """The conversation's earlier turns, oldest first, as they stood when this task was admitted.

        A conversational task sees them as they stood when it began, by when its earlier turns have ended.
        """
        await enter(self._run)
        return await read(self._run, self._memory.history())

    async def earlier(self, name: str, type: Any = Any, *, back_to: Callable[[Any], bool] | None = None) -> list[Any]:
        """What the step `name` returned in this task's earlier turns, oldest first: a memory that clients never see.

        Only turns that have ended in its `history` count. It begins with the latest result that `back_to` is true for.
        """
        await enter(self._run)
        name, codec, values, count = scoped(name), codec_for(type), [], 0
        while results := await read(self._run, self._memory.results(name, count, count + 1)):
            count += len(results)
            for result in filter(None, results):
                values.append(codec.restore(result))
                if back_to and back_to(values[-1]):
                    return values[::-1]
        return values[::-1]

    async def read(self, file: FilePart, *, offset: int | None = None) -> bytes:
        """The bytes of a file in one of this task's messages, or in its `history`.

        With an `offset`, only the next piece from there, which is empty at the end of the file.
        """
        await enter(self._run)
        if offset is not None and offset < 0:
            raise ValueError("An offset cannot be negative.")
        data = await read(self._run, self._memory.file(file.id, offset))
        if data is None:
            advice = " It has only a URL." if file.url else ""
            raise LookupError(f"The file {file.filename!r} is not kept here.{advice}")
        return data

    @cached_property
    def _memory(self) -> TurnMemory:
        return TurnMemory(self._run.ledger, self._run.input, self._run.resources.settings)

    def _meet(self, name: str, fn: Callable[..., Any] | None) -> None:
        if fn and self._run.resources.rehearsal:
            self._run.resources.rehearsal.meet(name, fn)
