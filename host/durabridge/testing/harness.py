"""Runs an app in a test, on a temporary store and a clock that moves only when the test moves it.

This is the real engine, with no background worker. Each call on the harness or on a task runs everything that is due,
one task at a time, and returns when nothing more can happen. `rehearsal.py` forces the replays, and `stubs.py` replaces
the functions of steps.
"""

import asyncio
import mimetypes
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Final, Self
from uuid import uuid4

from pydantic_core import to_jsonable_python

from durabridge.app import App
from durabridge.contract import Admission, FilePart, Identity, Message, NotFound, TaskKey, TextPart
from durabridge.engine.catalogue.definition import Definition, TaskFunction
from durabridge.engine.limits.limiter import TALLIES
from durabridge.engine.limits.line import rule_awaited
from durabridge.engine.runs.run import Run
from durabridge.engine.runs.waits import Kind
from durabridge.engine.task.queues import TaskQueue, queues_of_work
from durabridge.engine.workers.runner import Runner
from durabridge.stores import Queue, open_store
from durabridge.testing.rehearsal import Director, NotReplaySafe
from durabridge.testing.stubs import StubKey, Stubs
from durabridge.testing.task import TaskUnderTest

TESTER: Final = Identity("test", "tester")
TICK: Final = 1e-4
"""The clock moves this much for each new task, to keep tasks in order. It is also the allowance for rounding in timers.
"""
LOOK_SECONDS: Final = 0.02
CANNOT_ASK: Final = (
    "A step inside a step waits for more budget to be approved, which a test cannot do while the outer step runs. "
    "Give that one nested=True, or test with a budget that has no ask_for."
)


class Harness:
    """`async with Harness(app) as harness:`. With `replay`, a task starts over after every recorded call.

    With `schedules`, the app's schedules tick as the clock moves, and their tasks are added to `scheduled`.
    """

    def __init__(
        self,
        app: App,
        *,
        stubs: Mapping[StubKey, Any] | None = None,
        replay: bool = True,
        identity: Identity = TESTER,
        schedules: bool = False,
        now: datetime | None = None,
    ) -> None:
        self.now = now.timestamp() if now else time.time()
        self.scheduled: list[TaskUnderTest] = []
        self._has_schedules = schedules
        self.identity = identity
        self._app = app
        self._director = Director(Stubs(stubs or {}), replay)
        self._tasks: dict[TaskKey, TaskUnderTest] = {}

    async def __aenter__(self) -> Self:
        app = self._app
        # Steps in flight must be left to finish when a replay is forced.
        settings = app.settings.model_copy(update={"shutdown_seconds": 86_400, "max_warm_tasks": 0})
        async with AsyncExitStack() as stack:
            store = f"sqlite:///{Path(stack.enter_context(TemporaryDirectory())) / 'tasks.db'}"
            # The app itself and not a copy, since the code under test may call `app.send`.
            opening = app.running(worker=False, bridges=False, store=partial(open_store, store, lambda: self.now))
            self._running = running = await stack.enter_async_context(opening)
            director = self._director
            wrappers = [director.note_nest, director.stubs.stand_in]
            self._runner = Runner(running.store, app.registry, settings, running.state, wrappers, director)
            stack.push_async_callback(self._runner.close)
            if self._has_schedules:
                errands = running.supervisor.errands
                await stack.enter_async_context(app.timetable.ticking(running.store, errands, running.host, settings))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, error_type: object, *_: object) -> None:
        await self._stack.aclose()
        unused = self._director.stubs.unused
        if error_type is None and unused:
            raise AssertionError(f"No step was met for the stub {next(iter(unused))!r}. Is it spelled right?")

    async def start(self, task: str | TaskFunction, /, **arguments: Any) -> TaskUnderTest:
        """Admit a task as a client would, and run it until it waits or ends. A `Path` is uploaded as a file."""
        return await self._start(task, arguments)

    async def run(self, task: str | TaskFunction, /, **arguments: Any) -> Any:
        """The result of a task that needs nothing from outside."""
        return (await self.start(task, **arguments)).result

    async def say(self, task: str | TaskFunction, text: str, *, after: TaskUnderTest | None = None) -> TaskUnderTest:
        """A turn of a chat. The text is the task's first argument, and joins the conversation of `after`."""
        parameters = self._definition(task).spec.input_schema["properties"]
        message = Message(uuid4().hex, "user", (TextPart(text),))
        request = Admission("", {}, message, after.conversation_id if after else None)
        return await self._start(task, dict.fromkeys(list(parameters)[:1], text), request)

    async def retry(self, task: TaskUnderTest, **options: Any) -> TaskUnderTest:
        """As `durabridge tasks retry` does, with the options of `app.retry`. Returns the new task."""
        return await self._settled(await self._app.retry(task.key, by="test", **options))

    async def advance(self, seconds: float | timedelta) -> None:
        """Move the clock, stopping at each timer on the way."""
        until = self.now + (seconds.total_seconds() if isinstance(seconds, timedelta) else seconds)
        if not until >= self.now:
            raise ValueError(f"The clock moves forward only, not by {seconds!r}.")
        await self._do_all_due()
        while due := await self._next_due(by=until + TICK):
            self.now = max(self.now, due[1])
            await self._do_all_due()
        self.now = max(self.now, until)
        await self.settle()

    async def settle(self) -> None:
        """Run all that is due. Needed only after the test has reached a task by other means, such as `app.send`."""
        await self._do_all_due()
        for task in self._tasks.values():
            with suppress(NotFound):  # one that the test has erased stays as it was last seen
                await task.refresh(self._tasks)

    async def _do_all_due(self) -> None:
        while due := await self._next_due(by=self.now):
            queue, _ = due
            if not await self._do_first_of(queue):
                raise RuntimeError(f"The engine could not run what was due in {queue}. Its log says why.")
            if faults := self._director.faults:
                raise NotReplaySafe(f"{faults.pop(0)} Put I/O, the time and randomness in steps.")

    async def _start(
        self, task: str | TaskFunction, arguments: dict[str, Any], request: Admission | None = None
    ) -> TaskUnderTest:
        definition, gateway = self._definition(task), self._running.gateway
        for name, value in arguments.items():
            if isinstance(value, Path):
                media_type = mimetypes.guess_type(value)[0] or "application/octet-stream"
                file = FilePart.of(value.name, media_type, value.read_bytes())
                arguments[name] = await gateway.upload(self.identity, file)
        data = to_jsonable_python(arguments, by_alias=True)
        self.now += TICK
        request = replace(request or Admission("", {}), name=definition.spec.name, arguments=data)
        if definition.is_hidden:  # which no client can start
            key = await self._running.host.admit(self.identity, request)
        else:
            key = (await gateway.start(self.identity, request)).key
        return await self._settled(key)

    async def _settled(self, key: TaskKey) -> TaskUnderTest:
        await self._watch(key)
        await self.settle()
        return self._tasks[key]

    async def _watch(self, key: TaskKey) -> None:
        task = None if key in self._tasks else await self._running.supervisor.get(key)
        definition = task and self._app.registry.find(task.manifest.name, task.manifest.version)
        if task and definition:
            self._tasks[key] = TaskUnderTest(self._running, task, definition.result, self.settle)
            if task.tick and not task.lineage:
                self.scheduled.append(self._tasks[key])

    def _definition(self, task: str | TaskFunction) -> Definition:
        latest = self._app.registry.latest
        for name, definition in latest.items():
            if task in (name, definition.fn):
                return definition
        raise LookupError(f"{task!r} is not the latest version of a task of this app, which has: {', '.join(latest)}.")

    async def _next_due(self, by: float) -> tuple[TaskQueue | Queue, float] | None:
        """The queue with the earliest work that can be done here, and that work's time. None if it is after `by`."""
        for queue, at in queues_of_work(await self._running.store.queues()):
            if isinstance(queue, TaskQueue) or self._running.supervisor.errands.takes(queue):
                return (queue, at) if at <= by else None
        return None

    async def _do_first_of(self, queue: TaskQueue | Queue) -> bool:
        if not isinstance(queue, TaskQueue):
            return await self._running.supervisor.errands.handle_due(queue)
        [first] = await self._running.store.due(queue.stored, 1)
        await self._watch(first.key)
        running = self._runner.start(first.key)
        while not (await asyncio.wait([running], timeout=LOOK_SECONDS))[0]:
            if first.key in self._runner.runs:
                await self._help_on(self._runner.runs[first.key])
        return running.result() is not None

    async def _help_on(self, run: Run) -> None:
        """Frees a run that waits in place for a limit or a budget, as a step inside a step does.

        Such a run does not park, so the test never gets the chance to move the clock or to approve more budget.
        """
        if any(gate.waits_in_place and gate.shortage and gate.shortage.is_at_cap for gate in run.meter.line):
            run.block(CANNOT_ASK)
            raise RuntimeError(CANNOT_ASK)
        store = self._running.store
        due_at = (await store.queues()).get(TALLIES)
        row = await store.get(run.ledger.key)
        is_up_to_date = row is not None and row.version == run.ledger.header.version
        kinds = (Kind.INNER, Kind.ACTION) if any(nest.open_calls for nest in self._director.nests) else (Kind.INNER,)
        in_line = [it for it in run.waits if it.kind in kinds and rule_awaited(it.signal or "")]
        is_called = any(it.mail in run.ledger.mail for it in in_line)
        is_at_work = run.permits.held or self._runner.limiters.open
        if due_at is not None and in_line and is_up_to_date and not (is_called or is_at_work):
            self.now = max(self.now, due_at)
            await self._running.supervisor.errands.handle_due(TALLIES)
