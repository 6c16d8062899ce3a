"""A conversation as an ADK session.

Its transcript holds the session's events, and its state is `deps` with those events' changes on top. So `deps` is made
anew for each turn and is never stored. `user:` and `app:` keys outlive a conversation, so they live in the session
service of the user's `Runner`, under names that hold the tenant.
"""

import json
from collections.abc import Mapping
from typing import Any, Final, TypeVar
from urllib.parse import quote

from google.adk.artifacts import BaseArtifactService
from google.adk.events import Event, EventActions
from google.adk.runners import Runner
from google.adk.sessions import BaseSessionService, InMemorySessionService, Session, State
from pydantic import BaseModel

from durabridge import TaskError
from durabridge_adapters.adk.artifacts import Artifacts, change_artifacts
from durabridge_adapters.agents import Turn, in_place

M = TypeVar("M", bound=BaseModel)

_SHARED: Final = (State.USER_PREFIX, State.APP_PREFIX)


class Conversation(InMemorySessionService):
    """The session service of one turn, which has one session."""

    def __init__(self, turn: Turn, app_name: str, runner: Runner | None) -> None:
        super().__init__()
        caller = turn.ctx.identity
        tenant, actor = quote(caller.tenant_id, safe=""), quote(caller.actor_id, safe="")
        self.added: list[Event] = []
        self._own_artifacts = Artifacts()
        self.artifacts: BaseArtifactService = (runner and runner.artifact_service) or self._own_artifacts
        self._session = Session(
            app_name=f"{app_name}@{tenant}", user_id=f"{actor}@{tenant}", id=turn.ctx.conversation_id
        )
        self._turn = turn
        self._service = runner.session_service if runner else None
        self._stored: list[Any] = []
        self._shared: dict[str, Any] = {}  # the `user:` and `app:` keys that this turn has set

    async def open(self, deps: Mapping[str, Any]) -> Session:
        session, history = self._session, self._turn.history
        session.events = [from_json(Event, it) for it in history if "artifact" not in it]
        session.state = in_place.copied(dict(deps))  # tools change it, and all tenants may share it
        for event in session.events:
            session.state |= {key: it for key, it in event.actions.state_delta.items() if not key.startswith(_SHARED)}
        if self._service:
            session.state |= await self._turn.step(
                "shared state", self._read_shared, about=None, returns=dict[str, Any]
            )
        await change_artifacts(self._own_artifacts, session, (it for it in history if "artifact" in it))
        self._own_artifacts.changes.clear()
        return session

    def transcript(self) -> list[Any]:
        return [*self._turn.history, *self._stored, *self._own_artifacts.changes]

    async def get_session(self, **which: Any) -> Session:
        return self._session

    async def append_event(self, session: Session, event: Event) -> Event:
        if event.partial:
            return event
        await BaseSessionService.append_event(self, session, event)
        self.added.append(event)
        self._stored.append(as_json(event))  # at once, since a later tool may change a value of its state in place
        self._shared |= {key: it for key, it in event.actions.state_delta.items() if key.startswith(_SHARED)}
        if self._shared and not self._service:
            raise TaskError(
                f"The agent set {min(self._shared)!r}, which must outlive the conversation. "
                "Its operator can serve a Runner, whose session service then keeps it."
            )
        return event

    async def write_shared(self) -> None:
        async def write() -> None:
            assert self._service is not None
            event = Event(author="user", invocation_id=Event.new_id(), actions=EventActions(state_delta=self._shared))
            await self._service.append_event(await self._shared_session(), event)

        if self._shared:
            await self._turn.step("share state", write, about=None, returns=type(None))

    async def _read_shared(self) -> dict[str, Any]:
        return {key: it for key, it in (await self._shared_session()).state.items() if key.startswith(_SHARED)}

    async def _shared_session(self) -> Session:
        """The session through which the shared keys are read and written. Each conversation has its own."""
        assert self._service is not None
        own = self._session
        which: dict[str, Any] = {"app_name": own.app_name, "user_id": own.user_id, "session_id": own.id}
        return await self._service.get_session(**which) or await self._service.create_session(**which)


def as_json(model: BaseModel, exclude: Any = None) -> Any:
    return model.model_dump(mode="json", exclude_defaults=True, exclude=exclude)


def from_json(kind: type[M], value: Any) -> M:
    return kind.model_validate_json(json.dumps(value))  # bytes are read back only from text
