"""A task's client. It repeats each request until a server gives a definite reply, and notes what it is told."""

import asyncio
from contextlib import aclosing, suppress

from tests.chaos.history import TERMINAL
from tests.chaos.protocols import A2A, MCP, Control, Retryable, Surprise, WrongState
from tests.chaos.wire import BROKEN
from tests.chaos.workload import answer_for

REQUEST_SECONDS = 2  # less than the longest pause, so that a server wakes to requests that were since made elsewhere
CAUSES = {
    Retryable: "a retryable error",
    TimeoutError: "a timeout",
    ConnectionRefusedError: "finding no server",
    Exception: "a broken connection",
}


async def insist(log, request, *arguments, seconds=REQUEST_SECONDS):
    pause = 0.1
    while True:
        try:
            async with asyncio.timeout(seconds):
                return await request(*arguments)
        except BROKEN as error:
            log.note("retry", after=next(cause for kind, cause in CAUSES.items() if isinstance(error, kind)))
        await asyncio.sleep(pause)
        pause = min(2 * pause, 1)
        seconds = seconds and min(1.5 * seconds, 30)  # or an overloaded server would never be fast enough


class Client:
    def __init__(self, log, ports, outside_port):
        self._log, self._plan = log, log.plan
        self._protocols = {"a2a": A2A(ports), "mcp": MCP(ports), "control": Control(ports)}
        self._webhook_url = f"http://127.0.0.1:{outside_port}/hook/{log.plan.number}"
        self._answered = []

    async def see_through(self, patience):
        await self._within(patience, self._see_through())

    async def audit(self, patience):
        if self._log.key:
            await self._within(patience, self._audit())

    async def _within(self, patience, work):
        try:
            async with asyncio.timeout(patience):
                await work
        except* TimeoutError:
            self._log.note("gave up")
        except* (Surprise, WrongState) as errors:
            self._log.note("surprise", what=repr(errors.exceptions[0]))

    async def _see_through(self):
        await self._start()
        async with asyncio.TaskGroup() as meanwhile:
            if self._plan.repeats:
                meanwhile.create_task(self._start())
            if self._plan.cancel:
                meanwhile.create_task(self._cancel())
            pause = 0.3
            while not await self._follow():
                await asyncio.sleep(pause)
                pause = min(1.4 * pause, 2)

    async def _start(self):
        via = self._plan.start.split()[0]
        view = await insist(self._log, self._protocols[via].start, self._plan, self._webhook_url)
        self._log.note("acknowledged", key=view.key)
        if view.state:
            self._log.note("read", via=via, state=view.state, text=view.text)

    async def _follow(self):
        """One read or one stream. Says whether it has seen the end."""
        streams = {"a2a stream": self._stream_a2a, "control stream": self._stream_control}
        if self._plan.follow in streams:
            return await insist(self._log, streams[self._plan.follow], seconds=None)
        return await self._read(self._plan.follow)

    async def _read(self, via):
        view = await insist(self._log, self._protocols[via].read, self._log.key)
        self._log.note("read", via=via, state=view.state, text=view.text)
        await self._answer(view.questions)
        return view.state in TERMINAL

    async def _stream_a2a(self):
        async with aclosing(self._protocols["a2a"].stream(self._log.key)) as stream:
            try:
                view, events = await anext(stream, None), []
            except WrongState:  # an ended task has no stream
                return await self._read("a2a")
            if view is None:
                return False
            try:
                await self._answer(view.questions)
                return await self._drain(stream, events)
            finally:
                self._log.note("stream", via="a2a", start={"state": view.state, "text": view.text}, events=events)

    async def _stream_control(self):
        seen, events = [event for fact in self._log.of("stream") for event in fact["events"]], []
        if seen and seen[-1].get("state") in TERMINAL:  # the connection broke after its last event
            return True
        stream = self._protocols["control"].stream(self._log.key, seen[-1]["id"] if seen else 0)
        try:
            return await self._drain(stream, events)
        finally:
            await stream.aclose()
            if events:
                self._log.note("stream", via="control", start=None, events=events)

    async def _drain(self, stream, events):
        async for event, questions in stream:
            events.append(event)
            await self._answer(questions)
        return any(event.get("state") in TERMINAL for event in events)

    async def _answer(self, questions):
        """Never twice because a question still shows, so an answer that was acknowledged and lost strands its task."""
        for question in questions:
            if question not in self._answered:
                self._answered.append(question)
                # One who repeats sends the earlier answers again just when they could be taken for this one.
                for each in self._answered if self._plan.repeats else [question]:
                    answer = answer_for(self._plan.number, each)
                    if not isinstance(answer, str):
                        self._log.note("deciding", action=each.rpartition("/")[2], **answer)
                    await self._tell("answered", self._plan.answer, "answer", each, answer)

    async def _cancel(self):
        await asyncio.sleep(self._plan.cancel_after)
        await self._tell("canceled", self._plan.cancel, "cancel")

    async def _tell(self, kind, via, request, *arguments):
        taken = False
        with suppress(WrongState):  # the task ended first, or an earlier try got through
            await insist(self._log, getattr(self._protocols[via], request), self._log.key, *arguments)
            taken = True
        self._log.note(kind, via=via, taken=taken)

    async def _audit(self):
        control = self._protocols["control"]
        view = await insist(self._log, control.read, self._log.key)
        events = await insist(self._log, control.journal, self._log.key)
        self._log.note("audit", state=view.state, text=view.text, events=events)
        for key, child in {fact["key"]: fact for fact in self._log.of("child")}.items():
            state = await insist(self._log, control.exact_state, key)
            self._log.note("child audit", index=child["index"], depth=child["depth"], ending=state)
        if view.state not in TERMINAL:  # blocked, asleep or held by a worker?
            self._log.note("stuck", exactly=await insist(self._log, control.exact_state, self._log.key))


async def list_tasks(log, ports):
    tasks, cursor = await insist(log, Control(ports).page, None)
    while cursor:
        more, cursor = await insist(log, Control(ports).page, cursor)
        tasks += more
    return tasks
