"""`ctx.run` and `ctx.start`: the function's side of child tasks. `family/` explains the rest."""

from collections.abc import Generator, Mapping
from typing import Any, Generic, TypeVar

from durabridge import telemetry
from durabridge.contract import TaskKey
from durabridge.engine.ctx.calls import Calls
from durabridge.engine.ctx.entering import admit
from durabridge.engine.ctx.names import scoped
from durabridge.engine.ctx.waits import WaitingCall
from durabridge.engine.errors import OverLimit
from durabridge.engine.failures import failure_of, rebuild
from durabridge.engine.family.records import ChildOrder, child_key, ending_name, unwanted_name
from durabridge.engine.inheritance.records import retry_key
from durabridge.engine.inheritance.repeats import WouldRepeat, child_for
from durabridge.engine.runs.ledger import StagedCall
from durabridge.engine.runs.resources import Startable
from durabridge.engine.runs.run import Run
from durabridge.engine.runs.waits import Kind, Wait
from durabridge.engine.task.records import CallRecord
from durabridge.engine.values import NoLongerFits
from durabridge.engine.values.digests import Arguments

T = TypeVar("T")


class Child(Generic[T]):
    """A task that `ctx.start` has started. Await it for its result."""

    def __init__(self, run: Run, call: str, task: Startable, record: CallRecord) -> None:
        self.key = record.origin or record.child  # as its own `ctx.key` has it
        self._id = record.child
        self.is_settled = False  # the function has had its outcome, or has cancelled it
        self._run = run
        self._call = call
        self._task = task
        self._waits = 0

    def __await__(self) -> Generator[Any, None, T]:
        return self.result().__await__()

    async def result(self) -> T:
        """What it returned. An error is raised as a step's is. Giving this wait up does not cancel the child."""
        await self.wait()
        value: T = await _outcome(self._run, self._call, self._task, self._id)
        return value

    async def wait(self) -> None:
        """Until it has ended, in whatever way."""
        await admit(self._run, "run")
        self._waits += 1
        call = _Waiting(self._run, f"{self._call}/wait-{self._waits}", self._id)
        await call.begin(CallRecord(kind="wait", child=self._id))
        await call.outcome()
        self.is_settled = True

    async def cancel(self) -> None:
        """Ask it to stop. It has, with its cleanup and its undos, once a wait for it returns."""
        await admit(self._run, "run")
        self._waits += 1
        call = _Cancelling(self._run, f"{self._call}/cancel-{self._waits}")
        await call.begin(CallRecord(kind="cancel", child=self._id))
        await call.outcome()
        self.is_settled = True


async def run_child(calls: Calls, task: object, arguments: Mapping[str, Any]) -> Any:
    call = await _Starting.of(calls, task, arguments, is_awaited=True)
    await call.unless_refused()
    return await _outcome(calls.run, call.name, call.task, call.record.child)


async def start_child(calls: Calls, task: object, arguments: Mapping[str, Any]) -> Child[Any]:
    call = await _Starting.of(calls, task, arguments, is_awaited=False)
    await call.unless_refused()
    child = Child[Any](calls.run, call.name, call.task, call.record)
    calls.children.append(child)
    return child


async def wait_for_the_rest(calls: Calls) -> None:
    """Wait for the children that a function left running when it returned, so their work is not lost."""
    for child in calls.children:
        if not child.is_settled:
            await child.wait()


class _Waiting(WaitingCall):
    def __init__(self, run: Run, name: str, child: TaskKey) -> None:
        super().__init__(run, name)
        self.mail = ending_name(child)

    def carry_on(self) -> None:
        self.wait_for(Wait(Kind.OUTCOME, self._end, mail=self.mail))


class _Cancelling(WaitingCall):
    def carry_on(self) -> None:
        self.wait_for(Wait(Kind.ACTION, self._cancel, until=0))

    def _cancel(self) -> None:
        self.run.draft.keep({("children", unwanted_name(self.record.child)): b""})
        self.conclude(self.record)


class _Starting(WaitingCall):
    """A call that starts a child. As with an action, it never does so in the middle of a replay."""

    def __init__(self, calls: Calls, name: str, task: Startable, *, waits_for_end: bool) -> None:
        super().__init__(calls.run, name)
        self._reached = calls.children_reached
        self._spare = calls.run.ledger.spares.children.get(name)
        self.task = task
        self._waits_for_end = waits_for_end
        self._order: ChildOrder | None = None

    @classmethod
    async def of(cls, calls: Calls, task: object, arguments: Mapping[str, Any], *, is_awaited: bool) -> "_Starting":
        run, found = calls.run, calls.run.resources.find_task(task)
        # Named by its content, as a decorated step is.
        digest = Arguments((found.manifest.name, dict(arguments)), calls.deep_digester).digest
        name = scoped(f"{found.manifest.name}-{digest[:12]}")
        calls.automatic_names[name] += 1
        name += f"-{calls.automatic_names[name]}" if calls.automatic_names[name] > 1 else ""
        call = cls(calls, name, found, waits_for_end=is_awaited)
        branch = run.function.branch().id
        await call.recall(CallRecord(kind="run" if is_awaited else "start", digest=digest, branch=branch))
        calls.children_reached |= {name, call.record.child}
        if not (call.record.child or call.record.is_cancelled or call.record.failure):
            call._order = call._order_for(arguments)
            if call.has_outcome:  # a retry has kept the start of a child that did not complete
                call._place_order()
                run.draft.stage(StagedCall(name, call.record), seconds=0)
        return call

    async def unless_refused(self) -> None:
        record = await self.outcome()
        if record.failure:
            raise rebuild(self.name, record.failure)

    def carry_on(self) -> None:
        if self.record.child:
            self.mail = ending_name(self.record.child)
            self.wait_for(Wait(Kind.OUTCOME, self._end, mail=self.mail))
        else:
            self.wait_for(Wait(Kind.ACTION, self._start, until=0))

    def give_up(self) -> None:
        if self.record.child and not self.record.is_cancelled:
            self.run.draft.keep({("children", unwanted_name(self.record.child)): b""})
        super().give_up()

    def _order_for(self, arguments: Mapping[str, Any]) -> ChildOrder:
        """Now, since the function may change the arguments once it has passed them."""
        run, settings = self.run, self.run.resources.settings
        if len(run.ledger.header.task.lineage) >= settings.max_child_depth:
            raise OverLimit(settings.over("max_child_depth", "The depth of child tasks"))
        input, secrets = self.task.input_from(arguments, run.input.files)
        if max(len(input.arguments), len(input.pinned or "")) > settings.max_result_bytes:
            raise OverLimit(settings.over("max_result_bytes", "The size of a child task's arguments"))
        input = input.model_copy(update={"trace": telemetry.traceparent()})
        about = {name: data.decode() for (_, name), data in secrets.items()}
        task = self.task
        return ChildOrder(
            call=self.name,
            manifest=task.manifest,
            input=input,
            about=about,
            timeout=task.timeout,
            cap=task.cap,
            title=task.title.of(input, secrets) if task.title else "",
        )

    def _place_order(self) -> None:
        assert self._order is not None
        run, spare = self.run, self._spare
        update = {"is_cleanup": run.function.is_winding_up, "retry_of": spare.key if spare else ""}
        order, self._order = self._order.model_copy(update=update), None
        if spare and spare.has_completed:
            key = spare.key
        else:
            key = retry_key(spare.key) if spare else child_key(run.ledger.key, self.name)
            run.draft.keep({("children", key): order.encode()})
        self.record = self.record.model_copy(update={"child": key, "origin": spare.first if spare else ""})

    def _start(self) -> None:
        run = self.run
        if not self._spare:
            root = (*run.ledger.header.task.lineage, run.ledger.key)[0]
            try:
                self._spare = child_for(run.ledger.spares, self.name, self.record.branch, self._reached, root)
            except WouldRepeat as problem:
                if run.function.is_winding_up:  # a cancel is the way out of a block, so its cleanup must not block
                    self.conclude(self.record.model_copy(update={"failure": failure_of(RuntimeError(str(problem)))}))
                else:
                    run.block(str(problem))
                return
        self._place_order()
        self._reached.add(self.record.child)
        if self._waits_for_end:
            run.recorder.note(self.name, self.record)
            run.draft.commit_soon(0)
            self.carry_on()
        else:
            self.conclude(self.record)


async def _outcome(run: Run, call: str, task: Startable, child: TaskKey) -> Any:
    ending = CallRecord.model_validate_json(run.ledger.mail[ending_name(child)])
    if ending.failure:
        raise rebuild(call, ending.failure)
    try:
        return task.exact_result.restore(ending.value) if ending.value else None
    except NoLongerFits as error:
        await run.diverge(f"The result of the child task {call!r} no longer fits: {error}.")
