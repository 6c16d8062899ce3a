"""`Adapter`: what a framework's adapter implements, and the two ways to run it, as a task and inside one."""

import asyncio
import inspect
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Final, Unpack, cast
from weakref import WeakKeyDictionary

from durabridge import App, Context, Message, Rejected, SetupError, TextPart, current_context, scope
from durabridge.adapting import adapted
from durabridge_adapters.agents import failures
from durabridge_adapters.agents.deps import Deps
from durabridge_adapters.agents.memory import ConversationMemory
from durabridge_adapters.agents.options import AgentOptions, Rules, Tools
from durabridge_adapters.agents.prompt import Attachment, Prompt, prompt_of
from durabridge_adapters.agents.turn import Turn, fingerprint

_TASK_OPTIONS: Final = frozenset(
    {"title", "version", "timeout", "hints", "background", "scopes", "hidden", "budget", "limit"}
)
_runs_in: Final[WeakKeyDictionary[Context, Counter[str]]] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a turn ended. `messages` is the whole transcript as JSON, and begins with `turn.history` unless the framework
    has rewritten that. `state` is any other JSON that the next turn needs."""

    output: Any
    messages: list[Any]
    state: Any = None


class Adapter(ABC):
    """Wraps the user's agent, which it never changes. The constructor raises `SetupError` if it cannot be durable."""

    name: str | None = None
    description: str | None = None  # never the agent's instructions, which are private
    output_type: Any = str
    parameters: list[inspect.Parameter] | None = None  # if it takes arguments, and so holds no conversation

    @abstractmethod
    def tools(self) -> Tools: ...

    @abstractmethod
    async def run(self, turn: Turn) -> Outcome:
        """Run the agent on `turn.prompt`, after `turn.history`, with all of its I/O going through `turn`."""

    def check(self, rules: Rules) -> None:  # noqa: B027
        """Raise `SetupError` if the options do not fit this agent, as when it needs `deps` and has none."""

    def add_to(self, app: App, /, *, name: str | None = None, description: str | None = None, **options: Any) -> None:
        task_options = {option: options.pop(option) for option in _TASK_OPTIONS & options.keys()}
        rules = self._rules(options)

        async def serve(ctx: Context, message: Message) -> Any:
            return await self._take_turn(ctx, rules, message, memory_name="memory")

        async def call(ctx: Context, /, **arguments: Any) -> Any:
            return await self._take_turn(ctx, rules, arguments, memory_name=None)

        is_chat = self.parameters is None
        task: Any = serve if is_chat else call
        context, message = inspect.signature(serve).parameters.values()
        parameters = [message] if self.parameters is None else self.parameters
        task.__signature__ = inspect.Signature([context, *parameters], return_annotation=self.output_type)
        task.__doc__ = description or self.description or ("An agent. Send it a message." if is_chat else "An agent.")
        app.task(name=name or self._task_name(), conversational=is_chat, **task_options)(task)

    def _task_name(self) -> str:
        return "_".join(re.findall(r"[A-Za-z0-9_][A-Za-z0-9_-]*", self.name or ""))[:64] or "agent"

    def _rules(self, options: dict[str, Any]) -> Rules:
        if unknown := options.keys() - AgentOptions.__optional_keys__:
            known = ", ".join(AgentOptions.__annotations__)
            raise SetupError(f"An agent has no option {min(unknown)!r}. It has {known}, and those of a task.")
        rules = Rules(cast(AgentOptions, options), self.tools())
        self.check(rules)
        return rules

    async def _take_turn(
        self,
        ctx: Context,
        rules: Rules,
        given: Message | Mapping[str, Any],
        memory_name: str | None,
        within: str = "",
    ) -> Any:
        """Runs one turn. `within` is the scope of a turn of `run_agent`, and is empty if the turn is the whole task."""
        deps = Deps(ctx, rules.deps, is_one_for_all_tasks=not within)
        memory = ConversationMemory(ctx, memory_name or "")
        if memory_name:
            await memory.recall()
        prompt = await prompt_of(ctx, given) if isinstance(given, Message) else []
        turn = Turn(ctx, rules, [*memory.unfinished, *prompt], memory, deps)
        turn.arguments = {} if isinstance(given, Message) else given
        acted: list[str] = []
        try:
            with scope(within) if within else nullcontext(), ctx.parkable(), turn.running() as place:
                acted = place.acted
                outcome = await self.run(turn)
        except (Exception, asyncio.CancelledError) as error:
            public = None
            if isinstance(error, Exception):
                public = failures.public_error(error) or failures.fault_behind(error)
            if memory_name:
                # What a guardrail has kept from the model must not reach it with the next message.
                told: Prompt = ["(left out, since it was rejected)"] if isinstance(public, Rejected) else prompt
                await memory.keep_unfinished(_note_of_unfinished(told, acted))
            if public is None or public is error:
                raise
            raise public from public.__cause__ or error
        if memory_name:
            await memory.keep(outcome.messages, outcome.state, (it for it in prompt if isinstance(it, Attachment)))
        return outcome.output


async def run_agent(
    agent: object,
    message: str | Message | Mapping[str, Any],
    /,
    *,
    memory: str | None = None,
    **options: Unpack[AgentOptions],
) -> Any:
    """Run a framework's agent durably inside a task of your own, and return its output.

    With a name for its `memory`, it remembers the task's earlier turns. With `stream=True`, its text goes to the reply.
    A graph whose input is not messages is given a dict of its arguments.
    """
    ctx = current_context()
    adapter = adapted(agent)
    if not isinstance(adapter, Adapter):
        raise TypeError(f"run_agent() takes the agent of a framework, not a {type(agent).__name__}.")
    rules = adapter._rules({"stream": False, **options})
    if isinstance(message, Mapping) != (adapter.parameters is not None):
        raise TypeError(f"This agent takes {'a message' if adapter.parameters is None else 'a dict of arguments'}.")
    if isinstance(message, str):
        message = Message("", "user", (TextPart(message),))
    name = f"{adapter._task_name()}-{fingerprint(message.text if isinstance(message, Message) else message)}"
    runs = _runs_in.setdefault(ctx, Counter())
    runs[name] += 1
    return await adapter._take_turn(ctx, rules, message, memory, within=f"{name}-{runs[name]}")


def _note_of_unfinished(prompt: Prompt, acted: list[str]) -> str:
    """Tells the next turn about one that failed, so that "try again" is understood and repeats no action."""
    request = "\n".join(part if isinstance(part, str) else f"(the file {part.name!r})" for part in prompt)
    note = f"An earlier message got no answer, because its turn failed or was canceled. It was:\n{request[:4000]}"
    if acted:
        note += "\nThese tool calls had been made for it, and may have taken effect:\n" + "\n".join(acted)
    return f"[{note}]"
