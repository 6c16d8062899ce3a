"""The parts that all endpoints share: their description, the request that they handle, and the base of JSON bodies."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel
from starlette.requests import Request

from durabridge import contract
from durabridge.contract import FieldProblem, FilePart, Identity
from durabridge.gateway import Gateway, TaskView, exact_json
from durabridge.server import identity_of


class Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)


M = TypeVar("M", bound=Model)


class Problem(Model):
    error: str
    problems: tuple[FieldProblem, ...] = Field(default=(), exclude_if=lambda it: not it)
    first_event_id: int | None = None
    last_event_id: int | None = None


class ListQuery(Model, extra="forbid"):
    cursor: str | None = None
    limit: int = Field(default=50, ge=1, le=100)


@dataclass(frozen=True, slots=True)
class ApiCall:
    """One request to an endpoint."""

    gateway: Gateway
    request: Request
    prefix: str  # as clients see it
    may_start: bool = False

    @property
    def identity(self) -> Identity:
        return identity_of(self.request.scope)

    @property
    def key(self) -> str:
        return str(self.request.path_params["taskId"])

    async def task(self) -> TaskView:
        """The task that the path names, without its content."""
        return await self.gateway.get(self.identity, self.key, content=False)

    def query(self, model: type[M]) -> M:
        return model.model_validate(dict(self.request.query_params))

    async def body(self, model: type[M]) -> M:
        """Numbers keep all their digits, since the task may take them as a `Decimal`."""
        return model.model_validate(await exact_json(await self.request.body()))

    def link(self, artifact: str, part: contract.Part) -> str:
        path = f"{self.prefix}/{self.key}/artifacts/{quote(artifact, safe='')}"
        return f"{path}?file={part.id}" if isinstance(part, FilePart) else path


@dataclass(frozen=True, slots=True)
class Endpoint:
    method: str
    path: str
    handle: Callable[[ApiCall], Any]
    status: int = 200
    query: type[Model] | None = None
    takes: type[Model] | str | None = None  # a model, or a media type
    gives: type[Model] | str | None = None
    may_conflict: bool = False


def moment(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)
