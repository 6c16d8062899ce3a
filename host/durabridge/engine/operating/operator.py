"""One operator's use of a store. `durabridge tasks` and the operator API both go through this.

Anything that changes a task or shows its values is first written to the audit log.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Final, Literal

from durabridge.contract import InvalidInput, NotFound, Page, PeriodUsage, State, TaskKey, WrongState
from durabridge.engine.budgets.reports import tenant_usage
from durabridge.engine.ctx.actions import Done
from durabridge.engine.errors import ActionFailed
from durabridge.engine.inheritance.records import ChangedChildren, Choices
from durabridge.engine.operating import audit, interventions, spreadsheet, survey
from durabridge.engine.operating.approvals import export_approvals
from durabridge.engine.operating.inspection import (
    TaskReport,
    TaskSummary,
    inspect_task,
    read_redaction,
    read_summary,
    read_waits,
)
from durabridge.engine.operating.overview import Overview, read_overview
from durabridge.engine.operating.retry import Retried, retry
from durabridge.engine.task.header import Header, owner_of, require_header
from durabridge.engine.upkeep.errands import try_to_wake
from durabridge.engine.values import printable
from durabridge.logs import stamp
from durabridge.stores import NOBODY, Damaged, Owner, Store

MOST_READ: Final = 2000
"""The most tasks that are read for one page of a listing, when the index alone cannot tell which match."""


@dataclass(frozen=True, slots=True)
class Operator:
    store: Store
    name: str
    via: audit.Via

    async def tasks(
        self,
        states: Collection[State],
        limit: int,
        before: survey.Position | None,
        search: str = "",
        **filters: str | None,
    ) -> Page[TaskSummary]:
        """`search` is an id, or else words of a title. A page may be short, or empty, and still have a `next`."""
        for wanted in survey.Filter.of(states, **filters).searching(search):
            found = await survey.page(self.store, wanted, limit, before, MOST_READ)
            if found.items:
                break
        return Page(tuple([await read_summary(self.store, it) for it in found.items]), found.next)

    async def find(self, id: str) -> TaskKey:
        """Find a task by its whole id or a short one."""
        key = await survey.whole_id(self.store, id)
        if key is None:
            raise NotFound
        return key

    async def overview(self) -> Overview:
        return await read_overview(self.store)

    async def usage(self, tenant: str) -> list[PeriodUsage]:
        return await tenant_usage(self.store, tenant)

    async def audit_log(self, task: str, limit: int, before: survey.Position | None) -> Page[audit.AuditEntry]:
        return await audit.read(self.store, task, limit, before)

    async def show(self, key: TaskKey) -> TaskReport:
        return await inspect_task(self.store, key)

    async def show_values(self, key: TaskKey, reason: str) -> TaskReport:
        await self.record_look(key, reason)
        return await inspect_task(self.store, key, values=True)

    async def record_look(self, key: TaskKey, reason: str) -> None:
        async with self._recording_on(key, "values", reason):
            pass

    async def approvals_csv(
        self, reason: str, tenant: str | None, since: float | None, until: float | None
    ) -> AsyncGenerator[bytes]:
        await self.record_export(reason, tenant, since, until)
        async for line in spreadsheet.as_csv(export_approvals(self.store, tenant=tenant, since=since, until=until)):
            yield line

    async def record_export(self, reason: str, tenant: str | None, since: float | None, until: float | None) -> None:
        """Log an export of approvals. It is audited because their details are values."""
        if since is not None and until is not None and since >= until:
            raise InvalidInput(f"The period is empty: since is {stamp(since)}, and until is {stamp(until)}.")
        bounds = [f"{word} {stamp(at)}" for word, at in (("since", since), ("until", until)) if at is not None]
        entry = self._entry("export", None, reason, " ".join([f"of {tenant or 'all tenants'}", *bounds]))
        async with audit.recording(self.store, entry, Owner(tenant or "", "")):
            pass

    async def cancel(self, key: TaskKey, reason: str) -> TaskSummary:
        return await self._change(key, "cancel", reason, lambda: interventions.cancel(self.store, key, by=self.name))

    async def resume(self, key: TaskKey, reason: str) -> TaskSummary:
        return await self._change(key, "resume", reason, lambda: interventions.resume(self.store, key, by=self.name))

    async def resolve(
        self, key: TaskKey, reason: str, action: str, outcome: Literal["done", "failed"], given: Any
    ) -> TaskSummary:
        """`given` is the result of an action that is done, or the message of one that failed."""
        verdict = Done(given) if outcome == "done" else ActionFailed(given)
        return await self._change(
            key, outcome, reason, lambda: interventions.resolve(self.store, key, action, verdict, by=self.name), action
        )

    async def action_in_doubt(self, key: TaskKey) -> str:
        """Name the task's action in doubt. Raises `WrongState` unless there is exactly one."""
        header = await require_header(self.store, key)
        state = header.task.status.state
        if state != State.BLOCKED:
            raise WrongState(f"The task is {state}, not blocked.")
        match [it.name for it in await read_waits(self.store, header) if it.kind == "operator" and it.name]:
            case [name]:
                return name
            case []:
                raise WrongState(
                    "No action of this task is in doubt. Put its problem right and use --resume, or cancel it."
                )
            case names:
                raise WrongState(f"Say which with --action: {', '.join(map(repr, names))}.")

    async def retry(
        self,
        key: TaskKey,
        reason: str,
        *,
        is_dry: bool,
        version: str | None,
        keep_done: bool,
        keep_failures: bool,
        changed_children: ChangedChildren,
    ) -> Retried:
        choices = Choices(keep_done, keep_failures, changed_children)

        async def run() -> Retried:
            retried = await retry(self.store, key, by=self.name, version=version, choices=choices, is_dry=is_dry)
            return (await read_redaction(self.store, key)).of(retried)

        if is_dry:
            return await run()
        options = {
            f"--version {version}": version,
            "--keep-done": keep_done,
            "--keep-failures": keep_failures,
            f"--changed-children {changed_children}": changed_children != "block",
        }
        async with self._recording_on(key, "retry", reason, " ".join(it for it in options if options[it])):
            retried = await run()
        await try_to_wake(self.store.hints.wake, retried.retry)
        return retried

    def recording(self, what: audit.AuditedAct, reason: str, detail: str) -> AbstractAsyncContextManager[None]:
        """Audit an act that is not about one task. No erasure removes its entry."""
        return audit.recording(self.store, self._entry(what, None, reason, detail), NOBODY)

    @asynccontextmanager
    async def _recording_on(
        self, key: TaskKey, what: audit.AuditedAct, reason: str, detail: str = ""
    ) -> AsyncIterator[None]:
        header = await require_header(self.store, key)
        with suppress(Damaged):  # such a task can still be canceled
            scrub = (await read_redaction(self.store, key)).scrub
            reason, detail = scrub(reason), scrub(detail)
        async with audit.recording(self.store, self._entry(what, key, reason, detail), owner_of(header.task.owner)):
            yield

    def _entry(self, what: audit.AuditedAct, key: TaskKey | None, reason: str, detail: str) -> audit.AuditEntry:
        by, reason, detail = map(printable, (self.name, reason, detail))
        return audit.AuditEntry(
            at=self.store.now(), by=by, via=self.via, what=what, task=key, detail=detail, reason=reason
        )

    async def _change(
        self,
        key: TaskKey,
        what: audit.AuditedAct,
        reason: str,
        change: Callable[[], Awaitable[Header]],
        detail: str = "",
    ) -> TaskSummary:
        async with self._recording_on(key, what, reason, detail):
            header = await change()
        await try_to_wake(self.store.hints.wake, key)
        return await read_summary(self.store, header)
