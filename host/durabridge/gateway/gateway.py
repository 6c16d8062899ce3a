"""All that a bridge gets. Every operation passes `_permitted`, the one ownership check."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Final, Literal

from opentelemetry.trace import SpanKind

from durabridge import telemetry
from durabridge.contract import (
    Admission,
    Answer,
    ChecksReadiness,
    Delivery,
    DurableProtocolHost,
    Event,
    FilePart,
    Identity,
    InvalidInput,
    KeepsSubscriptions,
    Message,
    NotFound,
    Operation,
    Page,
    Query,
    State,
    Status,
    Subscription,
    Task,
    TaskKey,
    TaskSpec,
    TooMany,
    Unavailable,
    WrongState,
    content_of,
)
from durabridge.contract.content import in_pieces
from durabridge.gateway.answers import checked_answer
from durabridge.gateway.arguments import checked_arguments
from durabridge.gateway.asked import asked_of
from durabridge.gateway.files import Files, Uploaded
from durabridge.gateway.finding import Children, matching
from durabridge.gateway.following import Following
from durabridge.gateway.ids import check_ids, fingerprint_of
from durabridge.gateway.pacing import Pacer
from durabridge.gateway.secrecy import MASKED_PARTS, for_history
from durabridge.gateway.shielding import to_its_end
from durabridge.gateway.subscriptions import Subscriptions
from durabridge.gateway.usage import Usage
from durabridge.gateway.views import (
    Notification,
    TaskView,
    Waiting,
    project_event,
    project_spec,
    project_task,
    project_waiting,
    questions_for,
)
from durabridge.gateway.waking import wake
from durabridge.logs import logger
from durabridge.settings import Settings

PROBE_SECONDS: Final = 2


class Gateway:
    def __init__(self, host: DurableProtocolHost, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self._host = host
        self._supervisor = host.supervisor
        self.takes_subscriptions = isinstance(host.supervisor, KeepsSubscriptions)
        self.usage = Usage(host.supervisor)
        self.children = Children(host.supervisor)
        self.closed = asyncio.Event()
        self._streams: Counter[tuple[str, str]] = Counter()
        self._files = Files(host.supervisor, self.settings)
        self._content = partial(content_of, host.supervisor)
        self._subscriptions = Subscriptions(host.supervisor, self.settings)
        self._following = Following(host.supervisor, self._permitted, self.closed, self.settings.recheck_seconds)
        self._pacer = Pacer(self.settings)

    def close(self) -> None:
        """End open streams and waits soon, so that the server can stop. Their tasks go on."""
        self.closed.set()

    async def why_not_ready(self) -> str | None:
        if self.closed.is_set():
            return "The server is stopping."
        try:
            async with asyncio.timeout(PROBE_SECONDS):
                if isinstance(self._supervisor, ChecksReadiness):
                    await self._supervisor.check_ready()
                else:
                    await self._supervisor.get("0" * 34)
        except Exception:
            return "The task store is unavailable."
        return None

    def catalogue(self, identity: Identity | None = None) -> Sequence[TaskSpec]:
        """What this caller may see and start, or with no caller what anybody may.

        Tasks that need no scope come first, so that the default is the one that the public card promises.
        """
        return [project_spec(spec) for spec in self._visible(identity)]

    def scoped_tasks(self) -> Sequence[TaskSpec]:
        """The tasks that need scopes. This is for setting a server up, and not for showing to callers."""
        return [project_spec(spec) for spec in self._supervisor.catalogue() if spec.scopes]

    def spec(self, name: str | None, identity: Identity | None = None) -> TaskSpec:
        """The task of that name, or with no name the first. One that the caller may not see is unknown."""
        return project_spec(self._named(name, identity))

    def offered(self, name: str | None, identity: Identity | None = None) -> TaskSpec | None:
        """As `spec`, with None for an unknown task. It is for one request, and is no copy: do not change it."""
        return next((spec for spec in self._visible(identity) if name in (None, spec.name)), None)

    async def start(self, identity: Identity, request: Admission, *, content: bool = True) -> TaskView:
        request = await self._checked(identity, request)
        # A client that hangs up must not cut the host off halfway through admitting.
        task = await self._permitted(identity, await to_its_end(self._admit(identity, request)), "read")
        return project_task(task, await self._content(task) if content else None)

    async def admit(self, identity: Identity, request: Admission) -> TaskKey:
        """`start` for a task that cannot be read or woken yet, since it is in the caller's transaction."""
        return await self._ask_host(identity, await self._checked(identity, request))

    async def get(self, identity: Identity, key: TaskKey, *, content: bool | Literal["ended"] = True) -> TaskView:
        """With `content="ended"`, only a task that has ended comes with its content."""
        task = await self._find(identity, key, "read")
        wanted = task.status.state.is_terminal if content == "ended" else content
        return project_task(task, await self._content(task) if wanted else None)

    async def get_as_of(self, identity: Identity, key: TaskKey, event: Event) -> TaskView:
        """The task as it stood at one of its status events."""
        assert isinstance(event.body, Status)
        task = await self._find(identity, key, "read")
        task = replace(task, status=event.body, revision=event.id, updated_at=event.at)
        return project_task(task, await self._content(task))

    async def list(
        self, identity: Identity, query: Query, *, content: bool = False, search: str = ""
    ) -> Page[TaskView]:
        """A page may be short, or empty, and still have a next: the host's policy is applied after paging."""
        check_ids(self.settings, query.conversation_id)
        page = await matching(self._supervisor, identity, replace(query, inbox=False), search)
        views = []
        for task in page.items:
            if task.owner.is_same_actor(identity) and await self._allows(identity, task, "read"):
                with suppress(NotFound):  # it was removed just now
                    views.append(project_task(task, await self._content(task) if content else None))
        return Page(tuple(views), page.next, page.total)

    async def inbox(self, identity: Identity, query: Query) -> Page[Waiting]:
        """The questions that wait for this caller, as an owner or as an approver. `query.limit` counts tasks."""
        page = await self._supervisor.list(identity, replace(query, inbox=True))
        waiting = [
            project_waiting(task, question)
            for task in page.items
            if await self._allows(identity, task, "input")
            for question in questions_for(identity, task)
        ]
        return Page(tuple(waiting), page.next)

    async def questions(self, identity: Identity, key: TaskKey) -> Sequence[Waiting]:
        """One task's questions that wait for this caller, and the approvals that did."""
        task = await self._look_up(key)
        asked = await asked_of(identity, task, self._supervisor) if task else []
        await self._permitted(identity, task, "input", is_asked=bool(asked))
        return asked

    async def upload(self, identity: Identity, file: FilePart) -> str:
        return (await self.upload_pieces(identity, file.filename, file.media_type, in_pieces(file.data or b""))).id

    async def upload_pieces(
        self, identity: Identity, filename: str, media_type: str, pieces: AsyncIterable[bytes]
    ) -> Uploaded:
        """Store a file as it arrives. If `pieces` raises, so does this, and nothing of the file is kept."""
        return await self._files.upload(identity, filename, media_type, pieces)

    async def download(self, identity: Identity, key: TaskKey, file: FilePart) -> bytes:
        await self._find(identity, key, "read")
        return await self._files.whole(key, file.id)

    async def read_file(self, identity: Identity, key: TaskKey, file: FilePart) -> AsyncGenerator[bytes]:
        """The bytes of one of the task's files, a piece at a time. It never ends early without raising."""
        await self._find(identity, key, "read")
        async with aclosing(self._files.pieces(key, file.id)) as pieces:
            async for piece in pieces:
                yield piece

    async def subscriptions(self, identity: Identity, key: TaskKey, sink: str) -> Sequence[Subscription]:
        await self._find(identity, key, "read")
        return await self._subscriptions.of(key, sink)

    async def subscribe(self, identity: Identity, key: TaskKey, id: str, subscription: Subscription | None) -> None:
        """Set the subscription of that id, or with None remove it."""
        check_ids(self.settings, id)
        await self._find(identity, key, "read")
        await self._subscriptions.set(key, id, subscription)

    async def notification(self, delivery: Delivery) -> Notification:
        """A delivery is a read by the task's owner, and is checked and projected as one."""
        task = delivery.task
        if not await self._allows(task.owner, task, "read"):
            raise NotFound("The owner may no longer read the task")
        return Notification(delivery.subscription, task.owner, project_task(task), project_event(delivery.event))

    @contextmanager
    def open_stream(self, identity: Identity) -> Iterator[None]:
        """Hold this around any request that stays open, from before it stores anything."""
        owner = (identity.tenant_id, identity.actor_id)
        if self._streams[owner] >= self.settings.max_streams:
            raise TooMany(self.settings.over("max_streams", "The number of open streams"))
        self._streams[owner] += 1
        try:
            yield
        finally:
            self._streams[owner] -= 1
            if not self._streams[owner]:
                del self._streams[owner]

    async def events(self, identity: Identity, key: TaskKey, after: int | None) -> Sequence[Event]:
        """A bounded batch of the events after `after`, or from the first that is kept."""
        task = await self._find(identity, key, "read")
        return await self._following.batch(identity, key, task.first_event - 1 if after is None else after)

    async def follow(self, identity: Identity, key: TaskKey, after: int) -> AsyncGenerator[Event]:
        """The events after `after`, to the end of the task. The reader sets the pace, and holds nobody up."""
        task = await self._find(identity, key, "read")
        if task.status.state.is_terminal and after == task.revision:
            return
        async with aclosing(self._following.events(identity, key, after)) as events:
            async for event in events:
                yield event

    async def wait(
        self,
        identity: Identity,
        key: TaskKey,
        until: Callable[[Status], bool],
        seconds: float = float("inf"),
        *,
        seen: TaskView | None = None,
    ) -> TaskView:
        """The task once it has ended or `until` holds, or else as it is when time is up. `seen` saves a read."""
        task = await self._following.wait(identity, seen, until, seconds) if seen else None
        if task is None:
            task = await self._find(identity, key, "read")
            task = await self._following.wait(identity, project_task(task), until, seconds) or task
        return project_task(task, await self._content(task))

    async def answer(self, identity: Identity, key: TaskKey, answers: Mapping[str, Answer]) -> bool:
        """Answer questions by id. Ids that are not open to this caller are passed over: False if all were."""
        task = await self._look_up(key)
        task = await self._permitted(identity, task, "input", is_asked=bool(task and questions_for(identity, task)))
        return await self._store_answers(identity, task, answers, None)

    async def reply(
        self,
        identity: Identity,
        key: TaskKey,
        message: Message,
        read: Callable[[TaskView], Mapping[str, Answer]],
    ) -> None:
        """Answer with a message, which `read` turns into answers to the questions now open.

        The message names no question, so only its id keeps a repeat from answering the next one.
        """
        check_ids(self.settings, message.id)
        self._files.check(message.parts)
        lost_race = False
        while True:
            task = await self._find(identity, key, "input")
            view = project_task(task, await self._content(task))
            if earlier := next((it for it in view.content.messages if it.id == message.id), None):
                if earlier.parts not in (message.parts, MASKED_PARTS):
                    raise InvalidInput(f"The id {message.id!r} was already used for other content.")
                return
            if lost_race:
                raise WrongState("The question is no longer open.")
            if task.status.state != State.INPUT_REQUIRED:
                raise WrongState(f"The task is {task.status.state}, and is not waiting for input.")
            if await self._store_answers(identity, task, read(view), message):
                return
            lost_race = True

    async def cancel(self, identity: Identity, key: TaskKey) -> bool:
        """Store the cancel, which does not mean that the work has stopped. False if the wake failed."""
        task = await self._find(identity, key, "cancel")
        if task.status.state.is_terminal:
            raise WrongState(f"The task is already {task.status.state}.")
        await self._supervisor.cancel(key)
        return await self._wake(identity, task)

    async def cancel_and_wait(self, identity: Identity, key: TaskKey) -> TaskView:
        """Cancel, for a protocol that wants the final state in its reply: a short wait, then the task as it is."""
        await self.cancel(identity, key)
        return await self.wait(identity, key, lambda _: False, self.settings.cancel_wait_seconds)

    def _visible(self, identity: Identity | None) -> Sequence[TaskSpec]:
        held = set(identity.scopes if identity else ())
        visible = [spec for spec in self._supervisor.catalogue() if held.issuperset(spec.scopes)]
        return sorted(visible, key=lambda spec: bool(spec.scopes))

    def _named(self, name: str | None, identity: Identity | None) -> TaskSpec:
        if offered := self.offered(name, identity):
            return offered
        for spec in self.scoped_tasks():
            if identity and spec.name == name:  # the caller is not told why, so the operator must be
                logger.info(
                    "A caller asked for %s, which needs the scopes %s, and has %s.",
                    name,
                    list(spec.scopes),
                    list(identity.scopes),
                )
        names = ", ".join(spec.name for spec in self._visible(identity)) or "none"
        raise InvalidInput(f"There is no task named {str(name)[:128]!r}. This server has: {names}.")

    async def _checked(self, identity: Identity, request: Admission) -> Admission:
        message_id = request.message.id if request.message else None
        subscription_ids = [subscription.id for subscription in request.subscriptions]
        check_ids(self.settings, request.conversation_id, request.idempotency_key, message_id, *subscription_ids)
        if request.subscriptions:
            self._subscriptions.keeper()
        spec = self._named(request.name, identity)
        arguments = await checked_arguments(spec, request.arguments, self.settings.max_input_steps)
        self._files.check(request.message.parts if request.message else ())
        return replace(request, arguments=arguments, fingerprint=await fingerprint_of(request))

    async def _ask_host(self, identity: Identity, request: Admission) -> TaskKey:
        with telemetry.span(
            f"admit {request.name}", {telemetry.TASK_NAME: request.name}, kind=SpanKind.PRODUCER
        ) as span:
            key = await self._pacer.admit(partial(self._host.admit, identity, request))
            span.set_attribute(telemetry.TASK_ID, key)
        return key

    async def _admit(self, identity: Identity, request: Admission) -> Task | None:
        if task := await self._supervisor.get(await self._ask_host(identity, request)):
            await self._wake(identity, task)
        return task

    async def _store_answers(
        self, identity: Identity, task: Task, answers: Mapping[str, Answer], message: Message | None
    ) -> bool:
        max_steps = self.settings.max_input_steps
        fitted = {
            question.id: Answer(
                None if answer.declined else await checked_answer(question, answer.value, max_steps),
                answer.declined,
                identity.actor_id,
            )
            for question in questions_for(identity, task)
            if (answer := answers.get(question.id))
        }
        stored = bool(fitted) and await self._supervisor.answer(task.key, fitted, for_history(message, task))
        if stored:
            await self._wake(identity, task)
        return stored

    async def _find(self, identity: Identity, key: TaskKey, operation: Operation) -> Task:
        return await self._permitted(identity, await self._look_up(key), operation)

    async def _look_up(self, key: TaskKey) -> Task | None:
        return await self._supervisor.get(key) if key.isascii() and len(key) <= 128 else None

    async def _permitted(
        self, identity: Identity, task: Task | None, operation: Operation, *, is_asked: bool = False
    ) -> Task:
        """Beside its owner, someone whom the task has asked gets through, and only for their own questions."""
        if task and (is_asked or task.owner.is_same_actor(identity)) and await self._allows(identity, task, operation):
            return task
        raise NotFound

    async def _allows(self, identity: Identity, task: Task, operation: Operation) -> bool:
        try:
            return await self._host.authorize(identity, task, operation) is True
        except Unavailable:  # the host cannot tell just now, and "not found" would make the client give the task up
            raise
        except Exception:
            logger.exception("authorize(%r) raised for task %s, which denies it.", operation, task.key)
            return False

    async def _wake(self, identity: Identity, task: Task) -> bool:
        with suppress(Unavailable):  # the change is stored, and a wake is only a hint
            return await self._allows(identity, task, "wake") and await wake(self._host, task.key)
        return False
