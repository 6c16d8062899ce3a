"""Records what a tool, a node or a callback does to the session, besides returning a value.

Such code may add events, set state, change values in the state in place, save artifacts and choose a route. A replay
does not run finished code, so `EffectRecorder` collects those changes while the code runs, and makes them again from
the record in a replay.
"""

from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextvars import Token
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Final
from weakref import WeakKeyDictionary

from google.adk.agents import Context
from google.adk.events import Event, EventActions
from google.adk.workflow import BaseNode, node
from pydantic import JsonValue

from durabridge_adapters.adk.artifacts import change_artifacts, changes_in_step
from durabridge_adapters.adk.session import as_json, from_json
from durabridge_adapters.agents import Turn, in_place
from durabridge_adapters.agents.turn import this_turn

_versions_in: Final[WeakKeyDictionary[Turn, Counter[str]]] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class Emitted:
    """An event. Its output and state are kept apart from its JSON, since the next node needs them with their types."""

    event: JsonValue
    output: Any
    state: dict[str, Any]
    is_own: bool  # or else it is from a node that this one ran


@dataclass(frozen=True, slots=True)
class Effects:
    events: list[Emitted]
    actions: JsonValue
    state: dict[str, Any]
    unannounced_state: dict[str, Any]  # what no stored event tells of, such as `temp:` keys
    artifacts: list[JsonValue]
    route: Any
    output: Any
    refilled: dict[str, tuple[int, Any]]  # the values of the state that were changed in place, with their versions


@dataclass(frozen=True, slots=True)
class Returned:
    result: Any
    effects: Effects


class EffectRecorder:
    """A context manager for the code while it really runs. Any node that the code runs is first passed to `durable`."""

    def __init__(
        self, context: Context, durable: Callable[[BaseNode], BaseNode] = lambda it: it, *, is_agent: bool = False
    ) -> None:
        self._context = context
        self._durable = durable
        self._is_agent = is_agent
        self._has_run = False
        self._token: Token[list[Any]]

    def __enter__(self) -> None:
        session = self._context.session
        self._has_run = True
        self._events: list[Emitted] = []
        self._artifacts: list[Any] = []
        self._children: set[tuple[str, str]] = set()  # how their events' branches and paths begin
        self._output = None
        self._state_before = dict(session.state)
        self._snapshots = {key: in_place.Snapshot(it) for key, it in session.state.items()}
        self._pending_before = dict(self._context.actions.state_delta)
        self._seen = {event.id for event in session.events}
        self._announced: set[str] = set()
        self._token = changes_in_step.set(self._artifacts)
        vars(self._context)["run_node"] = self._run_node

    def __exit__(self, *error: object) -> None:
        del vars(self._context)["run_node"]
        changes_in_step.reset(self._token)
        changes_in_step.get([]).extend(self._artifacts)

    def note(self, event: Event) -> None:
        """Notes an event that the code itself has yielded."""
        self._note_events_of_children()
        if not event.partial:
            self._events.append(_emitted(event, self._context.actions.state_delta, is_own=True))

    def changed_state(self) -> dict[str, Any]:
        """The keys of the state that have been set since the code began, by it or by parallel code."""
        before, now = self._state_before, self._context.session.state
        return {key: it for key, it in now.items() if key not in before or before[key] is not it}

    def changed_in_place(self) -> dict[str, Any]:
        """The values of the state that have been changed in place. ADK itself notices that only in plain JSON."""
        now = self._context.session.state
        kept = {key: it for key, it in self._state_before.items() if now.get(key) is it}
        return {key: it for key, it in kept.items() if self._snapshots[key].changes()}

    def effects(self) -> Effects:
        context = self._context
        self._note_events_of_children()
        changed = self.changed_state() if self._is_agent or self._children else {}
        unannounced = {key: it for key, it in changed.items() if key not in self._announced}
        # `requested_auth_configs` holds secrets.
        actions = as_json(context.actions, exclude={"state_delta", "requested_auth_configs"})
        # A tool shares its context with its callbacks, whose changes are not its own unless it may have added to them.
        state = {
            key: deepcopy(it)
            for key, it in context.actions.state_delta.items()
            if key not in self._pending_before or self._pending_before[key] is not it or isinstance(it, list | dict)
        }
        output = self._output if context.output is None else context.output
        refilled, versions = {}, _versions()
        for key, it in self.changed_in_place().items():
            versions[key] += 1
            refilled[key] = versions[key], in_place.copied(it)
        return Effects(self._events, actions, state, unannounced, self._artifacts, context.route, output, refilled)

    async def result(self, returned: Returned) -> Any:
        async for _ in self.restore(returned.effects):
            pass
        return returned.result

    async def restore(self, effects: Effects) -> AsyncIterator[Event]:
        """Makes the recorded changes again, unless the code has just run. Yields the code's own events, for ADK to
        handle.
        """
        if self._has_run:
            return
        context, invocation = self._context, self._context.get_invocation_context()
        await change_artifacts(invocation.artifact_service, context.session, effects.artifacts)
        shared = self._refill(effects)
        for emitted in effects.events:
            event = from_json(Event, emitted.event)
            event.invocation_id, event.output = context.invocation_id, emitted.output
            event.actions.state_delta.update(emitted.state)
            if emitted.is_own:
                yield event
            else:
                await invocation.session_service.append_event(context.session, event)
        context.session.state.update(effects.unannounced_state)
        context.session.state.update(shared)
        context.state.update({key: shared.get(key, it) for key, it in effects.state.items()})
        actions = from_json(EventActions, effects.actions)
        for name in actions.model_fields_set:
            setattr(context.actions, name, getattr(actions, name))
        if effects.route is not None and effects.route != context.route:
            context.route = effects.route
        if effects.output is not None and context.output is None:
            context.output = effects.output

    def _refill(self, effects: Effects) -> dict[str, Any]:
        """Repeats changes in place. Parallel tools may share an object and replay in another order, so the latest
        version wins.
        """
        state, versions = self._context.session.state, _versions()
        for key, (version, value) in effects.refilled.items():
            if type(state.get(key)) is not type(value):  # a parallel tool made it, which is yet to be replayed
                state[key] = value
            elif version > versions[key]:
                in_place.refill(state[key], value)
            versions[key] = max(version, versions[key])
        return {key: state[key] for key in effects.refilled}

    async def _run_node(self, given: Any, node_input: Any = None, **options: Any) -> Any:
        context = self._context
        child = given if isinstance(given, BaseNode) else node(given)
        branch = options.get("override_branch") or context.branch or ""
        self._children.add((branch, f"{context.node_path}/{child.name}@".lstrip("/")))
        output = await type(context).run_node(context, self._durable(child), node_input, **options)
        if options.get("use_as_output"):
            self._output = output
        return output

    def _note_events_of_children(self) -> None:
        for event in self._context.session.events:
            if event.id in self._seen:
                continue
            self._seen.add(event.id)
            self._announced.update(event.actions.state_delta)
            branch, path = event.branch or "", event.node_info.path
            if any(
                branch.startswith(its_branch) and path.startswith(its_path) for its_branch, its_path in self._children
            ):
                self._events.append(_emitted(event, {}, is_own=False))


def _versions() -> Counter[str]:
    return _versions_in.setdefault(this_turn(), Counter())


def _emitted(event: Event, pending_state: dict[str, Any], *, is_own: bool) -> Emitted:
    left_out = {"id": True, "timestamp": True, "output": True, "actions": {"state_delta"}}
    output, state = deepcopy((event.output, event.actions.state_delta | pending_state))
    return Emitted(as_json(event, exclude=left_out), output, state, is_own)
