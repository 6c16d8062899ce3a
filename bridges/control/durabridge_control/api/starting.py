"""The catalogue, and starting a task from it."""

from typing import Any, Final, Self

from pydantic import Field

from durabridge.contract import UPLOADS_URL, Admission, FilePart, InvalidInput, Refused, TaskSpec, message_parameter
from durabridge.gateway.messages import first_message
from durabridge_control.api.endpoint import ApiCall, Endpoint, Model
from durabridge_control.api.tasks import Listed

MOST_FILES: Final = 100
SWITCHED_OFF: Final = (
    "This server starts no tasks over its control API. "
    "Whoever runs it can allow that with DURABRIDGE_CONTROL_START=true or ControlBridge(start=True)."
)


class Offer(Model):
    name: str
    title: str | None
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    conversational: bool = Field(description="It remembers the earlier turns of its conversation.")
    message_parameter: str | None = Field(description="The parameter that takes a message's text, if it has one.")

    @classmethod
    def of(cls, spec: TaskSpec) -> Self:
        return cls(
            name=spec.name,
            title=spec.hints.title,
            description=spec.description,
            input_schema=spec.input_schema,
            output_schema=spec.output_schema,
            conversational=spec.conversational,
            message_parameter=message_parameter(spec.input_schema),
        )


class Catalogue(Model):
    offers: list[Offer]


class Start(Model, extra="forbid"):
    name: str
    arguments: dict[str, Any] = Field(default={}, description="A file parameter takes the id of an upload.")
    files: list[str] = Field(default=[], max_length=MOST_FILES, description="Ids of uploads, to go with a message.")
    conversation_id: str | None = Field(default=None, description="Leave it out to begin a new conversation.")
    idempotency_key: str | None = Field(default=None, description="A repeat with this key gives the first task.")


async def get_catalogue(call: ApiCall) -> Catalogue:
    """List the tasks that you may start."""
    _require_switched_on(call)
    return Catalogue(offers=[Offer.of(spec) for spec in call.gateway.catalogue(call.identity)])


async def start_task(call: ApiCall) -> Listed:
    """Start a task. The reply comes as soon as it is stored."""
    _require_switched_on(call)
    # This prevents CSRF. A browser sends JSON to another origin only after a preflight request, which we refuse.
    media_type = call.request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise InvalidInput("Send the header Content-Type: application/json, as curl --json does.")
    asked = await call.body(Start)
    admission = _admission(call.gateway.spec(asked.name, call.identity), asked)
    return Listed.of(await call.gateway.start(call.identity, admission, content=False))


def _admission(spec: TaskSpec, asked: Start) -> Admission:
    arguments, text_name = asked.arguments, message_parameter(spec.input_schema)
    files = [FilePart("", "", url=UPLOADS_URL + id) for id in asked.files]
    if files:
        if not text_name:
            raise InvalidInput(f"{spec.name} takes no message, so it takes no files beside its arguments.")
        arguments = {text_name: "", **arguments}
    # A message is public. The arguments of other tasks stay private.
    message = first_message(spec, arguments, files) if text_name or spec.conversational else None
    return Admission(spec.name, arguments, message, asked.conversation_id or None, asked.idempotency_key or None)


def _require_switched_on(call: ApiCall) -> None:
    if not call.may_start:
        raise Refused(SWITCHED_OFF)


ENDPOINTS = (
    Endpoint("GET", "/catalogue", get_catalogue, gives=Catalogue),
    Endpoint("POST", "", start_task, 201, takes=Start, gives=Listed),
)
