"""A deployment in one thread: real engines on a real store, with time, order and faults in the test's hands.

Each process has an event loop of its own on the fake clock, which runs only when the simulation turns it. Its
calls to the store queue up, and the simulation carries them out one at a time, in an order that the seed decides.
So a process can be paused or killed on either side of any commit, and a minute passes in milliseconds.
"""

import asyncio
import inspect
import math
import selectors
import sys
from collections import deque
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

from durabridge import Host, Settings, Unavailable
from durabridge.engine.schedules.timetable import Timetable
from durabridge.engine.supervisor import StoreSupervisor
from durabridge.gateway import Gateway
from durabridge.stores import ANYTHING_DUE, Overtaken, Store, open_store
from durabridge.stores.watchers import Watchers
from tests.faults.history import History
from tests.faults.points import Fault
from tests.support import FakeClock

LEASE = 4
SETTINGS = Settings(lease_seconds=LEASE, poll_seconds=1, shutdown_seconds=0.3, delivery_seconds=1, max_crashes=100)
PROCESSES = 3
STRANDED_AFTER = 600


class Loop(asyncio.SelectorEventLoop):
    """Stops where another loop would sleep."""

    def __init__(self, clock):
        selector = selectors.SelectSelector()
        selector.select = self._select
        super().__init__(selector)
        self.time = self._clock = clock
        self.next_timer = math.inf

    def turn(self):
        """Run until there is nothing to do, and say whether there was anything."""
        self._was_busy = False
        self.run_forever()
        return self._was_busy

    def abandon(self):
        while tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self.turn()
        self.run_until_complete(self.shutdown_asyncgens())
        self.close()

    def _select(self, timeout):
        if timeout == 0:
            self._was_busy = True
        else:
            self.next_timer = self._clock.time + (timeout or math.inf)
            self.stop()
        return []


class RemoteStore:
    """One process's way to the store."""

    def __init__(self, clock):
        self.now = clock
        self.hints = self
        self.calls = deque()
        self.watchers = Watchers()
        self.watch = self.watchers.watch
        self.woken = asyncio.Queue()

    def __getattr__(self, operation):
        async def call(*arguments, **options):
            if options:
                bound = inspect.signature(getattr(Store, operation)).bind(self, *arguments, **options)
                bound.apply_defaults()
                arguments = bound.args[1:]
            self.calls.append((operation, arguments, reply := asyncio.get_running_loop().create_future()))
            return await reply

        return call

    async def wakes(self, limit):
        return [await self.woken.get()]


class Renewals:
    """Stands in for the thread that renews leases, so that it pauses and dies with its process."""

    def __init__(self, store, settings, outages, held, clock):
        async def keep():
            while True:
                await asyncio.sleep(LEASE / 4)
                try:
                    if leases := held():
                        await store.renew(leases, LEASE)
                except Unavailable as error:
                    outages.note(error)

        self._task = asyncio.create_task(keep())

    async def close(self):
        self._task.cancel()


class Process:
    """A server with a worker. It is its tasks' `ctx.state`."""

    def __init__(self, name, clock, registry, sinks, schedules):
        self.name = name
        self.loop = Loop(clock)
        self.store = RemoteStore(clock)
        self.is_dead = False
        self.paused_until = 0
        self.stopping = asyncio.Event()
        self.main = self.loop.create_task(self._serve(registry, sinks, schedules))
        self.loop.turn()

    def kill(self):
        self.is_dead = True
        self.loop.abandon()

    async def _serve(self, registry, sinks, schedules):
        self.supervisor = StoreSupervisor(self.store, registry, SETTINGS, self)
        host, timetable = Host(self.supervisor), Timetable()
        self.gateway = Gateway(host, SETTINGS)
        for schedule in schedules:
            timetable.add(schedule)
        ticking = timetable.ticking(self.store, self.supervisor.errands, host, SETTINGS)
        async with ticking, self.supervisor.running(worker=True, sinks=sinks):
            await self.stopping.wait()


class Simulation:
    """`faults` says what befalls each commit in turn, with None for nothing."""

    def __init__(self, url, seed, faults):
        self.clock = FakeClock()
        self.random = Random(seed)
        self.history = History(self.clock)
        self.processes = []
        self._url = url
        self._faults = deque(faults)
        self._down_until = 0
        self._late = []
        self._started = 0

    @contextmanager
    def running(self, registry, sinks, schedules):
        self._make_process = partial(Process, clock=self.clock, registry=registry, sinks=sinks, schedules=schedules)
        with ExitStack() as stack:
            stack.enter_context(patch("durabridge.engine.workers.runner.LeaseKeeper", Renewals))
            for name, module in list(sys.modules.items()):
                if name.startswith(("durabridge.engine.", "durabridge.gateway.")) and hasattr(module, "time"):
                    stack.enter_context(patch.object(module, "time", SimpleNamespace(monotonic=self.clock)))
            real_loop = asyncio.new_event_loop()
            stack.callback(real_loop.close)
            self.really = real_loop.run_until_complete
            opening = open_store(self._url, self.clock)
            self.store = self.really(opening.__aenter__())
            stack.callback(lambda: self.really(opening.__aexit__(None, None, None)))
            self._clients = Loop(self.clock)
            stack.callback(self._clients.abandon)
            stack.callback(lambda: [process.kill() for process in self.processes])
            for _ in range(PROCESSES):
                self._start_process()
            yield

    def run(self, clients):
        main = self._clients.create_task(clients)
        give_up_at = self.clock.time + STRANDED_AFTER
        while not main.done():
            self._step()
            self.history.raise_if_broken()
            assert self.clock.time < give_up_at, "Nothing is stranded"
        return main.result()

    async def request(self, send):
        """For clients: `send(process)` on any process, and again on any other until one answers."""
        while True:
            process, reply = self.random.choice(self.processes), self._clients.create_future()
            process.loop.create_task(send(process)).add_done_callback(partial(_pass_on, reply))
            with suppress(Unavailable, TimeoutError):
                return await asyncio.wait_for(reply, 3)  # after which the request may still be carried out
            await asyncio.sleep(0.3)

    def _step(self):
        awake = [it for it in self.processes if it.paused_until <= self.clock.time]
        loops = [self._clients, *(it.loop for it in awake)]
        while sum(loop.turn() for loop in loops):
            pass
        if stopped := next((it for it in awake if it.main.done()), None):
            stopped.main.result()
            self._replace(stopped)
        elif self._late and self._late[0][0] <= self.clock.time:
            self._carry_out(*self._late.pop(0)[1:])
        elif calling := [it for it in awake if it.store.calls]:
            self._serve(self.random.choice(calling))
            self.clock.advance(self.random.choice([0.001] * 9 + [0.05]))  # so that timers fall between calls
        else:
            resumptions = (it.paused_until for it in self.processes if it not in awake)
            times = [*(loop.next_timer for loop in loops), *resumptions, *(at for at, *_ in self._late[:1])]
            self.clock.time = max(self.clock.time, min(times))

    def _serve(self, process):
        operation, arguments, reply = call = process.store.calls.popleft()
        if self.clock.time < self._down_until:
            return _settle(reply, Unavailable())
        fault = self._faults.popleft() if self._faults and operation in ("create", "commit") else None
        if fault:
            self.history.note_fault(process, fault)
        past_the_lease = self.clock.time + self.random.uniform(1.1, 3) * LEASE
        outcome = Unavailable()
        if fault not in (Fault.FAILS_BEFORE, Fault.LANDS_LATE, Fault.DIES_BEFORE, Fault.PAUSES_BEFORE):
            outcome = self._carry_out(process, operation, arguments)
        match fault:
            case Fault.REPLY_LOST:
                outcome = Unavailable()
            case Fault.LANDS_LATE:
                self._late.append((self.clock.time + self.random.choice([0.001, 0.01, 1]), process, *call[:2]))
            case Fault.DIES_BEFORE | Fault.DIES_AFTER:
                return self._replace(process)
            case Fault.PAUSES_BEFORE:
                process.paused_until = past_the_lease
                return process.store.calls.appendleft(call)
            case Fault.PAUSES_AFTER:
                process.paused_until = past_the_lease
            case Fault.OUTAGE:
                self._down_until, outcome = past_the_lease, Unavailable()
            case Fault.SHUTDOWN:
                process.stopping.set()
        return _settle(reply, outcome)

    def _carry_out(self, process, operation, arguments):
        if operation == "renew":
            return self.store.renew(*arguments)
        if operation == "wake":  # a hint, so half are lost
            return self.random.choice(self.processes).store.woken.put_nowait(*arguments) if self._coin() else None
        is_new = operation == "create" and not self.really(self.store.get(arguments[0].key))
        try:
            outcome = self.really(getattr(self.store, operation)(*arguments))
        except Overtaken as refusal:
            return refusal
        if (operation == "commit" and outcome) or (is_new and outcome == arguments[0].key):
            commit = arguments[0]
            self.history.note_commit(process, commit)
            if is_new and arguments[1].kind == "schedule":
                self.history.scheduled_at = self.clock.time
            if commit.effects and self._coin():
                self.random.choice(self.processes).store.woken.put_nowait(ANYTHING_DUE)
            for it in self.processes:
                delay = 0 if self._coin() else 0.4
                it.loop.call_later(delay, it.store.watchers.hint, commit.key, commit.version)
        return outcome

    def _coin(self):
        return self.random.random() < 0.5

    def _start_process(self):
        self._started += 1
        self.processes.append(self._make_process(f"worker {self._started}"))

    def _replace(self, process):
        self.processes.remove(process)
        process.kill()
        self._start_process()


def _settle(reply, outcome):
    if not reply.done():
        (reply.set_exception if isinstance(outcome, Exception) else reply.set_result)(outcome)


def _pass_on(reply, request):
    _settle(reply, Unavailable() if request.cancelled() else request.exception() or request.result())
