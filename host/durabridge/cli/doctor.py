"""`durabridge doctor`."""

import asyncio
import sys
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import redirect_stdout
from typing import Annotated, Final

import typer

from durabridge.app import App
from durabridge.cli.loading import load_app
from durabridge.cli.operating import refusals
from durabridge.cli.options import AppStoreUrl, AsJson, duration_option
from durabridge.cli.plain import counted, say, say_json, span
from durabridge.contract import Manifest, SetupError, State, Unavailable
from durabridge.engine.catalogue.registry import Registry
from durabridge.engine.operating import belonging, census, migration, schedules, survey
from durabridge.engine.task.queues import DeliveryQueue, TaskQueue
from durabridge.extras import why_unusable
from durabridge.server import find_plugins
from durabridge.stores import DEFAULT_URL, Finding, Store, describe_store, observe_store
from durabridge.stores.encryption import EncryptedStore

EXAMPLES: Final = 3


def doctor(
    target: Annotated[
        str | None,
        typer.Argument(metavar="[APP]", envvar="DURABRIDGE_APP", help="The app, to compare unfinished tasks with."),
    ] = None,
    store: AppStoreUrl = None,
    overdue: Annotated[float, duration_option("Work that has been due for longer is a fault.")] = "30s",  # type: ignore[assignment]  # it goes through the parser
    as_json: AsJson = False,
) -> None:
    """Check the store, its durability, the extras, and for tasks that are stuck. Exits with 1 on a fault."""
    with refusals(), redirect_stdout(sys.stderr):  # what the app prints must not get into the JSON
        app = load_app(target) if target else None
        if not isinstance(app, App | None):
            raise SetupError(f"{app.name} has a supervisor of its own, and so no store that this could check.")
        url = store or (app.store if app else DEFAULT_URL)
        if not isinstance(url, str):
            raise SetupError("The app has a store of its own. This checks a store that has a URL.")
    findings = [*asyncio.run(_examine(url, app, overdue)), *_extras(app)]
    levels = Counter(it.level for it in findings)
    if as_json:
        say_json({"ok": not levels["fault"], "findings": findings})
    else:
        say(line for it in findings for line in _lines(it))
        say(["", f"{counted(levels['fault'], 'fault')}, {counted(levels['warning'], 'warning')}."])
    raise typer.Exit(1 if levels["fault"] else 0)


def _lines(finding: Finding) -> list[str]:
    first, *rest = finding.text.split("\n")
    level = "FAULT" if finding.level == "fault" else finding.level
    return [f"{level:8} {finding.check:11} {first}", *(f"{'':21}{line}" for line in rest)]


async def _examine(url: str, app: App | None, overdue: float) -> list[Finding]:
    findings = []
    try:
        async with observe_store(url, keys=app.encryption_keys if app else None) as store:
            findings.append(Finding("ok", "store", f"{describe_store(url)} opens."))
            findings += await store.admin.examine()
            if not isinstance(store, EncryptedStore):
                findings.append(Finding("ok", "encryption", "Nothing in the store is encrypted."))
            async for finding in _work(store, overdue):
                findings.append(finding)
            declared = app.timetable.schedules if app else None
            findings += schedules.examine(await schedules.read_schedules(store), declared, store.now() - overdue)
            await migration.require_whole(store, describe_store(url))
            if app:
                await belonging.require_app(store, app.store_as, describe_store(url))
                findings += await _code(store, app.registry)
    except SetupError as error:
        findings.append(Finding("fault", "store", str(error)))
    except Unavailable as error:
        findings.append(Finding("fault", "store", f"The store failed: {error.__cause__ or error}"))
    return findings


async def _work(store: Store, overdue: float) -> AsyncIterator[Finding]:
    """Looks for overdue work. That is the only sign of a missing worker, as the store cannot tell what each runs."""
    processes = await store.admin.other_processes()
    if processes:
        yield Finding("ok", "processes", f"Servers and workers that have the store open: {processes}.")
    else:
        yield Finding("warning", "processes", "No server or worker has the store open.")

    late: dict[str, census.DueWork] = {}
    for queue, backlog in (await census.backlogs(store)).items():
        if not isinstance(queue, TaskQueue) and queue.kind == "schedule":  # it may have left the code
            continue
        if backlog.oldest_seconds > overdue or not processes:
            if isinstance(queue, TaskQueue):
                what = f"Tasks {queue.name}@{queue.version}"
            elif queue.kind == "delivery":
                what = f"Webhooks of the {DeliveryQueue.of(queue).sink} bridge"
            else:
                what = f"Errands of the kind {queue.kind!r}"
            late[what] = late.get(what, census.DueWork()) + backlog
    cause = "No worker runs that has what they need, and room." if processes else "Start a worker."
    for what, backlog in sorted(late.items()):
        number = f"{backlog.due:,}{' or more' if backlog.due == census.MOST_COUNTED else ''}"
        yield Finding(
            "fault", "overdue", f"{what}: {number} due, the oldest for {span(backlog.oldest_seconds)}. {cause}"
        )
    if not late:
        yield Finding("ok", "overdue", f"Nothing has been due for longer than {span(overdue)}.")

    if blocked := await store.admin.count(State.BLOCKED):
        examples = await survey.newest(store, survey.Filter([State.BLOCKED]), EXAMPLES)
        lines = [f"  {it.task.key}  {it.task.manifest.name}" for it in examples]
        text = f"Tasks that wait for an operator: {blocked:,}. See: durabridge tasks list --state blocked"
        yield Finding("fault", "blocked", "\n".join([text, *lines]))
    else:
        yield Finding("ok", "blocked", "No task waits for an operator.")


async def _code(store: Store, registry: Registry) -> list[Finding]:
    """Checks that the app can run every unfinished task, including those that would fail only when they wake."""
    counts, examples = Counter[Manifest](), dict[Manifest, str]()
    async for header in survey.unfinished(store):
        counts[header.task.manifest] += 1
        examples.setdefault(header.task.manifest, header.task.key)
    findings = []
    for manifest, count in counts.most_common():
        which = f"{manifest.name}@{manifest.version} ({count:,} unfinished, such as {examples[manifest]})"
        definition = registry.find(manifest.name, manifest.version)
        if definition is None:
            text = f"The app lacks {which}. Run a worker that has it, or cancel them."
            findings.append(Finding("fault", "code", text))
        elif definition.manifest != manifest:
            text = f"The parameters or the result of {which} have changed, and its version has not. They may block."
            findings.append(Finding("warning", "code", text))
    return findings or [Finding("ok", "code", f"The app can run every unfinished task ({counts.total():,}).")]


def _extras(app: App | None) -> Iterator[Finding]:
    """Checks the installed extras. A missing one is a fault only if the app asks for it by name."""
    wanted = app.bridges if app else None
    try:
        plugins = find_plugins(wanted, to_serve=False)
    except SetupError as error:
        yield Finding("fault", "extras", str(error))
        return
    others = [extra for extra in ("grpc", "postgres", "redis") if not why_unusable("It", extra)]
    if installed := [*plugins.usable, *others]:
        yield Finding("ok", "extras", f"Installed: {', '.join(installed)}.")
    for reason in plugins.missing.values():
        yield Finding("fault" if wanted else "warning", "extras", reason)
