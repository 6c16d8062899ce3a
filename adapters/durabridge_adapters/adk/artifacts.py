"""A conversation's artifacts, for an agent that has no artifact service of its own. They are part of its transcript."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, Final

from google.adk.artifacts import BaseArtifactService, InMemoryArtifactService
from google.adk.sessions import Session
from google.genai import types
from pydantic_core import to_jsonable_python

from durabridge import TaskError

changes_in_step: Final[ContextVar[list[Any]]] = ContextVar("changes_in_step")


class Artifacts(InMemoryArtifactService):
    """It notes each change as JSON, for the turn and for the step that made it."""

    changes: list[Any] = []  # noqa: RUF012  # pydantic copies it

    async def save_artifact(self, *, filename: str, artifact: Any, custom_metadata: Any = None, **owner: Any) -> int:
        if filename.startswith("user:"):
            raise TaskError(
                "The agent saved a user: artifact, which must outlive the conversation. "
                "Its operator can serve a Runner that has an artifact service."
            )
        part = types.Part.model_validate(artifact)
        version = await super().save_artifact(
            filename=filename, artifact=part, custom_metadata=custom_metadata, **owner
        )
        saved = part.model_dump(mode="json", exclude_none=True)
        self._note({"artifact": filename, "part": saved, "metadata": to_jsonable_python(custom_metadata)})
        return version

    async def delete_artifact(self, *, filename: str, **owner: Any) -> None:
        await super().delete_artifact(filename=filename, **owner)
        self._note({"artifact": filename})

    def _note(self, change: dict[str, Any]) -> None:
        self.changes.append(change)
        changes_in_step.get([]).append(change)


async def change_artifacts(service: BaseArtifactService | None, session: Session, changes: Iterable[Any]) -> None:
    owner = {"app_name": session.app_name, "user_id": session.user_id, "session_id": session.id}
    for change in changes:
        assert service is not None
        if "part" in change:
            part = types.Part.model_validate(change["part"])
            await service.save_artifact(
                filename=change["artifact"], artifact=part, custom_metadata=change["metadata"], **owner
            )
        else:
            await service.delete_artifact(filename=change["artifact"], **owner)
