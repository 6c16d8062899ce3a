"""Each command's options, and what it does with them."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, TypeVar, cast, get_args

import typer
from pydantic_core import from_json, to_jsonable_python

from durabridge.cli.operating import By, Reason, on_store, operator_name, operator_on, store_option, watch_command
from durabridge.cli.options import AsJson, StoreUrl, duration_option
from durabridge.cli.plain import counted, say, say_json, span
from durabridge.cli.tasks.advice import advise
from durabridge.cli.tasks.approvals import approvals
from durabridge.cli.tasks.audit import audit
from durabridge.cli.tasks.erasing import Erasing, subject_of
from durabridge.cli.tasks.ids import whole_id
from durabridge.cli.tasks.listing import listing
from durabridge.cli.tasks.page import page
from durabridge.cli.tasks.retrying import Retrying
from durabridge.cli.tasks.usage import usage
from durabridge.cli.tasks.watching import EventPrinter
from durabridge.contract import NotFound, State
from durabridge.engine.inheritance.records import ChangedChildren, Choices
from durabridge.engine.operating import survey
from durabridge.engine.operating.erasure import WAIT_SECONDS
from durabridge.engine.operating.inspection import TaskSummary, inspect_task, read_summary
from durabridge.engine.operating.retry import RETRIABLE
from durabridge.engine.task.header import require_header
from durabridge.engine.upkeep import retention
from durabridge.stores import DEFAULT_URL, Store, describe_store

T = TypeVar("T")

tasks = typer.Typer(
    no_args_is_help=True, help="See why a task is stuck, and put it right. None of these needs the app."
)

TaskId = Annotated[str, typer.Argument(metavar="ID", help="The task's id, or its last 8 digits.")]
Values = Annotated[bool, typer.Option("--values", help="Add arguments, results and answers, but no pydantic secret.")]
OptionalId = Annotated[str | None, typer.Argument(metavar="[ID]", help="One task's id.")]
OnlyCount = Annotated[bool, typer.Option("--dry-run", help="Only count.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]
Name = Annotated[str | None, typer.Option(help="The task's name.")]
OwnerName = Annotated[
    str | None, typer.Option(metavar="[TENANT/]ACTOR", help="The owner, or TENANT/ for a whole tenant.")
]
Tenant = Annotated[str | None, typer.Option(help="The tenant. Then --owner is only the actor, / and all.")]


@tasks.command("list")
def list_tasks(
    state: Annotated[
        list[State] | None,
        typer.Option(metavar="STATE", case_sensitive=False, help=f"May be repeated: {', '.join(State)}."),
    ] = None,
    unfinished: Annotated[bool, typer.Option("--unfinished", help="In any state that is not final.")] = False,
    search: Annotated[str, typer.Option(metavar="WORDS", help="Words of its title or name, or its id.")] = "",
    name: Name = None,
    owner: OwnerName = None,
    tenant: Tenant = None,
    limit: Annotated[int, typer.Option(min=1, help="The most tasks to list.")] = 50,
    store: StoreUrl = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """List the tasks of all owners, newest status first."""
    states = [*(state or ()), *(it for it in State if unfinished and not it.is_terminal)]
    wanted = survey.Filter.of(states, name, tenant, owner)

    async def find(opened: Store) -> tuple[list[TaskSummary], float]:
        for reading in wanted.searching(search):
            if headers := await survey.newest(opened, reading, limit + 1):
                break
        return [await read_summary(opened, it) for it in headers], opened.now()

    found, now = on_store(store, find)
    if as_json:
        say_json(found[:limit])
    elif found:
        say(listing(found[:limit], now))
    else:
        say(["No task matches."])
    if len(found) > limit:
        typer.echo(f"These are the newest {limit:,}. Raise --limit for more.", err=True)


@tasks.command()
def show(
    id: TaskId,
    whole: Annotated[bool, typer.Option("--all", help="Cut no list short.")] = False,
    values: Values = False,
    by: By = None,
    reason: Reason = "",
    store: StoreUrl = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """Say what a task waits for and what would help, with its steps, errors, webhooks and timeline."""
    id = _id_to_show(store, id, values, by, reason)
    report = _on_task(store, id, lambda opened: inspect_task(opened, id, values=values))
    option = store_option(store)
    if not as_json:
        return say(page(report, option, whole=whole))
    waits = [asdict(it) | asdict(advise(it, report.task, report.now, option)) for it in report.waits]
    return say_json(to_jsonable_python(report) | {"waits": waits})


@tasks.command()
def watch(
    id: TaskId,
    values: Values = False,
    by: By = None,
    reason: Reason = "",
    store: StoreUrl = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """Print a task's latest events, and then each new one until it ends."""
    id = _id_to_show(store, id, values, by, reason)
    option = store_option(store)
    _on_task(store, id, lambda opened: EventPrinter(opened, id, option, as_json=as_json, values=values).to_the_end())


@tasks.command()
def cancel(
    id: TaskId, by: By = None, reason: Reason = "", store: StoreUrl = DEFAULT_URL, as_json: AsJson = False
) -> None:
    """Cancel a task. It ends once its steps have returned, and its actions are settled and undone."""
    id = whole_id(store, id)
    task = _on_task(store, id, lambda opened: operator_on(opened, by).cancel(id, reason), writes=True)
    if as_json:
        say_json(task)
    elif task.state == State.CANCELED:
        say([f"Task {id} is canceled."])
    else:
        said = f"The cancel is stored. Task {id} will end {task.ending_as} once a worker has stopped it and put its"
        say([f"{said} actions in order. An action in doubt must still be resolved.", watch_command(id, store)])


@tasks.command()
def resolve(
    id: TaskId,
    done: Annotated[bool, typer.Option("--done", help="The action took effect, or was undone by hand.")] = False,
    result: Annotated[
        str | None, typer.Option(metavar="JSON", help="With --done: what it would have returned. Default: null.")
    ] = None,
    failed: Annotated[
        str | None, typer.Option(metavar="REASON", help="The action took no effect, and no longer can.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Only try again, as after restoring its code.")] = False,
    action: Annotated[str | None, typer.Option(help="Which action, if several are in doubt.")] = None,
    by: By = None,
    reason: Reason = "",
    store: StoreUrl = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """Settle a blocked task, and record who did."""
    if done + (failed is not None) + resume != 1:
        raise typer.BadParameter("Give exactly one of --done, --failed REASON and --resume.")
    if (result is not None and not done) or (action is not None and resume):
        raise typer.BadParameter("--result goes with --done, and --action with --done or --failed.")
    if failed is not None and not failed.strip():
        raise typer.BadParameter("Say why it failed.", param_hint="--failed")
    given = _json("null" if result is None else result) if done else failed
    who = operator_name(by)
    id = whole_id(store, id)

    async def settle(opened: Store) -> TaskSummary:
        nonlocal action
        operator = operator_on(opened, who)
        if resume:
            return await operator.resume(id, reason)
        action = await operator.action_in_doubt(id) if action is None else action
        return await operator.resolve(id, reason or failed or "", action, "done" if done else "failed", given)

    task = _on_task(store, id, settle, writes=True)
    if as_json:
        return say_json(task)
    did = "resumed it" if resume else f"resolved {action!r} as {'done' if done else 'failed'}"
    return say([f"Recorded that {who} {did}. Task {id} goes on when a worker takes it.", watch_command(id, store)])


@tasks.command()
def retry(
    id: OptionalId = None,
    state: Annotated[
        list[State] | None,
        typer.Option(metavar="STATE", case_sensitive=False, help="failed (the default), rejected or canceled."),
    ] = None,
    name: Name = None,
    owner: OwnerName = None,
    tenant: Tenant = None,
    since: Annotated[float | None, duration_option("Those that ended at most this long ago.")] = None,
    until: Annotated[float | None, duration_option("Those that ended at least this long ago.")] = None,
    version: Annotated[str | None, typer.Option(help="Run on this version of the task. Default: its own.")] = None,
    keep_done: Annotated[
        bool, typer.Option("--keep-done", help="Go on though it did actions in answer to its failure.")
    ] = False,
    keep_failures: Annotated[
        bool, typer.Option("--keep-failures", help="Do not run again the failed steps that it went on without.")
    ] = False,
    changed_children: Annotated[
        str,
        typer.Option(
            metavar="block|keep|start", help="For a child that has done an action, and now gets other arguments."
        ),
    ] = "block",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be kept.")] = False,
    yes: Yes = False,
    by: By = None,
    reason: Reason = "",
    store: StoreUrl = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """Run a failed task, or all that match, again: as a new task that keeps its finished steps and actions."""
    filters = [it for it in (state or None, name, owner, tenant, since, until) if it is not None]
    if (id is None) == (not filters) or "" in filters:
        raise typer.BadParameter("Give either an ID or filters, such as --state failed --since 2h. None may be empty.")
    if not set(state or ()) <= set(RETRIABLE):
        raise typer.BadParameter("Only failed, rejected and canceled tasks can be retried.", param_hint="--state")
    if version is not None and id is None and name is None:
        raise typer.BadParameter("Each task has its own versions, so add --name.", param_hint="--version")
    if changed_children not in get_args(ChangedChildren):
        raise typer.BadParameter("Choose block, keep or start.", param_hint="--changed-children")
    choices = Choices(keep_done, keep_failures, cast(ChangedChildren, changed_children))
    retrying = Retrying(store, operator_name(by), reason, version, choices, dry_run, as_json)
    if id is not None:
        key = whole_id(store, id)
        retried = _on_task(store, key, lambda opened: retrying.one(opened, key), writes=not dry_run)
        return retrying.tell_of_one(retried)
    wanted = survey.Filter.of(state or [State.FAILED], name, tenant, owner)
    raise typer.Exit(0 if retrying.many(wanted, since, until or 0, is_confirmed=yes) else 1)


@tasks.command()
def prune(
    older_than: Annotated[float, duration_option("How long ago they ended, such as 12h or 30d.")],
    dry_run: OnlyCount = False,
    by: By = None,
    reason: Reason = "",
    store: StoreUrl = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """Delete finished tasks and uploads for good. An unfinished task is never deleted."""

    async def remove(opened: Store) -> Counter[retention.Fate]:
        async with operator_on(opened, by).recording("prune", reason, f"older than {span(older_than)}"):
            return await retention.prune(opened, older_than, batch=256)

    if dry_run:
        fates = on_store(store, lambda opened: retention.prune(opened, older_than, batch=256, is_dry=True))
    else:
        fates = on_store(store, remove, writes=True)
    if as_json:
        return say_json({"dry_run": dry_run, **{fate: fates[fate] for fate in ("tasks", "uploads", "kept")}})
    removed, kept = ("Would remove", "Would keep") if dry_run else ("Removed", "Kept")
    say([f"{removed} {counted(fates['tasks'], 'finished task')} and {counted(fates['uploads'], 'upload')}."])
    if fates["kept"]:
        say([f"{kept} {fates['kept']:,} that an undelivered webhook or an unfinished turn of a conversation needs."])
    return None


@tasks.command()
def erase(
    id: OptionalId = None,
    owner: Annotated[str | None, typer.Option(metavar="TENANT/ACTOR", help="All of one owner.")] = None,
    tenant: Annotated[str | None, typer.Option(help="All of one tenant. With it, --owner is only the actor.")] = None,
    dry_run: OnlyCount = False,
    yes: Yes = False,
    wait: Annotated[
        float, duration_option("Give up on tasks after this long without progress.", "TIME")
    ] = f"{WAIT_SECONDS}s",  # type: ignore[assignment]  # it goes through the parser
    by: By = None,
    reason: Reason = "",
    store: StoreUrl = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """Delete a task, or all of an owner or a tenant, for good. Unfinished tasks are canceled and undone first."""
    erasing = Erasing(subject_of(id and whole_id(store, id), tenant, owner), store, as_json)
    if dry_run:
        return erasing.show_dry_run()
    if not yes:
        erasing.confirm()
    raise typer.Exit(0 if erasing.carry_out(operator_name(by), reason, wait) else 1)


tasks.command()(usage)
tasks.command()(approvals)
tasks.command()(audit)


def _on_task(url: str, id: str, work: Callable[[Store], Awaitable[T]], *, writes: bool = False) -> T:
    async def find(store: Store) -> T:
        with suppress(NotFound):
            if re.fullmatch("[0-9a-f]+", id):
                return await work(store)
        raise NotFound(
            f"There is no task {id!r} in {describe_store(url)}. "
            "Give its id, or the last 8 digits of that. Retention may have removed it."
        )

    return on_store(url, find, writes=writes)


def _id_to_show(url: str, given: str, values: bool, by: str | None, reason: str) -> str:
    """The whole id. A look at `values` is first entered in the audit log.

    That takes its own connection, because `watch` may keep the one that it reads on for days.
    """
    id = whole_id(url, given)
    if values:
        # Read first: opening an older store to write would upgrade it.
        _on_task(url, id, lambda opened: require_header(opened, id))
        _on_task(url, id, lambda opened: operator_on(opened, by).record_look(id, reason), writes=True)
    return id


def _json(text: str) -> object:
    try:
        return from_json(text.encode(), allow_inf_nan=False)
    except ValueError as error:
        hint = f"It is not JSON: {error}. Text needs quotes: --result {shlex.quote(json.dumps(text))}"
        raise typer.BadParameter(hint, param_hint="--result") from None
