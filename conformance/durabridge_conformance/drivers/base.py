"""A task as any client sees it, and what a client can do with one."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self, TypeAlias
from urllib.parse import urlsplit

from durabridge_conformance.drivers.started import Started
from durabridge_conformance.jobs import Job
from durabridge_conformance.outcomes import CannotRun
from durabridge_conformance.traffic import Caller, Reply

State: TypeAlias = Literal["working", "input_required", "completed", "failed", "canceled"]
Operation: TypeAlias = Literal["read", "cancel", "stream"]


@dataclass(frozen=True, slots=True)
class Snapshot:
    """`output` is the text of all artifacts. `questions` has prompts by id. `reason` is the status text."""

    id: str
    state: State
    output: str = ""
    questions: Mapping[str, str] = field(default_factory=dict)
    reason: str = field(default="", compare=False)

    @property
    def has_ended(self) -> bool:
        return self.state in ("completed", "failed", "canceled")

    @property
    def is_settled(self) -> bool:
        return self.state != "working"

    def asks(self, words: str) -> bool:
        return self.state == "input_required" and any(words in prompt for prompt in self.questions.values())


@dataclass(frozen=True, slots=True)
class Update:
    """One event of a stream. `number` is its cursor, where the protocol has one."""

    task_id: str
    state: State | None = None
    artifacts: Mapping[str, str] = field(default_factory=dict)
    append: bool = False
    number: int | None = None


class Assembly:
    """A task as a client puts it together from a stream."""

    def __init__(self) -> None:
        self.updates: list[Update] = []
        self._state: State = "working"
        self._artifacts: dict[str, str] = {}

    @property
    def task(self) -> Snapshot:
        return Snapshot(self.updates[0].task_id if self.updates else "", self._state, "".join(self._artifacts.values()))

    def add(self, update: Update) -> None:
        self.updates.append(update)
        self._state = update.state or self._state
        for name, text in update.artifacts.items():
            self._artifacts[name] = (self._artifacts.get(name, "") if update.append else "") + text

    async def read(
        self, stream: AsyncGenerator[Update], until: Callable[[Snapshot], object] = lambda task: task.is_settled
    ) -> Snapshot:
        """Hangs up once `until` holds."""
        async with aclosing(stream):
            async for update in stream:
                self.add(update)
                if until(self.task):
                    break
        return self.task


@dataclass(slots=True)
class Endpoint:
    """One URL of the deployment, as it was `given`, perhaps with a `grpc` address. `discover` fills in the rest."""

    given: str
    grpc: str = ""
    url: str = ""
    tasks: frozenset[str] = frozenset()
    card: Any = None
    sessions: dict[str, dict[str, str]] = field(default_factory=dict)  # the headers of each caller's

    def candidates(self, path: str) -> list[str]:
        """The URL is the endpoint's own, or the base below which it has the usual `path`."""
        base = self.given.rstrip("/")
        return [self.given, base, base + path] if urlsplit(base).path else [base + path, base]


class Driver(ABC):
    """One caller at one endpoint. Each task that it starts is added to `started`, to be canceled in the end.

    The ordinary methods use the official client, and any error fails the check. Those that return a `Reply`
    are raw, for checks that expect an error or look at the wire.
    """

    protocol: ClassVar[str]
    not_found: ClassVar[int]

    def __init__(self, endpoint: Endpoint, http: Caller, started: Started) -> None:
        self.endpoint = endpoint
        self.http = http
        self.starter: Driver | None = None  # for a protocol that cannot start tasks
        self._started = started

    @abstractmethod
    async def discover(self) -> None:
        """Raises `NotOffered` if the server does not have this binding."""

    @abstractmethod
    async def start(self, job: Job, key: str | None = None) -> str:
        """Returns the task's id without waiting. `key` is the idempotency key."""

    @abstractmethod
    async def get(self, id: str) -> Snapshot: ...

    @abstractmethod
    async def answer(self, task: Snapshot, value: str | bool) -> None:
        """Answer the first question with text, or decide it if it is an approval. Calling it again is a retry."""

    @abstractmethod
    async def cancel(self, id: str) -> None: ...

    @abstractmethod
    async def attempt(self, operation: Operation, id: str, **headers: str) -> Reply: ...

    @abstractmethod
    async def attempt_answer(self, id: str, harmless: Job, question: str = "q") -> Reply:
        """Over A2A the message is the `harmless` job's, in case the server takes it for a new task."""

    async def attempt_start(self, job: Job, key: str) -> Reply:
        raise NotImplementedError

    async def listed(self) -> list[str]:
        """The ids on the first page of the caller's tasks."""
        raise NotImplementedError

    def follow(self, id: str) -> AsyncGenerator[Update]:
        """All that the task has put out, and then all that it puts out."""
        raise NotImplementedError

    async def stream(self, job: Job) -> AsyncGenerator[Update]:
        async with aclosing(self.follow(await self.start(job))) as updates:
            async for update in updates:
                yield update

    def _note(self, id: str) -> str:
        self._started.stoppers.setdefault(id, self._stop)
        return id

    async def _stop(self, id: str) -> bool:
        return (await self.attempt("cancel", id)).code in (None, self.not_found) or (await self.get(id)).has_ended

    async def _locate(self, candidates: Iterable[str], knock: Callable[[Self], Awaitable[Reply]]) -> Reply:
        """Settle on the first URL at which there is something, and return its reply to `knock`."""
        for url in dict.fromkeys(candidates):
            reply = await knock(type(self)(replace(self.endpoint, url=url), self.http, self._started))
            if self._is_there(reply):
                self.endpoint.url = url
                return reply
        moved = f", and points to {reply.headers['location']}" if "location" in reply.headers else ""
        raise CannotRun(f"{self.endpoint.given} serves no {self.protocol}: it answers {reply.status}{moved}.")

    def _is_there(self, reply: Reply) -> bool:
        return "jsonrpc" in reply.document or not (300 <= reply.status < 400 or reply.status in (404, 405))


def text_of(parts: Iterable[Mapping[str, Any]]) -> str:
    """A2A and the control bridge name these fields alike. A2A has no integers, so all numbers become floats."""
    return "".join(
        part["text"]
        if "text" in part
        else json.dumps(json.loads(json.dumps(part["data"]), parse_int=float), sort_keys=True)
        if "data" in part
        else part.get("filename", "")
        for part in parts
    )
