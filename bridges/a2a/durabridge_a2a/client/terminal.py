"""An agent as `durabridge call` sees it: its card as an offer, and the usual driver on a link that streams."""

from collections.abc import Mapping
from typing import Any

import httpx
from a2a import types as a2a

from durabridge.contract import DataPart, FilePart, Part, TaskSpec, TextPart
from durabridge.drivers import Driver, Refusal
from durabridge.drivers.terminal import CallRequest, Listener, Offer, RemoteServer
from durabridge_a2a import extensions
from durabridge_a2a.client.connection import Endpoint
from durabridge_a2a.client.driver import AgentDriver
from durabridge_a2a.client.failures import explain
from durabridge_a2a.client.streams import StreamingLink


async def connect(url: str, headers: Mapping[str, str]) -> RemoteServer:
    endpoint = Endpoint(url, headers)
    try:
        async with endpoint.connect() as connection:
            return _Agent(endpoint, connection.card)
    except Exception as error:
        raise explain(error, endpoint) from error


class _Agent:
    def __init__(self, endpoint: Endpoint, card: a2a.AgentCard) -> None:
        self.offer = _read_card(card)
        self._endpoint = endpoint
        self._card = card

    def driver(self, task: TaskSpec | None, listener: Listener) -> Driver:
        link = StreamingLink(self._endpoint, self._card, listener)
        return AgentDriver(link, Driver.retry, poll_seconds=1, idempotent=None)

    def arguments(self, request: CallRequest) -> Mapping[str, Any]:
        task, parameter = request.task, request.text_parameter
        data = dict(request.arguments)
        if task and parameter and parameter not in task.input_schema.get("required", ()):
            data[parameter] = request.text  # the agent itself gives text only to what is required
        parts: list[Part] = [] if request.text is None else [TextPart(request.text)]
        if data or not (parts or request.files):
            parts.append(DataPart(data))
        skill = task.name if task else None
        return {"parts": (*parts, *request.files), "skill": skill, "conversation_id": request.conversation_id}

    async def download(self, file: FilePart) -> bytes:
        try:
            if not self._endpoint.shares_origin(file.url):
                raise Refusal("It is on another server, so it is not fetched.")
            async with self._endpoint.connect(self._card) as connection:
                response = await connection.http.get(file.url)
            return response.raise_for_status().content
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise explain(error, self._endpoint) from error


def _read_card(card: a2a.AgentCard) -> Offer:
    """A skill can be chosen only if the card has our schemas, since other servers may ignore the choice."""
    schemas = extensions.schemas_in(card)
    tasks = []
    for skill in card.skills:
        own = schemas.get(skill.id, {})
        tasks.append(TaskSpec(skill.id, skill.description, own.get("input", {}), own.get("output", {})))
    repeatable = frozenset(it.name for it in tasks if extensions.is_idempotent(card))
    return Offer(
        card.name, card.description, tuple(tasks), bool(schemas), repeatable, frozenset({"file", "conversation"})
    )
