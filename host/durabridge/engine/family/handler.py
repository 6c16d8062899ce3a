"""Carries out the effects between parents and children. All of it is safe to repeat."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Final

from durabridge.contract import Admission, NotFound, State, Status, Task, TaskKey
from durabridge.engine.approvals.history import answered_at
from durabridge.engine.budgets.totals import caps_of, with_caps
from durabridge.engine.errors import Expired, TaskError
from durabridge.engine.failures import Failure, failure_of
from durabridge.engine.family.records import (
    ERRAND,
    ERROR,
    RESULT,
    ChildOrder,
    Forward,
    StartChild,
    StopChildren,
    TellParent,
    ending_name,
    read_children,
    unwanted_name,
)
from durabridge.engine.family.relay import News
from durabridge.engine.files.blobs import Blobs
from durabridge.engine.inheritance.heirs import inherit
from durabridge.engine.inheritance.records import ESTATE, Estate
from durabridge.engine.operating.inspection.redaction import secrets_of
from durabridge.engine.task import commands, lifecycle
from durabridge.engine.task.applying import apply
from durabridge.engine.task.header import Change, Header, owner_of, read_header, require_header, to_commit
from durabridge.engine.task.mail import answer_name
from durabridge.engine.task.records import INPUT, CallRecord
from durabridge.engine.upkeep.batches import Batches
from durabridge.engine.upkeep.errands import ErrandHandler, Handled, Wake, try_to_wake
from durabridge.settings import Settings
from durabridge.stores import GuardRow, Origin, Overtaken, Row, Section, Store

STOPS_AT_ONCE: Final = 32


class FamilyHandler(ErrandHandler):
    """`wake` is called for each task that an errand has made due."""

    def __init__(self, store: Store, settings: Settings, wake: Wake) -> None:
        super().__init__(store, settings)
        self._wake = wake
        self._reports = Batches[TaskKey]()

    async def handle(self, row: Row) -> Handled:
        assert row.parent is not None
        guard = GuardRow(row.key, row.version)
        # NotFound means that the other task has been removed. Overtaken means that this errand will be handled again.
        with suppress(NotFound, Overtaken):
            match ERRAND.validate_json(row.header):
                case StartChild(child=child):
                    await self._start(row.parent, child, guard)
                case Forward() as forward:
                    await self._forward(row.parent, forward)
                case StopChildren():
                    await self._stop(row.parent, guard)
                case TellParent():
                    await self.report(row.parent)
        return Handled(row.header)

    async def _start(self, key: TaskKey, child: TaskKey, guard: GuardRow) -> None:
        """Create the child if it does not exist, and cancel it if it is no longer wanted.

        A worker may freeze between looking and creating, while another starts the child, which then ends and is
        removed. To keep it from being created twice, creation is guarded by the errand's own row. That row must have
        changed by then, since retention keeps a child until its errands are done.
        """
        if await self._record(key, "mail", ending_name(child)):
            return
        parent = await require_header(self.store, key)
        order = await self._order(key, child)
        is_stopping = parent.cancel_requested or parent.closing is not None
        is_unwanted = (
            parent.awaits_children
            or (is_stopping and not order.is_cleanup)
            or await self._record(key, "children", unwanted_name(child)) is not None
        )
        if await self.store.get(child) is None:
            await self._create(parent, child, order, is_unwanted, guard)
        if is_unwanted:
            await apply(self.store, child, commands.Cancel())
        await try_to_wake(self._wake, child)

    async def _create(
        self, parent: Header, key: TaskKey, order: ChildOrder, is_unwanted: bool, guard: GuardRow
    ) -> None:
        now, blobs = self.store.now(), Blobs(self.store)
        left = await self._record(parent.task.key, "about", ESTATE + order.retry_of) if order.retry_of else None
        estate = Estate.model_validate_json(left) if left else None
        task = replace(
            parent.task,
            key=key,
            manifest=order.manifest,
            conversation_id=estate.conversation if estate else key,
            status=Status(State.QUEUED),
            revision=0,
            created_at=now,
            updated_at=now,
            first_event=1,
            lineage=(*parent.task.lineage, parent.task.key),
            usage={},
            turn_id="",
            title=order.title,
        )
        records: dict[tuple[Section, str], bytes] = {("about", INPUT): order.input.encode()}
        records |= {("about", name): text.encode() for name, text in order.about.items()}
        for file in order.input.files.values():
            records |= await blobs.lend(parent.task.key, file.id, key)
        time_left = None if parent.deadline is None else max(0, parent.deadline - now)
        request = Admission(order.manifest.name, {}, timeout=time_left)
        change = lifecycle.admit(task, request, order.timeout, records, self.settings.max_events)
        change = with_caps(change, order.cap, caps_of(parent))
        if estate:
            change = await inherit(self.store, change, estate)
        if is_unwanted:  # in the same commit, so that no worker can begin it
            cancel = lifecycle.decide(change.header, commands.Cancel(), now)
            assert cancel is not None
            change = Change(cancel.header, change.events + cancel.events, change.records)
        origin = Origin("task", owner_of(task.owner), task.conversation_id)
        await self.store.create(replace(to_commit(change, before=None), guard=guard), origin)

    async def _stop(self, key: TaskKey, guard: GuardRow) -> None:
        children = await read_children(self.store, key)

        async def stop(child: TaskKey) -> None:
            with suppress(NotFound):  # a child that was just removed must not keep the others from stopping
                await self._start(key, child, guard)

        for first in range(0, len(children), STOPS_AT_ONCE):
            await asyncio.gather(*map(stop, children[first : first + STOPS_AT_ONCE]))

    async def _forward(self, key: TaskKey, forward: Forward) -> bool:
        """Pass the parent's answer on to the child. Return False if the parent has none."""
        answer = await self._record(key, "mail", answer_name(forward.id_in_parent))
        if answer is None:
            return False
        given_at = await answered_at(self.store, key, forward.id_in_parent)
        answers = commands.Answers({forward.id_in_child: answer}, is_in_time=True, given_at=given_at)
        await apply(self.store, forward.child, answers)
        await try_to_wake(self._wake, forward.child)
        return True

    async def report(self, child: TaskKey) -> None:
        parent = (await require_header(self.store, child)).task.lineage[-1]
        await self._reports.submit(parent, child, partial(self.tell, parent))

    async def tell(self, key: TaskKey, children: list[TaskKey]) -> bool:
        """Give a parent the latest news of these children. This is never False, since `apply` retries a conflict."""

        # The children are read after the parent, so a worker with older news than another's gets a conflict.
        async def hear(parent: Header) -> commands.Hear:
            shown = {it.question.id for it in parent.relayed if it.is_open}
            distinct = set(children)
            news = await asyncio.gather(*(self._news(key, child, shown) for child in distinct))
            return commands.Hear({child: it for child, it in zip(distinct, news, strict=True) if it})

        parent = (await apply(self.store, key, hear)).header
        if parent.lease is None and parent.due_at is not None and parent.due_at <= self.store.now():
            await try_to_wake(self._wake, key)
        return True

    async def _news(self, key: TaskKey, child: TaskKey, shown: set[str]) -> News | None:
        """Read a child's state, or None if the parent knows that it ended. `shown` has the parent's open questions."""
        header = await read_header(self.store, child)
        if header is None or await self._record(key, "mail", ending_name(child)):
            return None
        if header.task.status.state.is_terminal:
            ending = await self._ending(header.task)
            secrets = tuple(sorted(await secrets_of(self.store, child)))
            return News("", (), ending.model_copy(update={"secrets": secrets}).encode(), header.task.usage)
        order = await self._order(key, child)
        questions = header.task.status.questions
        from_below = {it.question.id for it in header.relayed if it.is_cleanup}
        news = News(order.call, (), of_cleanup={it.id for it in questions} if order.is_cleanup else from_below)
        unanswered = []
        for question in questions:
            # A child takes no answers while it is blocked, so forward any that it has missed.
            id = news.id_in_parent(question.id)
            forward = Forward(to="forward", child=child, id_in_child=question.id, id_in_parent=id)
            if id in shown or not await self._forward(key, forward):
                unanswered.append(question)
        return replace(news, questions=tuple(unanswered))

    async def _ending(self, child: Task) -> CallRecord:
        status, name = child.status, child.manifest.name
        if status.state == State.COMPLETED:
            return CallRecord(kind="child", value=(await self._record(child.key, "about", RESULT) or b"").decode())
        if status.state == State.CANCELED:
            error: Exception = TaskError(f"The child task {name} was canceled.")
        elif raised := await self._record(child.key, "about", ERROR):
            return CallRecord(kind="child", failure=Failure.model_validate_json(raised))
        elif status.internal:
            error = RuntimeError(f"The child task {name} failed. See: durabridge tasks show {child.key}")
        else:
            error = Expired(status.text)
        return CallRecord(kind="child", failure=failure_of(error))

    async def _order(self, key: TaskKey, child: TaskKey) -> ChildOrder:
        stored = await self._record(key, "children", child)
        if stored is None:
            raise NotFound
        return ChildOrder.model_validate_json(stored)

    async def _record(self, key: TaskKey, section: Section, name: str) -> bytes | None:
        return (await self.store.records(key, section, name)).get(name)
