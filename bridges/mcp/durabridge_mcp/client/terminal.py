"""The MCP client of `durabridge call`, for any server over Streamable HTTP."""

import asyncio
import math
import time
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any, Final

import httpx2
import mcp
import mcp_types as types
from mcp.client import ClientRequestContext

from durabridge.clients import (
    CallError,
    Client,
    Objection,
    Offer,
    Opened,
    Order,
    Unauthorized,
    Update,
    Updates,
)
from durabridge.contract import (
    REPLY,
    Answer,
    Artifact,
    Chunk,
    Question,
    State,
    Status,
)
from durabridge_mcp import additions, wire
from durabridge_mcp.client import reading
from durabridge_mcp.client.connection import REQUEST_SECONDS, Connection

LINGER_SECONDS: Final = 5
"""How long a server may go on listing a question that it has the answer to. After that it is asking again."""


@asynccontextmanager
async def connect(url: str, headers: Mapping[str, str]) -> AsyncIterator[Client]:
    """At the URL, or else at `mcp` below it."""
    given = httpx2.URL(url)
    below = given.copy_with(path=given.path.rstrip("/") + "/mcp")
    urls = [given] if given.path.rstrip("/").endswith("/mcp") else [given, below]
    errors: list[CallError] = []
    for candidate in urls:
        server, stack = _Server(str(candidate)), AsyncExitStack()
        try:
            try:
                await server.attach(stack, headers)
            except CallError as error:
                errors.append(error)
                continue
            yield server
            return
        finally:  # not `async with`: the SDK's task groups would wrap the caller's exceptions
            await stack.aclose()
    raise next((it for it in reversed(errors) if isinstance(it, Unauthorized)), errors[-1])


class _Server(Connection):
    offer: Offer

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._news = asyncio.Queue[Update | None]()  # of the call in flight; None once it has returned
        self._call: asyncio.Task[Any] | None = None
        self._request_state: str | None = None
        self._forms: dict[str, asyncio.Future[types.ElicitResult]] = {}
        self._answered_at: dict[str, float] = {}

    async def attach(self, stack: AsyncExitStack, headers: Mapping[str, str]) -> None:
        await self.open(stack, headers, elicitation_callback=self._elicit)
        tools = await self.list_tools()
        stack.callback(lambda: self._call and self._call.cancel())
        self._has_quick_tools = any(tool.name == additions.WAIT_TOOL for tool in tools)
        self._added = {tool.name: reading.added_arguments(tool) for tool in tools}
        self.offer = reading.read_offer(self.client, tools)

    def start(self, order: Order) -> Updates:
        assert order.task
        extras: dict[str, Any] = {}
        for option, name, value in (
            ("--file", additions.FILES_ARGUMENT, [reading.write_file(it) for it in order.files]),
            ("--conversation", additions.CONVERSATION_ARGUMENT, order.conversation_id),
        ):
            if value and name not in self._added[order.task.name]:
                raise CallError(f"Over MCP, {order.task.name} takes no {option}. Use the server's A2A URL.")
            extras |= {name: value} if value else {}
        self._order = replace(order, arguments={**order.arguments, **extras})
        return self._call_tool(None)

    async def answer(
        self, task_id: str, questions: Sequence[Question], answers: Mapping[str, Answer], key: str
    ) -> Updates:
        responses = {it.id: reading.write_answer(it, answers[it.id]) for it in questions}
        if task_id:
            dumped = {id: it.model_dump(mode="json", by_alias=True, exclude_none=True) for id, it in responses.items()}
            async with self.in_time():
                await self.tasks.update(task_id, dumped)
            # A page to visit stays listed until the user is done there.
            self._answered_at |= {it.id: time.monotonic() if it.schema else math.inf for it in questions}
            return
        if form := self._forms.pop(questions[0].id, None):
            if not form.done():  # the server may have stopped waiting
                form.set_result(responses[questions[0].id])
            rest = self._hear_call(under_way=True)
        else:
            rest = self._call_tool(dict(responses))
        async with aclosing(rest):
            async for update in rest:
                yield update

    async def follow(self, task_id: str) -> Updates:
        if not self.has_extension:
            raise CallError("This MCP server does not have the Tasks extension, so it has no task to attach to.")
        pause = 0.02
        while True:
            with self.call_errors():
                async with asyncio.timeout(REQUEST_SECONDS):
                    task = await self.tasks.get(task_id)
                updates = [Opened(task_id), *await self._read_task(task)]
            for update in updates:
                yield update
            await asyncio.sleep(pause)
            pause = min(pause * 2, max(task.poll_interval_ms or 1000, 20) / 1000)

    async def cancel(self, task_id: str) -> None:
        async with self.in_time():
            await self.tasks.cancel(task_id)

    def _call_tool(self, responses: types.InputResponses | None) -> Updates:
        """The call runs apart, because its progress and an older server's questions come while it is in flight."""
        order = self._order
        assert order.task
        arguments = {**order.arguments, **({order.text_parameter: order.text} if order.text_parameter else {})}
        meta: Any = {wire.IDEMPOTENCY_META: order.key}
        self._call = asyncio.create_task(
            self.client.session.call_tool(
                order.task.name,
                arguments,
                progress_callback=self._progress,
                input_responses=responses,
                request_state=self._request_state,
                meta=meta,
                allow_input_required=True,
                allow_claimed=True,
            )
        )
        self._call.add_done_callback(lambda _: self._news.put_nowait(None))
        return self._hear_call()

    async def _hear_call(self, *, under_way: bool = False) -> Updates:
        """An error in a call that is `under_way` refuses no answer: asking again would start the tool afresh."""
        while news := await self._news.get():
            yield news
        assert self._call
        result = None
        try:
            with self.call_errors():
                result = self._call.result()
                updates = await self._read_outcome(result)
        except Objection as objection:
            error = self._call.exception()
            is_refusal = not isinstance(error, mcp.MCPError) or error.code != types.INTERNAL_ERROR
            if is_refusal and not under_way:
                raise
            updates = [Status(State.FAILED, str(objection))]
        for update in updates:
            yield update
        if isinstance(result, types.InputRequiredResult) and not result.input_requests:  # "call again with this state"
            await asyncio.sleep(0.25)
            async with aclosing(self._call_tool(None)) as rest:
                async for update in rest:
                    yield update

    async def _read_outcome(self, result: Any) -> list[Update]:
        durable = self._order.task is not None and self._order.task.name in self.offer.repeatable
        match result:
            case wire.CreatedTask():
                return [Opened(result.task_id, reading.conversation_in(result))]
            case types.InputRequiredResult(request_state=str(state)) if durable:  # a quick task that has a question
                return [Opened(additions.task_id_in(state))]
            case types.InputRequiredResult():
                self._request_state = result.request_state
                requests = (result.input_requests or {}).items()
                return [reading.asking({id: it.model_dump(by_alias=True, exclude_none=True) for id, it in requests})]
            case types.CallToolResult(structured_content={additions.STAND_IN_KEY: {"taskId": str(task_id)}}) if durable:
                return [Opened(task_id)]  # a quick task that turned out slow
            case types.CallToolResult(is_error=True) if durable and not self._has_quick_tools:
                raise Objection(reading.said(result))  # no task was made
        return await self._read_result(result)

    async def _read_task(self, task: wire.DetailedTask) -> list[Update]:
        match task.status:
            case "completed":
                return await self._read_result(types.CallToolResult.model_validate(task.result))
            case "failed":
                return [Status(State.FAILED, str((task.error or {}).get("message") or task.status_message or ""))]
            case "cancelled":
                return [Status(State.CANCELED, task.status_message or "")]
        recent = {id for id, at in self._answered_at.items() if time.monotonic() - at < LINGER_SECONDS}
        requests = {id: it for id, it in (task.input_requests or {}).items() if id not in recent}
        return [reading.asking(requests) if requests else Status(State.RUNNING, task.status_message or "")]

    async def _read_result(self, result: types.CallToolResult) -> list[Update]:
        opened, result = Opened("", reading.conversation_in(result)), reading.without_advice(result)
        if result.is_error:
            return [opened, Status(State.FAILED, reading.said(result))]
        parts = await self.parts_of(result)
        chunks = [Chunk(Artifact(f"part-{index}" if index else REPLY, (it,))) for index, it in enumerate(parts)]
        return [opened, *chunks, Status(State.COMPLETED)]

    async def _elicit(self, context: ClientRequestContext, params: types.ElicitRequestParams) -> types.ElicitResult:
        id = uuid.uuid4().hex
        self._forms[id] = form = asyncio.Future[types.ElicitResult]()
        question = reading.read_form(id, params.model_dump(by_alias=True, exclude_none=True))
        self._news.put_nowait(Status(State.INPUT_REQUIRED, questions=(question,)))
        return await form

    async def _progress(self, progress: float, total: float | None, message: str | None) -> None:
        self._news.put_nowait(Status(State.RUNNING, reading.progress_text(progress, total, message)))
