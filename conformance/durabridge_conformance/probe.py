"""The `Probe` that each check is given as `p`. It has the drivers, starts tasks, and waits for their states."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Final, Generic, TypeVar, cast

from durabridge_conformance.bindings import BINDINGS, NO_TASKS, PROTOCOL_OF
from durabridge_conformance.drivers import DRIVERS, Control, Driver, Endpoint, Snapshot
from durabridge_conformance.drivers.started import Started
from durabridge_conformance.jobs import ACT, ASK, ECHO, MAX_SECONDS, TIMES, UNDER_WAY, Job
from durabridge_conformance.outcomes import Failed, Skipped, expect, expect_equal
from durabridge_conformance.receiver import Receiver
from durabridge_conformance.restart import Restart
from durabridge_conformance.target import Target
from durabridge_conformance.traffic import Caller, transcript

D = TypeVar("D", bound=Driver, covariant=True)
T = TypeVar("T")

OWNER: Final = "the owner"
OTHER: Final = "the other user"
NOBODY: Final = "nobody"
FORGER: Final = "someone with a made-up token"


@dataclass(slots=True)
class Deployment:
    """`endpoints` has the replicas of each binding that is offered.

    The `broken` bindings failed their discovery. Those in `needs` are skipped, for lack of the thing named there.
    """

    target: Target
    clients: Mapping[str, Caller]
    receiver: Receiver | None = None
    endpoints: dict[str, Sequence[Endpoint]] = field(default_factory=dict)
    broken: set[str] = field(default_factory=set)
    needs: dict[str, str] = field(default_factory=dict)

    @property
    def usable(self) -> list[str]:
        return [it for it in self.endpoints if it not in self.broken and it not in self.needs]

    def first_usable(self, protocol: str) -> str | None:
        """The protocol's first usable binding that has task ids."""
        return next((it for it in BINDINGS[protocol] if it in self.usable and it != NO_TASKS), None)


class Probe(Generic[D]):
    def __init__(self, deployment: Deployment, binding: str, restart: Restart | None = None) -> None:
        self.binding = binding
        self.protocol = PROTOCOL_OF[binding]
        self.target = deployment.target
        self.patience = self.target.patience
        self.started = Started()
        self.deployment = deployment
        self._restart = restart
        others = [deployment.first_usable(it) for it in BINDINGS if it != self.protocol]
        self._others = [it for it in others if it]
        # The control driver starts no tasks, so it borrows another protocol's binding for that.
        self._starter = binding if self.protocol != "control" else next(iter(self._others), None)

    @property
    def me(self) -> D:
        return self.driver(OWNER)

    @property
    def other(self) -> D:
        if not self.target.other_token:
            raise Skipped("--token and --other-token, of two users")
        return self.driver(OTHER)

    @property
    def replicas(self) -> list[D]:
        count = len(self.deployment.endpoints[self.binding])
        if count < 2:
            raise Skipped(f"--{self.protocol} twice, with the URLs of two replicas")
        return [self.driver(OWNER, index) for index in range(count)]

    @property
    def other_protocols(self) -> list[Driver]:
        if not self._others:
            raise Skipped("the URL of a second protocol")
        return [self._driver(it, OWNER, 0) for it in self._others]

    @property
    def approver(self) -> Control:
        """The other user, over the one protocol that shows questions to someone who does not own the task."""
        if not (self.target.other_token and self.target.other_name and "http" in self.deployment.usable):
            raise Skipped("--control, --other-token and --other-name")
        return cast(Control, self._driver("http", OTHER, 0))

    def driver(self, caller: str, replica: int = 0) -> D:
        return cast(D, self._driver(self.binding, caller, replica))

    def fixture(self, name: str, **arguments: Any) -> Job:
        if self.target.job:
            raise Skipped(f"the fixture task {name}, and a run without --task")
        if self._starter is None:
            raise Skipped("--a2a or --mcp, to start tasks with")
        if name not in self.deployment.endpoints[self._starter][0].tasks:
            raise Skipped(f"the fixture task {name}" + (", or --task" if name == ECHO else ""))
        times = {it: min(arguments[it] * self.target.pace, MAX_SECONDS) for it in arguments.keys() & TIMES}
        return Job(name, arguments | times)

    def any_job(self, fixture: str = ECHO, **arguments: Any) -> Job:
        """The user's --task if there is one, and otherwise a fixture. The user's may be slow, ask or fail."""
        return self.target.job or self.fixture(fixture, **arguments or {"text": "hello"})

    async def start(self, fixture: str, **arguments: Any) -> str:
        """Starts a fixture as the owner, and returns the task's id."""
        return await self.me.start(self.fixture(fixture, **arguments))

    async def start_any(self, fixture: str = ECHO, **arguments: Any) -> str:
        return await self.me.start(self.any_job(fixture, **arguments))

    async def pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds * self.target.pace)

    async def until(
        self, id: str, condition: Callable[[Snapshot], object], expected: str, driver: Driver | None = None
    ) -> Snapshot:
        """Polls a task until the condition holds. Fails if the task ends first, or the time is up."""
        deadline = time.monotonic() + self.patience
        pause = 0.02
        while True:
            task = await (driver or self.me).get(id)
            if condition(task):
                return task
            expect(not task.has_ended, expected, f"it is {task.state}")
            expect(time.monotonic() < deadline, expected, f"it is {task.state} after {self.patience:g} s")
            pause = min(pause * 1.5, 0.25)
            await asyncio.sleep(pause)

    async def eventually(self, look: Callable[[], Awaitable[T]], expected: str) -> T:
        """Like `until`, for a condition on something other than a task's state."""
        deadline = time.monotonic() + self.patience
        while not (found := await look()):
            expect(time.monotonic() < deadline, expected, f"none in {self.patience:g} s")
            await asyncio.sleep(0.1)
        return found

    async def completed(self, id: str, driver: Driver | None = None) -> Snapshot:
        return await self.until(id, lambda task: task.state == "completed", "a task that completes", driver)

    async def canceled(self, id: str, driver: Driver | None = None) -> Snapshot:
        return await self.until(id, lambda task: task.state == "canceled", "a task that ends canceled", driver)

    async def settled(self, id: str, driver: Driver | None = None) -> Snapshot:
        expected = "a task that ends or asks a question (a slow one needs a longer --timeout, or --pace)"
        return await self.until(id, lambda task: task.is_settled, expected, driver)

    async def asked(self, id: str, words: str, driver: Driver | None = None) -> Snapshot:
        return await self.until(id, lambda task: task.asks(words), f"a task that asks {words!r}", driver)

    async def under_way(self, id: str) -> None:
        """Waits for a fixture's status text to say that it has begun. If it never does, this waits for --timeout."""
        with suppress(Failed):
            await self.until(id, lambda task: task.reason == UNDER_WAY, "")

    async def waiting_task(self, questions: int = 1) -> Snapshot:
        id = await self.start(ASK, questions=questions)
        return await self.asked(id, "Word 1?")

    async def unapproved_task(self) -> Snapshot:
        id = await self.start(ACT, approval=True)
        return await self.asked(id, "Go ahead?")

    async def settled_task(self) -> Snapshot:
        """It has an open question if possible, because that gives a stranger the most to interfere with."""
        return await self.settled(await self.start_any(ASK, questions=1))

    async def finished_task(self) -> Snapshot:
        task = await self.settled(await self.start_any())
        if not task.has_ended:
            await self.me.cancel(task.id)
        return await self.until(task.id, lambda task: task.has_ended, "a task that ends")

    async def expect_result(self, id: str, output: str, driver: Driver | None = None) -> None:
        task = await self.completed(id, driver)
        expect_equal(task.output, output, "the result")

    async def expect_quick(self, id: str) -> None:
        """Call this before a request that blocks on such a task. If that timed out, we would have no id to cancel."""
        try:
            await self.settled(id)
        except Failed:
            if not self.target.job:
                raise
            raise Skipped("a task that ends or asks within --timeout") from None

    async def expect_unchanged(self, task: Snapshot) -> None:
        await self.pause(0.3)  # gives a wrong change the time to show
        expect_equal(await self.me.get(task.id), task, "the task as it was")

    async def last_moment(self) -> None:
        """Returns when all checks have done their slow preparation. The restart still waits for this check."""
        assert self._restart
        self._restart.prepared.reach(self)
        await self._restart.prepared.open.wait()

    async def restart_is_imminent(self) -> None:
        assert self._restart
        self._restart.ready(self)
        await self._restart.imminent.open.wait()

    async def restart(self) -> None:
        """Returns when the deployment is back. Later waits are longer, since leases must first expire."""
        assert self._restart
        self._restart.ready(self)
        await self._restart.over.wait()
        self.patience = self.target.restart_timeout * self.target.pace

    def expect_never_received(self, secret: str) -> None:
        exchanges = transcript.get()
        leaks = [it for it in exchanges if secret in it.reply]
        if leaks:
            exchanges[:] = leaks[:1]  # the report shows the end of the transcript
            raise Failed(f"no reply that has {secret!r}")

    def _driver(self, binding: str, caller: str, replica: int) -> Driver:
        endpoint = self.deployment.endpoints[binding][replica]
        driver = DRIVERS[binding](endpoint, self.deployment.clients[caller], self.started)
        if isinstance(driver, Control) and self._starter:
            driver.starter = self._driver(self._starter, caller, 0)
        return driver


def unique() -> str:
    return str(uuid.uuid4())


def unknown_like(id: str) -> str:
    """An id that no task has, in the form of one that does, since a server may tell a malformed id apart."""
    changed = id[:-8] + id[-8:].translate(str.maketrans("0123456789abcdef", "1234567890bcdefa"))
    return changed if changed != id else f"{id}0"
