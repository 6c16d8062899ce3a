"""`@step` and `@action`: `ctx.step` and `ctx.action` with no `ctx` to pass down and no name to make up.

A call is named by its content: the function, a digest of its arguments, and how often that pair has occurred.
The arguments include the attributes of the user's own objects, such as `self`, unless the process shares them.
So parallel branches cannot get each other's records, and a call that is added to the code shifts no other.
"""

import asyncio
import inspect
import operator
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, wraps
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from durabridge.engine.budgets.gate import current_gate
from durabridge.engine.budgets.nested import Budgeted
from durabridge.engine.ctx.actions import current_idempotency_key
from durabridge.engine.ctx.approvals import Approval
from durabridge.engine.ctx.awaiting import needs_await
from durabridge.engine.ctx.bindings import captured_by
from durabridge.engine.ctx.context import Context, context_of_task
from durabridge.engine.ctx.names import scoped
from durabridge.engine.ctx.options import STEP_OPTIONS, StepOptions, TryOptions
from durabridge.engine.ctx.steps import DecoratedCall
from durabridge.engine.limits.limit import limits_in
from durabridge.engine.limits.nested import Limited
from durabridge.engine.runs.attempts import current_attempt
from durabridge.engine.runs.sites import DURABLE
from durabridge.engine.values import return_type
from durabridge.engine.values.digests import Arguments

P = ParamSpec("P")
T = TypeVar("T")


class DeclaredStep(StepOptions, total=False):
    name: str


class DeclaredAction(TryOptions, total=False):
    name: str
    approval: Approval | Callable[..., Approval | None] | None
    reconcile: Callable[..., Any] | None
    undo: Callable[[Any], Any] | None
    idempotent: bool


class Decorator(Protocol):
    @overload
    def __call__(self, fn: Callable[P, Awaitable[T]], /) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __call__(self, fn: Callable[P, Any], /) -> Callable[P, Any]: ...


@overload
def step(fn: Callable[P, Awaitable[T]], /) -> Callable[P, Coroutine[Any, Any, T]]: ...
@overload
def step(fn: Callable[P, Any], /) -> Callable[P, Any]: ...
@overload
def step(**options: Unpack[DeclaredStep]) -> Decorator: ...
def step(fn: Callable[..., Any] | None = None, /, **options: Unpack[DeclaredStep]) -> Any:
    """Makes each call of the function in a task a step, which is awaited. Anywhere else it is a plain call."""
    decorate = partial(_decorate, "step", _checked("step", fn, options, DeclaredStep))
    return decorate(fn) if fn else decorate


@overload
def action(fn: Callable[P, Awaitable[T]], /) -> Callable[P, Coroutine[Any, Any, T]]: ...
@overload
def action(fn: Callable[P, Any], /) -> Callable[P, Any]: ...
@overload
def action(**options: Unpack[DeclaredAction]) -> Decorator: ...
def action(fn: Callable[..., Any] | None = None, /, **options: Unpack[DeclaredAction]) -> Any:
    """The same for an action. `approval` may be a function of the call's arguments, and return None for no approval."""
    decorate = partial(_decorate, "action", _checked("action", fn, options, DeclaredAction))
    return decorate(fn) if fn else decorate


def _checked(kind: str, fn: object, options: Any, known: Any) -> dict[str, Any]:
    if not (fn is None or callable(fn)):
        raise TypeError(f"@{kind} takes its options by keyword, as in @{kind}(name={fn!r}).")
    unknown = options.keys() - known.__optional_keys__
    if unknown:
        raise TypeError(f"@{kind} has no option {min(unknown)!r}.")
    limits_in(options.get("limit"))
    return dict(options)


def _decorate(kind: str, declared: dict[str, Any], fn: Callable[..., Any]) -> Callable[..., Any]:
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise TypeError(f"@{kind} cannot record a generator. Return a list, or stream with ctx.write.")
    options = {option: value for option, value in declared.items() if option != "name"}
    durable = _Durable(kind, fn, declared.get("name"), options)

    @wraps(fn)
    async def call_async(*args: Any, **keywords: Any) -> Any:
        ctx = durable.context()
        if ctx:
            return await durable.call(ctx, args, keywords)
        call = partial(fn, *args, **keywords)
        nested, budgeted = durable.nested(call), durable.budgeted(call)
        limited = nested.call if nested else operator.call
        with durable.plainly():
            return await (budgeted.call(limited) if budgeted else limited(call))

    @wraps(fn)
    def call_sync(*args: Any, **keywords: Any) -> Any:
        ctx = durable.context()
        if ctx is None:
            plain = partial(fn, *args, **keywords)
            nested, budgeted = durable.nested(plain), durable.budgeted(plain)
            limited = nested.call_in_thread if nested else operator.call
            with durable.plainly():
                return budgeted.call_in_thread(limited) if budgeted else limited(plain)
        call, loop = durable.call(ctx, args, keywords), ctx._run.loop
        if asyncio._get_running_loop() is loop:
            return ctx._run.function.must_be_awaited(call, durable.name)
        return asyncio.run_coroutine_threadsafe(call, loop).result()  # a framework runs its sync tools in threads

    decorated = wraps(fn)(needs_await(call_async)) if inspect.iscoroutinefunction(fn) else call_sync
    setattr(decorated, DURABLE, kind)
    if kind == "step":
        setattr(decorated, STEP_OPTIONS, options)
    return decorated


class _Durable:
    def __init__(self, kind: str, fn: Callable[..., Any], name: str | None, options: dict[str, Any]) -> None:
        self._kind = kind
        self._fn = fn
        self.name = name or fn.__name__
        self._identity = name or fn.__qualname__.rpartition("<locals>.")[2]
        self._options = options
        self._is_made_in_task = context_of_task.get() is not None
        self._signature = inspect.signature(fn)

    def context(self) -> Context | None:
        """The one to record the call in, if any. A step inside a step that is not nested is only a part of it."""
        attempt = current_attempt.get()
        if attempt is None:
            return context_of_task.get()
        if attempt.nest:
            is_the_step = not attempt.nest.has_begun and getattr(attempt.fn.func, "__wrapped__", None) is self._fn
            attempt.nest.has_begun = True
            if not is_the_step:
                return context_of_task.get()
        if self._kind == "action":
            raise RuntimeError(
                f"The action {self.name} was called inside {attempt.name!r}, which may run twice. "
                "Call it directly from the task's function, or from a step with nested=True."
            )
        return None

    def nested(self, call: partial[Any]) -> Limited | None:
        """Inside a step, its limit still holds."""
        attempt, ctx, limits = current_attempt.get(), context_of_task.get(), limits_in(self._options.get("limit"))
        if not (attempt and ctx and limits):
            return None
        return Limited(ctx._calls.permit_queues, attempt, self.name, limits, call)

    def budgeted(self, call: partial[Any]) -> Budgeted | None:
        """Put a call inside a step under that step's budgets. Return None if it needs no check of its own."""
        attempt, outer = current_attempt.get(), current_gate.get()
        if not (attempt and outer):
            return None
        if getattr(attempt.fn.func, "__wrapped__", None) is self._fn and not (outer.outer or outer.is_lent):
            outer.is_lent = True  # this is the very call that `ctx.step` was let in for
            return None
        return Budgeted(outer, attempt, call, self._options)

    @contextmanager
    def plainly(self) -> Iterator[None]:
        """Outside a task, each call of an action is a new effect."""
        token = current_idempotency_key.set(str(uuid.uuid4())) if self._kind == "action" else None
        try:
            yield
        finally:
            if token:
                current_idempotency_key.reset(token)

    async def call(self, ctx: Context, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        calls = ctx._calls
        ctx._run.function.note_await()
        bound = self._signature.bind(*args, **keywords)  # so that f(1) and f(n=1) are the same call
        captured = captured_by(self._fn, calls.shared) if self._is_made_in_task else None
        fn = DecoratedCall(self._fn, *bound.args, **bound.kwargs)
        fn.arguments = Arguments((self._identity, bound.arguments, captured), calls.deep_digester)
        name = f"{self.name}-{fn.arguments.digest[:12]}"
        attempt = current_attempt.get()
        counts = attempt.nest.automatic_names if attempt and attempt.nest else calls.automatic_names
        counts[scoped(name)] += 1
        count = counts[scoped(name)]
        name += f"-{count}" if count > 1 else ""
        # Unlike with `ctx.step`, a result keeps its type even without an annotation.
        options = dict(self._options)
        if "returns" not in options and return_type(self._fn) is Any:
            options["returns"] = object
        if self._kind == "step":
            return await ctx.step(name, fn, **options)
        return await ctx.action(name, fn, **options | self._safeguards(bound))

    def _safeguards(self, bound: inspect.BoundArguments) -> dict[str, Any]:
        approval = self._options.get("approval")
        if callable(approval):
            complete = self._signature.bind(*bound.args, **bound.kwargs)
            complete.apply_defaults()
            approval = approval(*complete.args, **complete.kwargs)
        is_unnamed = isinstance(approval, Approval) and approval.tool is None
        return {"approval": replace(approval, tool=self.name) if approval and is_unnamed else approval}
