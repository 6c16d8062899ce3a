"""A2A through a2a-sdk's client, which speaks both versions on all three transports."""

import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager
from typing import Any, ClassVar, Final
from urllib.parse import urljoin, urlsplit

from a2a import types as a2a
from a2a.client import A2ACardResolver, AgentCardResolutionError, Client, ClientCallContext, ClientConfig, ClientFactory
from a2a.compat.v0_3 import conversions
from a2a.compat.v0_3 import types as a2a_0_3
from a2a.utils.errors import JSON_RPC_ERROR_CODE_MAP, A2AError
from google.protobuf.json_format import MessageToDict, Parse, ParseDict, ParseError
from google.protobuf.message import Message

from durabridge_conformance.drivers.base import Driver, Operation, Snapshot, State, Update, may_start_a_task, text_of
from durabridge_conformance.jobs import ASK, Job
from durabridge_conformance.outcomes import Failed, NotOffered, Skipped, expect
from durabridge_conformance.traffic import Exchange, Reply, own_exchanges

# By its name in JSON-RPC: the client's method, and the type of its request.
_METHODS: Final[dict[str, tuple[str, type[Message]]]] = {
    "SendMessage": ("send_message", a2a.SendMessageRequest),
    "GetTask": ("get_task", a2a.GetTaskRequest),
    "ListTasks": ("list_tasks", a2a.ListTasksRequest),
    "CancelTask": ("cancel_task", a2a.CancelTaskRequest),
    "SubscribeToTask": ("subscribe", a2a.SubscribeToTaskRequest),
    "CreateTaskPushNotificationConfig": ("create_task_push_notification_config", a2a.TaskPushNotificationConfig),
    "ListTaskPushNotificationConfigs": (
        "list_task_push_notification_configs",
        a2a.ListTaskPushNotificationConfigsRequest,
    ),
    "DeleteTaskPushNotificationConfig": (
        "delete_task_push_notification_config",
        a2a.DeleteTaskPushNotificationConfigRequest,
    ),
}
_STATES: Final[dict[int, State]] = {
    a2a.TaskState.TASK_STATE_SUBMITTED: "working",
    a2a.TaskState.TASK_STATE_WORKING: "working",
    a2a.TaskState.TASK_STATE_INPUT_REQUIRED: "input_required",
    a2a.TaskState.TASK_STATE_AUTH_REQUIRED: "input_required",
    a2a.TaskState.TASK_STATE_COMPLETED: "completed",
    a2a.TaskState.TASK_STATE_FAILED: "failed",
    a2a.TaskState.TASK_STATE_REJECTED: "failed",
    a2a.TaskState.TASK_STATE_CANCELED: "canceled",
}
_NO_TASK: Final = "an agent that answers with a task, and not with a message"


def message_for(job: Job, key: str | None = None, **fields: str) -> dict[str, Any]:
    parts: list[dict[str, Any]] = [] if job.text is None else [{"text": job.text}]
    if job.arguments or not parts:
        parts.append({"data": job.arguments})
    id = key or str(uuid.uuid4())
    return {"messageId": id, "role": "ROLE_USER", "parts": parts, "metadata": {"skillId": job.name}, **fields}


class A2A(Driver):
    protocol = "A2A"
    not_found = -32001
    transport: ClassVar[str]
    version: ClassVar[str]

    @property
    def card(self) -> a2a.AgentCard:
        card: a2a.AgentCard = self.endpoint.card
        return card

    async def discover(self) -> None:
        """Looks for the card under the given URL, and then at the root of its host."""
        given = self.endpoint.given
        is_under_given = True
        try:
            card = await A2ACardResolver(self.http, given).get_agent_card()
        except AgentCardResolutionError as error:
            if error.status_code not in (404, 405):
                raise
            card = await A2ACardResolver(self.http, urljoin(given, "/")).get_agent_card()
            is_under_given = False
        expect(card.name and card.supported_interfaces, "an agent card, with a name and an interface")
        self.endpoint.card = card
        self.endpoint.tasks = frozenset(skill.id for skill in card.skills)
        listed = self._address_of(self.transport, self.version)
        if listed is None:
            raise NotOffered(f"The card of {given} lists no {self.transport} interface of A2A {self.version}.")
        await self._find(listed, is_under_given)

    async def _find(self, listed: str, is_under_given: bool) -> None:
        """Takes only the path from the card. A replica's card names the public host, which must not get the tokens."""
        given = self.endpoint.given
        path = "/" + urlsplit(listed).path.lstrip("/")
        candidates = [urljoin(given, path), *self.endpoint.candidates("/" + path.rpartition("/")[2])]
        is_given = not is_under_given and self._address_of("JSONRPC") in (listed, None)
        reply = await self._locate([given] if is_given else candidates, lambda it: it.attempt("read", "none"))
        expect(reply.code, "an error in reply to a read of no task")

    def _address_of(self, transport: str, version: str = "") -> str | None:
        offered = (it for it in self.card.supported_interfaces if it.protocol_binding == transport)
        return next((it.url for it in offered if it.protocol_version.startswith(version)), None)

    @asynccontextmanager
    async def client(self, *, streaming: bool = False) -> AsyncIterator[Client]:
        yield self._client(streaming, httpx_client=self.http)

    def _client(self, streaming: bool, **connection: Any) -> Client:
        card = a2a.AgentCard(capabilities=a2a.AgentCapabilities(streaming=streaming))
        card.supported_interfaces.add(
            url=self.endpoint.url, protocol_binding=self.transport, protocol_version=self.version
        )
        config = ClientConfig(streaming=streaming, supported_protocol_bindings=[self.transport], **connection)
        return self._factory(config).create(card)

    def _factory(self, config: ClientConfig) -> ClientFactory:
        return ClientFactory(config)

    async def ask(self, method: str, params: dict[str, Any], **headers: str) -> Any:
        """Calls a method of A2A 1.0 through the official client. Of a stream, it returns the first response."""
        name, request_type = _METHODS[method]
        context = ClientCallContext(service_parameters=headers)
        async with self.client(streaming=name == "subscribe") as client:
            outcome = getattr(client, name)(ParseDict(params, request_type()), context=context)
            if not isinstance(outcome, AsyncGenerator):
                return await outcome
            async with aclosing(outcome):
                return await anext(outcome)

    async def rpc(self, method: str, params: dict[str, Any], **headers: str) -> Reply:
        """Like `ask`, with the reply in JSON-RPC's form on every binding. An error has the server's body in `sent`."""
        with own_exchanges() as exchanges:
            try:
                response = await self.ask(method, params, **headers)
            except A2AError as error:
                last = exchanges[-1]
                code = self._code_of(error, last)
                if last.status is None or code is None:
                    raise
                return Reply(last.status, {"error": {"code": code, "sent": last.document}})
        result = MessageToDict(response) if response else {}
        if isinstance(response, a2a.ListTasksResponse):  # protobuf cannot tell an empty field from none
            result.setdefault("nextPageToken", "")
        return Reply(200, {"jsonrpc": "2.0", "result": result})

    def _code_of(self, error: Exception, exchange: Exchange) -> int | None:
        """None if the client gave up for a reason of its own."""
        sent = Reply(exchange.status or 0, exchange.document).code
        codes: dict[type[Exception], int] = dict(JSON_RPC_ERROR_CODE_MAP.items())
        return codes.get(type(error), -32602 if sent == 400 else sent)

    @may_start_a_task
    async def send(self, message: dict[str, Any], **configuration: Any) -> a2a.Task:
        response: a2a.StreamResponse = await self.ask(
            "SendMessage", {"message": message, "configuration": configuration}
        )
        if response.HasField("message"):
            raise Skipped(_NO_TASK)
        expect(response.task.id, "a task with an id")
        self._note(response.task.id)
        return response.task

    async def start(self, job: Job, key: str | None = None) -> str:
        return (await self.send(message_for(job, key), returnImmediately=True)).id

    async def get(self, id: str) -> Snapshot:
        return snapshot_of(await self.ask("GetTask", {"id": id}))

    async def answer(self, task: Snapshot, value: str | bool) -> None:
        decision = {"kind": "tool-approval-response", "defaultDecision": {"approved": value}}
        message = {
            "messageId": str(uuid.uuid5(uuid.NAMESPACE_URL, repr((task.id, task.questions, value)))),
            "taskId": task.id,
            "metadata": {"skillId": ASK},  # in case the server takes it for a new task
            "role": "ROLE_USER",
            "parts": [{"text": value} if isinstance(value, str) else {"data": decision}],
        }
        await self.send(message, returnImmediately=True)

    async def cancel(self, id: str) -> None:
        await self.ask("CancelTask", {"id": id})

    async def listed(self) -> list[str]:
        return [it.id for it in (await self.ask("ListTasks", {"pageSize": 100})).tasks]

    def follow(self, id: str) -> AsyncGenerator[Update]:
        return self._updates("subscribe", a2a.SubscribeToTaskRequest(id=id))

    def stream(self, job: Job) -> AsyncGenerator[Update]:
        return self._updates("send_message", ParseDict({"message": message_for(job)}, a2a.SendMessageRequest()))

    def posted(self, body: bytes) -> Update | None:
        """What a webhook's body says. In 0.3 it is the whole task."""
        try:
            if self.version == "0.3":
                task = conversions.to_core_task(a2a_0_3.Task.model_validate_json(body))
                return _update_of(a2a.StreamResponse(task=task))
            return _update_of(Parse(body, a2a.StreamResponse(), ignore_unknown_fields=True))
        except (ValueError, ParseError):
            raise Failed(
                f"a webhook whose body is as A2A {self.version} has it", body.decode(errors="replace")
            ) from None

    async def attempt(self, operation: Operation, id: str, **headers: str) -> Reply:
        if operation == "stream":
            self._needs_streaming()
        method = {"read": "GetTask", "cancel": "CancelTask", "stream": "SubscribeToTask"}[operation]
        return await self.rpc(method, {"id": id}, **headers)

    async def attempt_answer(self, id: str, harmless: Job, question: str = "q") -> Reply:
        return await self.attempt_send(message_for(harmless, taskId=id))

    async def attempt_start(self, job: Job, key: str) -> Reply:
        return await self.attempt_send(message_for(job, key))

    @may_start_a_task
    async def attempt_send(self, message: dict[str, Any], **configuration: Any) -> Reply:
        configuration.setdefault("returnImmediately", True)
        reply = await self.rpc("SendMessage", {"message": message, "configuration": configuration})
        match reply.document:
            case {"result": {"task": {"id": str(id)}}}:
                self._note(id)
        return reply

    def _needs_streaming(self) -> None:
        if not self.card.capabilities.streaming:
            raise Skipped("an agent whose card declares streaming")

    async def _updates(self, method: str, request: Message) -> AsyncGenerator[Update]:
        self._needs_streaming()
        is_first = True
        async with self.client(streaming=True) as client, aclosing(getattr(client, method)(request)) as stream:
            async for it in stream:
                if is_first and it.HasField("message"):
                    raise Skipped(_NO_TASK)
                expect(it.HasField("task") or not is_first, "a stream that begins with the task")
                is_first = False
                if it.HasField("task"):
                    self._note(it.task.id)
                if update := _update_of(it):
                    yield update


def _update_of(response: a2a.StreamResponse) -> Update | None:
    if response.HasField("task"):
        return Update(response.task.id, _state(response.task.status), _texts(response.task.artifacts))
    if response.HasField("status_update"):
        return Update(response.status_update.task_id, _state(response.status_update.status))
    if response.HasField("artifact_update"):
        chunk = response.artifact_update
        return Update(chunk.task_id, artifacts=_texts([chunk.artifact]), append=chunk.append)
    return None


def snapshot_of(task: a2a.Task) -> Snapshot:
    state = _state(task.status)
    said = "\n".join(part.text for part in task.status.message.parts if part.text)
    questions = {"q": said} if state == "input_required" else {}
    return Snapshot(task.id, state, "".join(_texts(task.artifacts).values()), questions, said)


def _state(status: a2a.TaskStatus) -> State:
    expect(status.state in _STATES, "a task in one of the protocol's states")
    return _STATES[status.state]


def _texts(artifacts: Iterable[a2a.Artifact]) -> dict[str, str]:
    return {it.artifact_id: text_of(map(MessageToDict, it.parts)) for it in artifacts}
