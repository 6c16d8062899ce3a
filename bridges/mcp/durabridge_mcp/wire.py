"""The messages of the Tasks extension. The SDK's own task types are those of 2025-11-25, which differ."""

from typing import Any, Final, Literal, TypeAlias

from mcp import Method
from mcp_types import NotificationParams, RequestParams, Result

EXTENSION: Final = "io.modelcontextprotocol/tasks"
CAPABILITIES_META: Final = "io.modelcontextprotocol/clientCapabilities"
IDEMPOTENCY_META: Final = "durabridge/idempotencyKey"
RELATED_TASK_META: Final = "io.modelcontextprotocol/related-task"

TaskStatus: TypeAlias = Literal["working", "input_required", "completed", "cancelled", "failed"]


class TaskParams(RequestParams):
    task_id: str


class UpdateParams(TaskParams):
    input_responses: dict[str, Any]


class _Task(Result):
    task_id: str
    status: TaskStatus
    status_message: str | None = None
    created_at: str
    last_updated_at: str
    ttl_ms: int | None
    poll_interval_ms: int | None = None


class CreatedTask(_Task):
    result_type: Literal["task"] = "task"


class DetailedTask(_Task):
    input_requests: dict[str, Any] | None = None
    result: dict[str, Any] | None = None
    error: dict[str, Any] | None = None


GET: Final = Method("tasks/get", TaskParams, DetailedTask, name_param="taskId")
UPDATE: Final = Method("tasks/update", UpdateParams, Result, name_param="taskId")
CANCEL: Final = Method("tasks/cancel", TaskParams, Result, name_param="taskId")


class TaskNotification(NotificationParams, extra="allow"):
    """A `DetailedTask`'s fields."""

    ttl_ms: int | None


class Acknowledgement(NotificationParams):
    notifications: dict[str, Any]


NOTIFY: Final = Method("notifications/tasks", TaskNotification)
ACKNOWLEDGE: Final = Method("notifications/subscriptions/acknowledged", Acknowledgement)
