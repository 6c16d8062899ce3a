"""The operator API. Its replies are the JSON that `durabridge tasks` prints, so its names are in snake case too.

Each function in `_TABLE` is given the operator, then the task's key if its path names a task, and then the validated
query or body.
"""

import json
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Annotated, Any, Final, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, StringConstraints, model_validator
from pydantic_core import to_jsonable_python
from starlette.responses import Response
from starlette.types import ASGIApp

from durabridge.contract import Page, State, TaskKey
from durabridge.gateway import decode_cursor, encode_cursor
from durabridge.server import Operator, Operators
from durabridge_control import replies
from durabridge_control.api.endpoint import ApiCall, Endpoint, ListQuery, Model

PATH: Final = "/operator"
PREFIX: Final = f"{PATH}/api"

_STATES: Final = (*map(str, State), "unfinished")


def _from_iso(value: object) -> object:
    """Pydantic would take "2027" or "20270301" for seconds since 1970."""
    try:
        return datetime.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("it must be a date or a time in ISO 8601, such as 2027-03-01") from None


Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]
Moment = Annotated[datetime, BeforeValidator(_from_iso)]


class Parameters(Model, extra="forbid", alias_generator=None, allow_inf_nan=False):
    pass


class AllTasksQuery(ListQuery):
    state: Literal[*_STATES] | None = None  # type: ignore[valid-type]  # a union would report two errors
    name: str | None = None
    tenant: str | None = None
    owner: str | None = None
    search: str = ""


class AuditQuery(ListQuery):
    task: str = ""


class UsageQuery(Parameters):
    tenant: str = Field(min_length=1)


class WithReason(Parameters):
    reason: Words


class Resolution(WithReason):
    outcome: Literal["done", "failed", "resume"]
    action: str | None = None
    result: JsonValue = None

    @model_validator(mode="after")
    def _fits_its_outcome(self) -> Self:
        if (self.action is None) != (self.outcome == "resume"):
            raise ValueError("done and failed need an action, and resume takes none")
        if self.result is not None and self.outcome != "done":
            raise ValueError("only done takes a result")
        return self


class RetryChoices(Parameters):
    version: str | None = None
    keep_done: bool = False
    keep_failures: bool = False
    changed_children: Literal["block", "keep", "start"] = "block"


class RetryRequest(RetryChoices, WithReason):
    pass


class Export(WithReason):
    tenant: str | None = Field(default=None, min_length=1)
    since: Moment | None = None
    until: Moment | None = None


async def who(operator: Operator, asked: Parameters) -> object:
    return {"name": operator.name}


async def overview(operator: Operator, asked: Parameters) -> object:
    return await operator.overview()


async def usage(operator: Operator, asked: UsageQuery) -> object:
    return await operator.usage(asked.tenant)


async def audit_log(operator: Operator, asked: AuditQuery) -> object:
    return _paged("entries", await operator.audit_log(asked.task, asked.limit, decode_cursor(asked.cursor)))


async def list_tasks(operator: Operator, asked: AllTasksQuery) -> object:
    states = [it for it in State if it == asked.state or (asked.state == "unfinished" and not it.is_terminal)]
    filters = asked.model_dump(include={"name", "tenant", "owner", "search"})
    return _paged("tasks", await operator.tasks(states, asked.limit, decode_cursor(asked.cursor), **filters))


async def show(operator: Operator, key: TaskKey, asked: Parameters) -> object:
    return await operator.show(key)


async def show_values(operator: Operator, key: TaskKey, asked: WithReason) -> object:
    return await operator.show_values(key, asked.reason)


async def cancel(operator: Operator, key: TaskKey, asked: WithReason) -> object:
    return await operator.cancel(key, asked.reason)


async def resolve(operator: Operator, key: TaskKey, asked: Resolution) -> object:
    if asked.outcome == "resume":
        return await operator.resume(key, asked.reason)
    given = asked.result if asked.outcome == "done" else asked.reason
    return await operator.resolve(key, asked.reason, asked.action or "", asked.outcome, given)


async def forecast_retry(operator: Operator, key: TaskKey, asked: RetryChoices) -> object:
    return await operator.retry(key, "", is_dry=True, **asked.model_dump())


async def retry(operator: Operator, key: TaskKey, asked: RetryRequest) -> object:
    return await operator.retry(key, is_dry=False, **asked.model_dump())


async def export_approvals(operator: Operator, asked: Export) -> ASGIApp:
    since, until = _seconds(asked.since), _seconds(asked.until)
    return await replies.streamed("approvals.csv", 0, operator.approvals_csv(asked.reason, asked.tenant, since, until))


# Every request that goes into the audit log is a POST, so that no link or prefetch can make it.
_TABLE: Final = (
    ("GET", "/me", who, Parameters),
    ("GET", "/overview", overview, Parameters),
    ("GET", "/usage", usage, UsageQuery),
    ("GET", "/audit", audit_log, AuditQuery),
    ("GET", "/tasks", list_tasks, AllTasksQuery),
    ("GET", "/tasks/{taskId}", show, Parameters),
    ("POST", "/tasks/{taskId}/values", show_values, WithReason),
    ("POST", "/tasks/{taskId}/cancel", cancel, WithReason),
    ("POST", "/tasks/{taskId}/resolve", resolve, Resolution),
    ("GET", "/tasks/{taskId}/retry", forecast_retry, RetryChoices),
    ("POST", "/tasks/{taskId}/retry", retry, RetryRequest),
    ("POST", "/approvals", export_approvals, Export),
)


def endpoints(operators: Operators) -> list[Endpoint]:
    def endpoint(method: str, path: str, serve: Callable[..., Awaitable[Any]], model: type[Model]) -> Endpoint:
        async def handle(call: ApiCall) -> ASGIApp:
            asked = call.query(model) if method == "GET" else model.model_validate_json(await call.request.body())
            operator = operators.named(f"{call.identity.tenant_id}/{call.identity.actor_id}")
            if "{taskId}" in path:
                result = await serve(operator, await operator.find(call.key), asked)
            else:
                result = await serve(operator, asked)
            if callable(result):  # a download
                return result  # type: ignore[no-any-return]
            # `json.dumps` writes ASCII. A lone surrogate in one user's text could not be sent as UTF-8.
            return Response(json.dumps(to_jsonable_python(result, inf_nan_mode="null")), media_type="application/json")

        return Endpoint(method, PREFIX + path, handle, query=model)

    return [endpoint(*row) for row in _TABLE]


def _seconds(at: datetime | None) -> float | None:
    return at.replace(tzinfo=at.tzinfo or UTC).timestamp() if at else None


def _paged(name: str, page: Page[Any]) -> object:
    return {name: page.items, "next_cursor": encode_cursor(page.next)}
