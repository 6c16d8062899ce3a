"""One turn of an agent: the durable calls that an adapter sends the framework's work through.

A model call is a step, and a tool call is a nested step or an action. If a tool runs a sub-agent, that agent's calls
are recorded inside the tool's step. The `Place` in a context variable says which step the code is in.

A replay must find each call's record, even when parallel calls start in another order. So a call is named by a digest
of what it is `about`, and numbered only among the calls with the same digest.

The engine checks that a step's arguments are the same in a replay, but frameworks' objects hold times and fresh ids. So
every step here has one function, `_do_work`, with no arguments, and gets its real work from a context variable.
"""

import asyncio
import hashlib
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Final, Generic, TypeVar

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

from durabridge import ActionFailed, Approval, Context, Denied, TaskError, scope
from durabridge_adapters.agents import failures, usage
from durabridge_adapters.agents.deps import Deps, made, restore
from durabridge_adapters.agents.memory import ConversationMemory
from durabridge_adapters.agents.options import Rules
from durabridge_adapters.agents.prompt import Prompt
from durabridge_adapters.agents.wrapping import setting

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Place:
    """Where in a turn some code is running."""

    turn: "Turn"
    is_heard: bool  # a model's text goes into the reply
    is_in_action: bool = False  # nothing is recorded, since an action never runs again
    numbers: Counter[str] = field(default_factory=Counter)
    acted: list[str] = field(default_factory=list)  # the actions that were begun here or below
    spent: set[str] = field(default_factory=set)  # the parts that failed after they had begun an action

    def name(self, label: str, about: Any) -> str:
        name = f"{label[:64]}-{fingerprint(about)}"
        self.numbers[name] += 1
        return name if self.numbers[name] == 1 else f"{name}-{self.numbers[name]}"


@dataclass(frozen=True, slots=True)
class Recorded(Generic[T]):
    """What a part of the work returned, and what else it did that a replay has to know."""

    result: T
    changed: dict[Any, Any]
    deleted: list[Any]
    acted: list[str]
    has_spoken: bool


class ToolAnswer(Exception):
    """A tool call has no result of its own: it was denied, or an operator settled it. The model is told `text`."""

    def __init__(self, text: str, *, is_error: bool = True) -> None:
        super().__init__(text)
        self.text = text
        self.is_error = is_error


_place: Final[ContextVar[Place | None]] = ContextVar("place", default=None)
_work: Final[ContextVar[Callable[[], Awaitable[Any]]]] = ContextVar("work")


def current_turn() -> "Turn | None":
    """The turn that this code is running in, also in a tool and in its threads."""
    place = _place.get()
    return place.turn if place else None


def this_turn() -> "Turn":
    """`current_turn()`, for code that can only be running inside one."""
    return _here().turn


def fingerprint(about: Any) -> str:
    text = json.dumps(to_jsonable_python(about, bytes_mode="base64"), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


class ModelCall:
    """What an adapter tells about a model call while it runs."""

    def __init__(self, turn: "Turn", is_heard: bool) -> None:
        self.has_spoken = False
        self._turn = turn
        self._is_heard = is_heard

    async def write(self, text: str) -> None:
        """Streams a piece of the answer. Do not pass reasoning, or the JSON of a structured output."""
        if text and self._is_heard:
            is_new_paragraph = self._turn.has_spoken and not self.has_spoken
            self.has_spoken = True
            await self._turn.ctx.write(f"\n\n{text}" if is_new_paragraph else text)

    def count(self, used: usage.Usage) -> None:
        usage.report(self._turn.ctx, used, self._turn.rules.prices)


class Turn:
    """Its calls may be made from any thread or event loop that has the turn's context variables."""

    def __init__(self, ctx: Context, rules: Rules, prompt: Prompt, memory: ConversationMemory, deps: Deps) -> None:
        self.ctx = ctx
        self.rules = rules
        self.prompt = prompt
        self.arguments: Mapping[str, Any] = {}  # in place of a prompt, for an adapter that has `parameters`
        self.history: list[Any] = memory.messages  # not to be changed
        self.state: Any = memory.state
        self.deps: Any = deps.value
        self.config: Any = made(ctx, rules.config)
        self.has_spoken = False
        self._deps = deps
        self._loop = asyncio.get_running_loop()
        self._approved: set[str] = set()
        self._is_showing_a_tool = False

    @contextmanager
    def running(self) -> Iterator[Place]:
        place = Place(self, is_heard=self.rules.stream)
        with setting(_place, place):
            yield place

    @contextmanager
    def aside(self, label: str, about: Any) -> Iterator[None]:
        """Wraps the run of a sub-agent. Its calls get their own scope, and its text stays out of the reply."""
        place = _here()
        apart = replace(place, is_heard=False, numbers=Counter())
        with scope(place.name(label, about)), setting(_place, apart):
            yield

    async def model(
        self,
        call: Callable[[ModelCall], Awaitable[T]],
        *,
        about: Any,
        returns: Any,
        is_heard: bool = True,
        has_fallback: bool = False,
    ) -> T:
        """Record a model call, and try it again if the provider is busy or down.

        `about` tells it from the others: the agent's name and the content of the messages. It must be the same in a
        replay, so it leaves out times, fresh ids and the instructions, which often hold the date.
        A call that `has_fallback` is tried once, since the framework has another model to turn to.
        """
        place, rules = _here(), self.rules

        async def work() -> tuple[T, bool]:
            progress = ModelCall(self, is_heard and place.is_heard)
            if self._is_showing_a_tool and place.is_heard:
                self._is_showing_a_tool = False
                await self.ctx.progress("")
            try:
                return await call(progress), progress.has_spoken
            except Exception as error:
                failures.explain(error)
                raise

        if place.is_in_action:
            return (await self._at_home(work()))[0]
        name = place.name("model", about)
        retry = replace(rules.model_retry, attempts=1) if has_fallback else rules.model_retry
        options = {"returns": tuple[returns, bool], "retry": retry, "limit": rules.model_limit}
        result, has_spoken = await self._record(self.ctx.step, name, work, options)
        self.has_spoken |= has_spoken
        return result

    async def tool(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        call: Callable[[], Awaitable[T]],
        *,
        returns: Any,
        call_id: str = "",
        needs_approval: bool = False,
        is_action: bool = False,
        was_approved: bool = False,
        deps: Any = None,
    ) -> T:
        """Record a tool call, after its approval if it needs one. Raises `ToolAnswer`.

        `arguments` are the model's, as JSON. `call_id` must be the same in a replay. `deps` is the object that the tool
        is given, if not the turn's own. If the tool is an action, an error that `call` lets out blocks the task.
        `is_action` makes it one without asking, as when the user's own code has approved the call.
        `was_approved` says that `approve()` has passed for it, in a step that a replay does not run again.
        """
        place = _here()
        about = (tool, arguments, call_id)
        was_approved = was_approved or fingerprint(about) in self._approved
        needs_approval = needs_approval or tool in self.rules.approvers
        if needs_approval and not was_approved:
            await self._ask_approval(tool, arguments, call_id, None)

        async def shown() -> T:
            self._is_showing_a_tool = True
            await self.ctx.progress(f"Using {tool}")
            with failures.blamed_on(f"The agent's tool {tool!r} failed."):
                return await call()

        is_action = is_action or needs_approval or was_approved or tool in self.rules.actions
        if is_action:
            place.acted.append(f"{tool} with {json.dumps(to_jsonable_python(arguments), ensure_ascii=False)}")
        inside = Place(self, is_heard=False, is_in_action=is_action)
        options = {"idempotent": tool in self.rules.idempotent} if is_action else {"nested": True}
        return await self._part(f"tool {tool}", about, shown, returns, inside, options, deps)

    def is_action(self, tool: str) -> bool:
        """Whether the options make the tool an action. A tool that the framework wants approved is one too."""
        return tool in self.rules.actions or tool in self.rules.approvers

    async def step(
        self, label: str, call: Callable[[], Awaitable[T]], *, about: Any, returns: Any, deps: Any = None
    ) -> T:
        """Record other work, such as a graph's node. It may make calls itself."""
        inside = Place(self, _here().is_heard)
        return await self._part(label, about, call, returns, inside, {"nested": True}, deps)

    async def reach(self, server: str | None, call: Callable[[], Awaitable[T]], *, about: Any, returns: Any) -> T:
        """Record the connecting to an MCP server, or the listing of its tools, and try again while it is down."""
        place = _here()
        with failures.blamed_on(failures.unreachable(server)):
            if place.is_in_action:
                return await call()
            options = {"returns": returns, "retry": replace(self.rules.model_retry, on=failures.may_come_back)}
            return await self._record(self.ctx.step, place.name("reach server", about), call, options)

    async def approve(
        self, tool: str, arguments: Mapping[str, Any], *, call_id: str = "", prompt: str | None = None
    ) -> None:
        """For a framework that stops to ask before it runs the tool. Raises `ToolAnswer` if it is denied.

        `tool()` then runs that very call as an action, and does not ask again.
        """
        await self._ask_approval(tool, arguments, call_id, prompt)
        self._approved.add(fingerprint((tool, arguments, call_id)))

    async def ask(self, prompt: str, type: Any = str, *, about: Any = None, label: str = "question") -> Any:
        """Put the framework's question to the client. `type` may be a JSON Schema. Raises `Declined`."""
        place = self._place_to_wait(label)
        return await self._at_home(self.ctx.ask(place.name(label, (prompt, about)), prompt, type))

    def wait_for(self, call: Coroutine[Any, Any, T]) -> T:
        """Make one of the calls above from a framework's sync code, which runs in a thread."""
        if asyncio._get_running_loop() is self._loop:
            call.close()
            raise RuntimeError("A blocking call on the event loop would stop the server. Await its async twin.")
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()

    async def _ask_approval(self, tool: str, arguments: Mapping[str, Any], call_id: str, prompt: str | None) -> None:
        approval = Approval(
            prompt or f"Allow {tool}?",
            to_jsonable_python(arguments),
            approvers=self.rules.approvers.get(tool),
            timeout=self.rules.approval_timeout,
            tool=tool,
        )
        name = self._place_to_wait(tool).name(tool, (arguments, call_id))
        try:
            await self._at_home(self.ctx.approve(name, approval))
        except Denied as denial:
            raise ToolAnswer(f"The call was not approved, and was not made. {denial}") from None

    async def _part(
        self,
        label: str,
        about: Any,
        call: Callable[[], Awaitable[T]],
        returns: Any,
        inside: Place,
        options: Any,
        deps: Any,
    ) -> T:
        """Records `call` as a nested step or an action, with the changes that it makes to `deps`."""
        place = _here()
        if place.is_in_action:
            return await self._at_home(_awaited(call))
        if place.spent and fingerprint((label, about)) in place.spent:  # the framework's own retry
            raise TaskError(f"The agent failed in {label}, and cannot try it again, as that would repeat an action.")
        holder = self.deps if deps is None else deps
        has_run = False
        acted: list[str] = []

        async def work() -> Recorded[T]:
            nonlocal has_run
            has_run = True
            before = self._deps.snapshot(holder)
            fresh = replace(inside, numbers=Counter(), acted=acted, spent=set())  # each try starts afresh
            acted.clear()
            with setting(_place, fresh), failures.noting_actions(acted):
                result = await call()
            return Recorded(result, *self._deps.changes(holder, before), acted, self.has_spoken)

        record = self._record_action if inside.is_in_action else partial(self._record, self.ctx.step)
        try:
            recorded = await record(place.name(label, about), work, options | {"returns": Recorded[returns]})
        except BaseException as error:
            if begun := acted or failures.actions_before(error):
                place.acted.extend(begun)
                place.spent.add(fingerprint((label, about)))
            raise
        if not has_run:
            restore(holder, recorded.changed, recorded.deleted)
        place.acted.extend(recorded.acted)
        self.has_spoken |= recorded.has_spoken
        return recorded.result

    async def _record_action(self, name: str, work: Callable[[], Awaitable[Recorded[T]]], options: Any) -> Recorded[T]:
        """Records an action. If it was cut off and an operator resolved it, its result may be any JSON."""
        try:
            recorded = await self._record(
                self.ctx.action, name, work, options | {"returns": options["returns"] | JsonValue}
            )
        except ActionFailed:
            raise ToolAnswer("The call failed, and had no effect.") from None
        if not isinstance(recorded, Recorded):
            raise ToolAnswer("Done." if recorded is None else f"Done: {json.dumps(recorded)}", is_error=False)
        return recorded

    async def _record(self, method: Any, name: str, work: Callable[[], Awaitable[T]], options: Any) -> T:
        with setting(_work, work):
            result: T = await self._at_home(method(name, _do_work, **options))
        return result

    async def _at_home(self, call: Coroutine[Any, Any, T]) -> T:
        """Runs the call on the task's event loop. A sync tool may be running a sub-agent on another loop."""
        if asyncio.get_running_loop() is self._loop:
            return await call
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, self._loop))

    def _place_to_wait(self, what: str) -> Place:
        place = _here()
        if place.is_in_action:
            raise TaskError(f"The agent cannot wait for an answer about {what} while it runs a tool that is an action.")
        return place


def _here() -> Place:
    place = _place.get()
    if place is None:
        raise RuntimeError("The agent made a call from a thread that was started without its context variables.")
    return place


async def _do_work() -> Any:
    return await _work.get()()


async def _awaited(call: Callable[[], Awaitable[T]]) -> T:
    return await call()
