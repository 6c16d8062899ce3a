"""A task as any client sees it, and what a client can do with one."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self, TypeAlias, TypeVar, cast
from urllib.parse import urlsplit

from durabridge_conformance.drivers.started import Started
from durabridge_conformance.jobs import Job
from durabridge_conformance.outcomes import CannotRun
from durabridge_conformance.traffic import Caller, Reply

State: TypeAlias = Literal["working", "input_required", "completed", "failed", "canceled"]
Operation: TypeAlias = Literal["read", "cancel", "stream"]
Method = TypeVar("Method", bound=Callable[..., Any])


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
        id = self.updates[0].task_id if self.updates else ""
        return Snapshot(id, self._state, "".join(self._artifacts.values()))

    def add(self, update: Update) -> None:
        self.updates.append(update)
        self._state = update.state or self._state
        for name, text in update.artifacts.items():
            before = self._artifacts.get(name, "") if update.append else ""
            self._artifacts[name] = before + text

    async def read(
        self, stream: AsyncGenerator[Update], until: Callable[[Snapshot], object] = lambda task: task.is_settled
    ) -> Snapshot:
        """Reads the stream until the condition holds, and then closes it."""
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
    sessions: dict[str, dict[str, str]] = field(default_factory=dict)  # each caller's MCP session headers

    def candidates(self, path: str) -> list[str]:
        """The URLs to try. The given one may be the endpoint itself, or a base to which `path` must be added."""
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
        """Streams the task's output so far, and then its new output."""
        raise NotImplementedError

    async def stream(self, job: Job) -> AsyncGenerator[Update]:
        id = await self.start(job)
        async with aclosing(self.follow(id)) as updates:
            async for update in updates:
                yield update

    def _note(self, id: str) -> str:
        self._started.stoppers.setdefault(id, self._stop)
        return id

    async def _stop(self, id: str) -> bool:
        reply = await self.attempt("cancel", id)
        return reply.code in (None, self.not_found) or (await self.get(id)).has_ended

    async def _locate(self, candidates: Iterable[str], knock: Callable[[Self], Awaitable[Reply]]) -> Reply:
        """Sends the request `knock` to each URL in turn. Keeps the first URL that serves it, and returns its reply."""
        for url in dict.fromkeys(candidates):
            driver = type(self)(replace(self.endpoint, url=url), self.http, self._started)
            reply = await knock(driver)
            if self._is_there(reply):
                self.endpoint.url = url
                return reply
        moved = f", and points to {reply.headers['location']}" if "location" in reply.headers else ""
        raise CannotRun(f"{self.endpoint.given} serves no {self.protocol}: it answers {reply.status}{moved}.")

    def _is_there(self, reply: Reply) -> bool:
        return "jsonrpc" in reply.document or not (300 <= reply.status < 400 or reply.status in (404, 405))


def may_start_a_task(method: Method) -> Method:
    """Makes a driver's method run through `Started.by`, so that no task is left running if its check is cancelled."""

    async def shielded(self: Driver, *arguments: Any, **options: Any) -> Any:
        return await self._started.by(method(self, *arguments, **options))

    return cast(Method, shielded)


def text_of(parts: Iterable[Mapping[str, Any]]) -> str:
    """For the parts of both A2A and the control bridge, which name these fields alike."""
    return "".join(map(_text_of_part, parts))


def _text_of_part(part: Mapping[str, Any]) -> str:
    if "data" in part:
        data = json.loads(json.dumps(part["data"]), parse_int=float)  # A2A has no integers
        return json.dumps(data, sort_keys=True)
    return str(part.get("text", part.get("filename", "")))
