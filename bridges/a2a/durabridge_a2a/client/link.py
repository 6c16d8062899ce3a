"""Single requests to another agent, each on a connection of its own."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Final

import httpx
from a2a import types as a2a
from a2a.client import Client, ClientCallContext
from a2a.utils import errors

from durabridge import ActionFailed
from durabridge.contract import Message, Part
from durabridge.drivers import Refusal, Unreachable
from durabridge_a2a.client.connection import Endpoint
from durabridge_a2a.client.failures import explain
from durabridge_a2a.client.results import Mark, RemoteResult, of_message, of_task
from durabridge_a2a.records import write_message

CARD_SECONDS: Final = 300
PAGES_SEARCHED: Final = 20


class BadCard(ActionFailed):
    """There is no agent to be used at this URL."""


@dataclass(frozen=True, slots=True)
class Outgoing:
    """A message to send. It includes the agent's `url`, so that a replay notices if the agent has changed."""

    url: str
    id: str
    parts: tuple[Part, ...]
    skill: str | None = None
    conversation_id: str | None = None
    task_id: str | None = None
    timeout: float | None = None


class AgentLink:
    def __init__(self, endpoint: Endpoint, send_seconds: float) -> None:
        self.url = endpoint.url
        self._endpoint = endpoint
        self._send_seconds = send_seconds  # an agent that makes no task replies when it is done
        self._card: a2a.AgentCard | None = None
        self._card_expires = 0.0

    async def card(self) -> a2a.AgentCard:
        if self._card and time.monotonic() <= self._card_expires:
            return self._card
        try:
            async with self._endpoint.connect() as connection:
                return self._keep(connection.card)
        except Exception as error:
            # Unless an HTTP error caused this, the card was fetched and is unusable, so a retry will not help.
            was_read = not isinstance(error.__cause__, httpx.HTTPError)
            is_final = was_read or isinstance(explain(error, self._endpoint), Refusal)
            raise (BadCard if is_final else Unreachable)(f"No card from {self.url}: {error}") from error

    async def send(self, outgoing: Outgoing) -> RemoteResult:
        request = await write_request(outgoing)
        context = ClientCallContext(timeout=self._send_seconds)
        # The HTTP library's limit is on silence, and a server may keep its reply alive with whitespace.
        async with self._client() as client, asyncio.timeout(self._send_seconds):
            [reply] = [it async for it in client.send_message(request, context=context)]
            return of_task(reply.task) if reply.HasField("task") else of_message(reply.message)

    async def find(self, outgoing: Outgoing) -> RemoteResult | None:
        """The task whose history has this message. Not finding one proves nothing: it may still be on its way."""
        async with self._client() as client:
            async for task in _candidates(client, outgoing):
                if any(it.message_id == outgoing.id for it in task.history):
                    return of_task(await client.get_task(a2a.GetTaskRequest(id=task.id)))
        return None

    async def get(self, task_id: str, written: Mark | None = None) -> RemoteResult:
        async with self._client() as client:
            return of_task(await client.get_task(a2a.GetTaskRequest(id=task_id)), written)

    async def cancel(self, task_id: str) -> bool:
        """False for a task that has ended, is gone or cannot be stopped."""
        async with self._client() as client:
            with suppress(errors.TaskNotCancelableError, errors.TaskNotFoundError, errors.UnsupportedOperationError):
                return not of_task(await client.cancel_task(a2a.CancelTaskRequest(id=task_id))).has_ended
        return False

    @asynccontextmanager
    async def _client(self, *, streaming: bool = False) -> AsyncIterator[Client]:
        card = await self.card()
        try:
            async with self._endpoint.connect(card, streaming=streaming) as connection:
                yield connection.client
        except Exception as error:
            self._card = None  # the agent may have moved
            raise explain(error, self._endpoint) from error

    def _keep(self, card: a2a.AgentCard) -> a2a.AgentCard:
        self._card = card
        self._card_expires = time.monotonic() + CARD_SECONDS
        return card


async def write_request(outgoing: Outgoing) -> a2a.SendMessageRequest:
    said = Message(outgoing.id, "user", outgoing.parts)
    message = await write_message(said, outgoing.task_id or "", outgoing.conversation_id or "")
    if outgoing.skill:
        message.metadata["skillId"] = outgoing.skill
    if outgoing.timeout is not None:
        message.metadata["timeoutMs"] = max(1, round(outgoing.timeout * 1000))
    return a2a.SendMessageRequest(message=message)


async def _candidates(client: Client, outgoing: Outgoing) -> AsyncIterator[a2a.Task]:
    if outgoing.task_id:
        yield await client.get_task(a2a.GetTaskRequest(id=outgoing.task_id))
        return
    request = a2a.ListTasksRequest(context_id=outgoing.conversation_id, page_size=100, history_length=1000)
    for _ in range(PAGES_SEARCHED):
        page = await client.list_tasks(request)
        for task in page.tasks:
            yield task
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token
