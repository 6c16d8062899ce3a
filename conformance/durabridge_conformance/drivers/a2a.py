"""A2A 1.0 over JSON-RPC, through a2a-sdk's client."""

import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing
from typing import Any, Final, cast
from urllib.parse import urljoin, urlsplit

from a2a import types as a2a
from a2a.client import A2ACardResolver, AgentCardResolutionError, Client, ClientConfig, ClientFactory
from google.protobuf.json_format import MessageToDict, ParseDict

from durabridge_conformance.drivers.base import Driver, Operation, Snapshot, State, Update, text_of
from durabridge_conformance.jobs import ASK, Job
from durabridge_conformance.outcomes import CannotRun, Failed, Skipped, expect
from durabridge_conformance.traffic import Reply, request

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
    not_found = -32001

    @property
    def card(self) -> a2a.AgentCard:
        card: a2a.AgentCard = self.endpoint.card
        return card

    async def discover(self) -> None:
        """The URL is the agent's, or the one that its card is under."""
        given, is_under_given = self.endpoint.given, True
        try:
            card = await A2ACardResolver(self.http, given).get_agent_card()
        except AgentCardResolutionError as error:
            if error.status_code not in (404, 405):
                raise
            card, is_under_given = await A2ACardResolver(self.http, urljoin(given, "/")).get_agent_card(), False
        expect(card.name and card.supported_interfaces, "an agent card, with a name and an interface")
        self.endpoint.card, self.endpoint.tasks = card, frozenset(skill.id for skill in card.skills)
        if (listed := self.address_of("JSONRPC", "1.0")) is None:
            raise CannotRun(f"The card of {given} lists no JSON-RPC interface of A2A 1.0.")
        # Only the path is taken from the card: a replica lists its public host, and tokens stay with the given one.
        path = f"/{urlsplit(listed).path.lstrip('/')}"
        candidates = [urljoin(given, path), *self.endpoint.candidates("/" + path.rpartition("/")[2])]
        reply = await self._locate(candidates if is_under_given else [given], lambda it: it.attempt("read", "none"))
        expect("jsonrpc" in reply.document, "a JSON-RPC reply")

    def address_of(self, binding: str, version: str) -> str | None:
        offered = self.card.supported_interfaces
        return next(
            (it.url for it in offered if it.protocol_binding == binding and it.protocol_version.startswith(version)),
            None,
        )

    def client(self, binding: str = "JSONRPC", version: str = "1.0", *, streaming: bool = False) -> Client:
        card = a2a.AgentCard(capabilities=a2a.AgentCapabilities(streaming=streaming))
        card.supported_interfaces.add(url=self.endpoint.url, protocol_binding=binding, protocol_version=version)
        config = ClientConfig(streaming=streaming, httpx_client=self.http, supported_protocol_bindings=[binding])
        return ClientFactory(config).create(card)

    async def send(self, message: dict[str, Any], **configuration: Any) -> a2a.Task:
        return await self._started.by(self._send(message, configuration))

    async def _send(self, message: dict[str, Any], configuration: dict[str, Any]) -> a2a.Task:
        sent = ParseDict({"message": message, "configuration": configuration}, a2a.SendMessageRequest())
        [response] = [it async for it in self.client().send_message(sent)]
        if response.HasField("message"):
            raise Skipped(_NO_TASK)
        expect(response.task.id, "a task with an id")
        self._note(response.task.id)
        return response.task

    async def start(self, job: Job, key: str | None = None) -> str:
        return (await self.send(message_for(job, key), returnImmediately=True)).id

    async def get(self, id: str) -> Snapshot:
        return snapshot_of(await self.client().get_task(a2a.GetTaskRequest(id=id)))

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
        await self.client().cancel_task(a2a.CancelTaskRequest(id=id))

    async def listed(self) -> list[str]:
        return [it.id for it in (await self.client().list_tasks(a2a.ListTasksRequest(page_size=100))).tasks]

    def follow(self, id: str) -> AsyncGenerator[Update]:
        return self._updates(self._streaming().subscribe(a2a.SubscribeToTaskRequest(id=id)))

    def stream(self, job: Job) -> AsyncGenerator[Update]:
        sent = ParseDict({"message": message_for(job)}, a2a.SendMessageRequest())
        return self._updates(self._streaming().send_message(sent))

    async def attempt(self, operation: Operation, id: str, **headers: str) -> Reply:
        if operation == "stream":
            self._streaming()
        method = {"read": "GetTask", "cancel": "CancelTask", "stream": "SubscribeToTask"}[operation]
        return await self.rpc(method, {"id": id}, **headers)

    async def attempt_answer(self, id: str, harmless: Job, question: str = "q") -> Reply:
        return await self.attempt_send(message_for(harmless, taskId=id))

    async def attempt_start(self, job: Job, key: str) -> Reply:
        return await self.attempt_send(message_for(job, key))

    async def attempt_send(self, message: dict[str, Any]) -> Reply:
        return await self._started.by(self._attempt_send(message))

    async def _attempt_send(self, message: dict[str, Any]) -> Reply:
        reply = await self.rpc("SendMessage", {"message": message, "configuration": {"returnImmediately": True}})
        match reply.document:
            case {"result": {"task": {"id": str(id)}}}:
                self._note(id)
        return reply

    async def rpc(self, method: str, params: dict[str, Any], **headers: str) -> Reply:
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return await request(self.http, "POST", self.endpoint.url, json=body, headers={"A2A-Version": "1.0", **headers})

    def _streaming(self) -> Client:
        if not self.card.capabilities.streaming:
            raise Skipped("an agent whose card declares streaming")
        return self.client(streaming=True)

    async def _updates(self, responses: AsyncIterator[a2a.StreamResponse]) -> AsyncGenerator[Update]:
        is_first = True
        async with aclosing(cast(AsyncGenerator[a2a.StreamResponse], responses)) as stream:
            async for it in stream:
                if is_first and it.HasField("message"):
                    raise Skipped(_NO_TASK)
                expect(it.HasField("task") or not is_first, "a stream that begins with the task")
                is_first = False
                if it.HasField("task"):
                    yield Update(self._note(it.task.id), _state(it.task.status), _texts(it.task.artifacts))
                elif it.HasField("status_update"):
                    yield Update(it.status_update.task_id, _state(it.status_update.status))
                elif it.HasField("artifact_update"):
                    chunk = it.artifact_update
                    yield Update(chunk.task_id, artifacts=_texts([chunk.artifact]), append=chunk.append)


def snapshot_of(task: a2a.Task) -> Snapshot:
    state, said = _state(task.status), "\n".join(part.text for part in task.status.message.parts if part.text)
    questions = {"q": said} if state == "input_required" else {}
    return Snapshot(task.id, state, "".join(_texts(task.artifacts).values()), questions, said)


def _state(status: a2a.TaskStatus) -> State:
    if status.state not in _STATES:
        raise Failed("a task in one of the protocol's states")
    return _STATES[status.state]


def _texts(artifacts: Iterable[a2a.Artifact]) -> dict[str, str]:
    return {it.artifact_id: text_of(map(MessageToDict, it.parts)) for it in artifacts}
