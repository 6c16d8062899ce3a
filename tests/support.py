"""A clock that tests move, and a client of the gateway."""

import asyncio
import socket
import threading
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial

import uvicorn
from starlette.requests import Request
from starlette.responses import Response

from durabridge import Admission, Identity, State, Unavailable
from durabridge.contract import Answer, DataPart, Message, TextPart, TooMany
from durabridge.stores import NOBODY, Selection

ANN = Identity("acme", "ann")
BOB = Identity("acme", "bob")
OTHER_ANN = Identity("globex", "ann")
TOKENS = {"ann-token": ANN, "bob-token": BOB, "other-ann-token": OTHER_ANN}
PATIENCE = 30  # only a failing test ever waits this long


class FakeClock:
    """Stands still, but for a microsecond at each reading, which keeps timestamps in order."""

    def __init__(self):
        self.time = 1_800_000_000.0

    def __call__(self):
        self.time += 1e-6
        return self.time

    def advance(self, seconds):
        self.time += seconds


class Gate:
    """Lets a test hold a step open: `await gate.reached.wait()`, and later `gate.open()`."""

    def __init__(self):
        self.reached = asyncio.Event()
        self._opened = asyncio.Event()

    async def __call__(self):
        self.reached.set()
        await self._opened.wait()

    def open(self):
        self._opened.set()


class ThreadGate:
    """The same for a thread."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self):
        self.reached.set()
        assert self.opened.wait(PATIENCE)
        return "thread done"


def said(text, id="m1"):
    return Message(id, "user", (TextPart(text),))


def result_of(view):
    assert view.status.state == State.COMPLETED, view.status
    reply = view.content.reply
    return reply and (reply.data if isinstance(reply, DataPart) else reply.text)


async def eventually(check):
    """For the few things that give no signal of their own."""
    async with asyncio.timeout(PATIENCE):
        while not (value := await it if asyncio.iscoroutine(it := check()) else it):
            await asyncio.sleep(0.005)
    return value


class Caller:
    """One identity's use of a running app."""

    def __init__(self, running, identity=ANN):
        self.running = running
        self.gateway = running.gateway
        self.supervisor = running.supervisor
        self.store = running.store
        self.identity = identity

    async def start(self, name=None, /, **arguments):
        return (await self.gateway.start(self.identity, Admission(self.gateway.spec(name).name, arguments))).key

    async def get(self, key):
        return await self.gateway.get(self.identity, key)

    async def until(self, key, condition):
        view = await self.gateway.wait(self.identity, key, condition, PATIENCE)
        assert condition(view.status), (view.status, await self.supervisor.problem(key))
        return view

    async def reaches(self, key, state):
        return await self.until(key, lambda status: status.state == state)

    async def asked(self, key, *ids):
        return await self.until(key, lambda status: {question.id for question in status.questions} == set(ids))

    async def is_parked(self, key):
        """With no lease, nothing due, and no run here that is still on its way out."""
        row = await self.store.get(key)
        is_due = row.due_at is not None and row.due_at <= self.store.now()
        return not (row.lease or is_due or key in self.supervisor.runner.started)

    async def parked(self, key):
        await eventually(lambda: self.is_parked(key))

    async def result(self, key):
        return result_of(await self.reaches(key, State.COMPLETED))

    async def run(self, name=None, /, **arguments):
        return await self.result(await self.start(name, **arguments))

    async def answer(self, key, id, value):
        await self.gateway.answer(self.identity, key, {id: Answer(value)})

    async def answer_later(self, key, id, value=""):
        """Once the task has parked, so that it is replayed."""
        await self.until(key, lambda status: id in [question.id for question in status.questions])
        await self.parked(key)
        await self.answer(key, id, value)

    async def problem(self, key, state=State.BLOCKED):
        await self.reaches(key, state)
        return await self.supervisor.problem(key)

    async def cancel(self, key):
        return await self.gateway.cancel(self.identity, key)

    async def download(self, key, name):
        [[file]] = [it.parts for it in (await self.get(key)).content.artifacts if it.name == name]
        return await self.gateway.download(self.identity, key, file)

    async def events(self, key):
        return [event async for event in self.gateway.follow(self.identity, key, 0)]

    def open_streams(self):
        """How many this identity has, going by how many more it is allowed."""
        more = 0
        with ExitStack() as streams, suppress(TooMany):
            while True:
                streams.enter_context(self.gateway.open_stream(self.identity))
                more += 1
        return self.gateway.settings.max_streams - more

    async def streamed(self, key, text):
        async def has_it():
            return (await self.get(key)).content.reply == TextPart(text)

        await eventually(has_it)


def freeze_before_creating(store, gate, wanted):
    """Holds up the `create` of each task whose commit is `wanted`. The event is set when one has been tried."""
    create, tried = store.create, asyncio.Event()

    async def frozen(commit, origin, *quota):
        if not (origin.kind == "task" and wanted(commit)):
            return await create(commit, origin, *quota)
        await gate()
        try:
            return await create(commit, origin, *quota)
        finally:
            tried.set()

    store.create = frozen
    return tried


class Outage:
    """Makes a store's operations fail from now until `end()`."""

    def __init__(self, store, operations=("create", "commit", "renew", "queues")):
        self.failures = 0
        self._over = False
        for name in operations:
            setattr(store, name, partial(self._call, getattr(store, name)))

    def end(self):
        self._over = True

    def _call(self, operation, *args):
        if self._over:
            return operation(*args)
        self.failures += 1
        raise Unavailable


@asynccontextmanager
async def served(asgi, lifespan="on"):
    """Serves on a real loopback socket, and yields the URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # which its connections inherit
        config = uvicorn.Config(asgi, lifespan=lifespan, log_config=None, ws="none", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        await eventually(lambda: server.started or serving.done())
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await serving


class Receiver:
    """Takes webhooks."""

    def __init__(self):
        self.tries, self.status, self.gate = [], 200, None

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        self.tries.append((await request.json(), request.headers, status := self.status))
        if self.gate:
            await self.gate()
        await Response(status_code=status, headers={"Location": "/elsewhere"})(scope, receive, send)

    @property
    def got(self):
        return [body for body, _, status in self.tries if status == 200]

    @property
    def states(self):
        statuses = [body.get("statusUpdate", body).get("status") for body in self.got]
        return [it["state"].removeprefix("TASK_STATE_").lower() for it in statuses if it]

    def until(self, state):
        return eventually(lambda: state in self.states)


async def all_keys(store):
    """Of what the store holds for its users. Settings, and the audit log's entries about no task, are nobody's."""
    rows = [it async for batch in store.admin.scan(Selection()) for it in batch]
    others = (Selection("setting"), Selection("audit", None, *NOBODY))
    nobodys = [it for selection in others async for batch in store.admin.scan(selection) for it in batch]
    return sorted(it.key for it in rows if it not in nobodys)
