"""`durabridge tasks erase`: its confirmation, and what it says afterwards."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, Final

import typer

from durabridge.cli.operating import on_store, operator_on, require_terminal, store_option
from durabridge.cli.plain import counted, say, say_json
from durabridge.cli.progress import progress_bar
from durabridge.cli.tasks.advice import Advice, advise
from durabridge.contract import Identity
from durabridge.engine.operating.erasure import Erasure, Left, Subject, erase, preview
from durabridge.engine.operating.inspection import TaskSummary, read_waits
from durabridge.stores import Store, describe_store

MOST_SHOWN: Final = 10
NOT_ERASED: Final = (
    "Not erased: backups, logs, what was sent out, and copies in other tasks (text that a later turn kept in its "
    "steps, or an approver's id and answer)."
)


def subject_of(task: str | None, tenant: str | None, owner: str | None) -> Subject:
    """An empty value is refused, since it is most often a shell variable that was not set."""
    if (task is None) == (tenant is None and owner is None):
        raise typer.BadParameter("Say what to erase: a task's ID, or --owner TENANT/ACTOR, or --tenant TENANT.")
    try:
        if owner is None:
            return Subject.of(tenant=tenant, task=task)
        if tenant is None:
            tenant, _, owner = owner.rpartition("/")  # at the last, since a tenant is often an issuer's URL
        if not (tenant and owner):
            raise ValueError("An owner needs both a tenant and an actor, such as --owner acme/ann.")
        return Subject.of(owner=Identity(tenant, owner))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


@dataclass(frozen=True, slots=True)
class Erasing:
    """One run of the command."""

    subject: Subject
    url: str
    as_json: bool

    def show_dry_run(self) -> None:
        async def look(store: Store) -> None:
            await self._tell(store, await preview(store, self.subject), is_dry=True)

        on_store(self.url, look)

    def confirm(self) -> None:
        require_terminal()
        found = on_store(self.url, lambda store: preview(store, self.subject))
        say([self._summary(found, "This erases for good", "It cancels")], err=True)
        typer.confirm("Go on?", abort=True, err=True)

    def carry_out(self, by: str, reason: str, wait: float) -> bool:
        """Erases, and prints the outcome. Returns False if something is left."""

        @cache  # once for each number
        def tell_of_wait(tasks: int) -> None:
            say(
                [f"Waiting for a worker to end {counted(tasks, 'task')}, for up to {wait:g} s without progress."],
                err=True,
            )

        async def work(store: Store) -> bool:
            seconds = wait if await store.admin.other_processes() else 0  # or there is no worker to wait for
            # The entry stays, so it must not say whose data this was.
            whose = "a task" if self.subject.task else "an owner" if self.subject.actor else "a tenant"
            async with operator_on(store, by).recording("erase", reason, whose):
                with progress_bar("Erasing") as report:
                    erasure = await erase(
                        store,
                        self.subject,
                        by=by,
                        wait=seconds,
                        wake=store.hints.wake,
                        report=report,
                        on_wait=tell_of_wait,
                    )
            await self._tell(store, erasure, is_dry=False)
            return erasure.is_complete

        return on_store(self.url, work, writes=True)

    async def _tell(self, store: Store, erasure: Erasure, *, is_dry: bool) -> None:
        named = erasure.left if self.as_json else erasure.left[:MOST_SHOWN]
        left = [(it, await self._advice(store, it)) for it in named]
        if self.as_json:
            say_json(_as_json(erasure, left, is_dry=is_dry))
        elif is_dry:
            say([self._summary(erasure, "Would erase", "It would cancel"), *_obstacles(left), NOT_ERASED])
        elif _found_nothing(erasure):
            say([self._summary(erasure, "Erased", "It canceled"), "Nothing was erased."])
        else:
            say([self._summary(erasure, "Erased", "It canceled"), erasure.scrubbed, NOT_ERASED])
            if not erasure.is_complete:
                more = ["…"] if erasure.left_count > len(left) else []
                say(["", f"Not finished. {erasure.shortfall}", *_obstacles(left), *more, "Then run this again."])

    async def _advice(self, store: Store, left: Left) -> list[Advice]:
        if left.unfinished is None:
            return []
        waits, task = await read_waits(store, left.unfinished), TaskSummary.of(left.unfinished)
        return [advise(it, task, store.now(), store_option(self.url)) for it in waits[:MOST_SHOWN]]

    def _summary(self, erasure: Erasure, erases: str, cancels: str) -> str:
        where = describe_store(self.url)
        if _found_nothing(erasure):
            return f"There is nothing of {self.subject} in {where}."
        tasks, uploads = counted(erasure.tasks, "task"), counted(erasure.uploads, "upload")
        text = f"{erases} {tasks}, {uploads} and {counted(erasure.files, 'file')} for {self.subject} in {where}."
        if erasure.damaged:
            text += f" That includes {counted(erasure.damaged, 'damaged task')}, whose undos cannot be run."
        return f"{text} {cancels} {counted(erasure.canceled, 'unfinished task')}." if erasure.canceled else text


def _found_nothing(erasure: Erasure) -> bool:
    return erasure.is_complete and not (erasure.tasks or erasure.uploads or erasure.files)


def _obstacles(left: Sequence[tuple[Left, list[Advice]]]) -> Iterator[str]:
    for it, advices in left:
        yield str(it)
        for advice in advices:
            yield f"  It waits for: {advice.waits_for}"
            yield from (f"    {remedy}" for remedy in advice.remedies)


def _as_json(erasure: Erasure, left: Sequence[tuple[Left, list[Advice]]], *, is_dry: bool) -> dict[str, Any]:
    return {
        "dry_run": is_dry,
        "complete": erasure.is_complete,
        **{name: getattr(erasure, name) for name in ("tasks", "canceled", "damaged", "uploads", "files", "left_count")},
        "left": [
            {"id": it.id, "reason": it.reason, "text": str(it), "waits": [asdict(advice) for advice in advices]}
            for it, advices in left
        ],
        "scrubbed": erasure.scrubbed,
        "not_erased": NOT_ERASED,
    }
