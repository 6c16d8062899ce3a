"""Runs the user's code in a node, a task or a tool, and turns what it did into a value that can be recorded.

When the code calls `interrupt()`, we ask the client and then start the code over with the answer, as LangGraph would.
All of that happens inside the step, so the graph itself never stops and needs no checkpoints.

The code works on a copy of its input. Whatever it changes there in place is recorded, and then applied to the original,
in the first run as in a replay.
"""

import itertools
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, Final, TypeAlias

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.runtime import Runtime

from durabridge import TaskError
from durabridge_adapters.agents import in_place
from durabridge_adapters.agents.wrapping import setting
from durabridge_adapters.langgraph.questions import Asker
from durabridge_adapters.langgraph.running import Frame, current_frame, within
from durabridge_adapters.langgraph.values import Transcript

Body: TypeAlias = Callable[[Any, RunnableConfig], Awaitable[Any]]

_SCRATCHPAD: Final = "__pregel_scratchpad"  # where `interrupt()` looks for its answers
_WHOLE: Final = (BaseMessage, Runnable, Runtime)


@dataclass(frozen=True, slots=True)
class Done:
    value: object
    is_for_parent: bool  # the value is a `Command` that a graph inside raised
    edits: dict[int, object]
    approved: dict[tuple[str, str], object]
    changes: object


class BodyRunner:
    """`inside` changes the frame in which the body runs."""

    def __init__(self, body: Body, given: Any, state: Any, config: RunnableConfig, **inside: Any) -> None:
        self._body = body
        self._given = given
        self._snapshot = in_place.Snapshot(None)
        self._state = state
        self._config = config
        self._inside = inside
        self._transcript = Transcript(state)

    async def do(self) -> Done:
        frame = current_frame()
        assert frame
        asker = Asker(frame.turn, self._state)
        is_for_parent = False
        self._transcript.watch()
        try:
            value = await self._until_answered(frame, asker)
        except ParentCommand as raised:
            value, is_for_parent = raised.args[0], True
        # LangGraph makes the outermost dict or model anew for each node.
        changes = [it for it in self._snapshot.changes() if it[0] or isinstance(self._given, list)]
        value, changes = self._transcript.packed([value, changes])
        return Done(value, is_for_parent, self._transcript.edits(), asker.approved, changes)

    def outcome(self, done: Done, frame: Frame) -> Any:
        """Applies the recorded changes and returns the value. This is the same in the first run as in a replay."""
        frame.approved.update(done.approved)
        self._transcript.apply(done.edits)
        value, changes = self._transcript.unpacked([done.value, done.changes])
        in_place.apply(self._given, changes)
        if done.is_for_parent:  # it names this node by an id that is new in each replay
            raise ParentCommand(replace(value, graph=self._config["configurable"]["checkpoint_ns"]))
        return value

    async def _until_answered(self, frame: Frame, asker: Asker) -> Any:
        answers: list[Any] = []
        results: dict[str, Any] = {}
        while True:
            asked = itertools.count()
            config = self._with_answers(answers, asked.__next__)
            given = in_place.copied(self._given, _WHOLE)
            self._snapshot = in_place.Snapshot(given, _WHOLE)
            with setting(var_child_runnable_config, config):
                try:
                    with within(frame, results=results, numbers=Counter(), **self._inside):
                        frame.approved.update(asker.approved)
                        return await self._body(given, config)
                except GraphInterrupt as stop:
                    if next(asked) <= len(answers):
                        raise TaskError(CANNOT_RESUME) from None
                    answers.append(await asker.answer(stop))

    def _with_answers(self, answers: list[Any], count: Callable[[], int]) -> RunnableConfig:
        configurable = self._config.get("configurable", {})
        if _SCRATCHPAD not in configurable:
            return self._config
        scratchpad = replace(configurable[_SCRATCHPAD], resume=list(answers), interrupt_counter=count)
        return {**self._config, "configurable": configurable | {_SCRATCHPAD: scratchpad}}


CANNOT_RESUME: Final = (
    "The agent stopped for input where it cannot be resumed. Its interrupt() must be in a node, a task or a tool, "
    "of a graph that the served one refers to."
)


def context_in(config: RunnableConfig) -> Any:
    """The turn's `deps`, unless LangGraph has made an instance of the context schema from them."""
    return getattr(config.get("configurable", {}).get("__pregel_runtime"), "context", None)
