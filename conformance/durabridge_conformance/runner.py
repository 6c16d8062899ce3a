"""Runs checks against a deployment. Whatever the deployment does, each check ends in a `Result`."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import Any, Final, Literal

import httpx2

from durabridge_conformance.bindings import PROTOCOL_OF
from durabridge_conformance.checks import CHECKS, Check
from durabridge_conformance.discovery import discover_all, until_back
from durabridge_conformance.outcomes import CannotRun, Failed, Skipped
from durabridge_conformance.probe import FORGER, NOBODY, OTHER, OWNER, Deployment, Probe, unique
from durabridge_conformance.receiver import listening
from durabridge_conformance.restart import Restart
from durabridge_conformance.target import Target
from durabridge_conformance.traffic import Caller, new_transcript, root_cause

AT_ONCE: Final = 8
TIMEOUTS_A_CHECK: Final = 4
SHOWN_EXCHANGES: Final = 2


@dataclass(frozen=True, slots=True)
class Result:
    """All of its text is safe to print. `left` has the tasks that could not be canceled.

    A skipped check has what it `needs`, or else the user's `excuse`.
    """

    check: Check
    outcome: Literal["passed", "failed", "skipped"]
    seconds: float = 0
    needs: str = ""
    excuse: str = ""
    expected: str = ""
    got: str = ""
    exchanges: tuple[tuple[str, str], ...] = ()
    left: tuple[str, ...] = ()

    @property
    def why_skipped(self) -> str:
        return f"needs {self.needs}" if self.needs else self.excuse and f"on request: {self.excuse}"


def select(
    only: Sequence[str] = (), skip: Sequence[str] = (), levels: Sequence[str] = (), bindings: Sequence[str] = ()
) -> list[Check]:
    for pattern in (*only, *skip):
        if not any(check.matches(pattern) for check in CHECKS):
            raise CannotRun(f"No check matches {pattern!r}. See them all with --list.")
    if unknown := set(bindings) - PROTOCOL_OF.keys():
        raise CannotRun(f"No binding is named {min(unknown)!r}. They are: {', '.join(PROTOCOL_OF)}.")
    return [
        check
        for check in CHECKS
        if any(check.matches(it) for it in only or ["*"])
        and not any(check.matches(it) for it in skip)
        and check.rule.level in (levels or [check.rule.level])
        and check.binding in (bindings or PROTOCOL_OF)
    ]


async def run(
    target: Target, checks: Sequence[Check], report: Callable[[Result], object] = lambda _: None
) -> list[Result]:
    """Calls `report` with each result as it comes. Checks of bindings that the server does not offer are left out."""
    tls = httpx2.create_ssl_context()
    tokens = {OWNER: target.token, OTHER: target.other_token, NOBODY: None, FORGER: unique()}
    results: dict[Check, Result] = {}
    slots = asyncio.Semaphore(AT_ONCE)

    async def run_one(check: Check, restart: Restart | None = None) -> None:
        probe: Probe[Any] = Probe(deployment, check.binding, restart)
        try:
            async with AsyncExitStack() if restart else slots:
                await _run_check(check, probe, note)
        finally:
            if restart:
                restart.ready(probe)

    def note(result: Result) -> None:
        results[result.check] = result
        report(result)

    async def restart_and_wait() -> None:
        assert target.restart
        if not all(check in results for check in restarting):
            await target.restart()
            await until_back(deployment)

    async with AsyncExitStack() as stack:
        clients = {
            caller: await stack.enter_async_context(Caller(caller, token, target.patience, tls))
            for caller, token in tokens.items()
        }
        deployment = Deployment(target, clients)
        if target.receiver:
            deployment.receiver = await stack.enter_async_context(listening(target.receiver, target.receiver_url))
        await discover_all(deployment, {check.binding for check in checks})
        # A broken binding's discovery check always runs. Otherwise the binding would show only skips, and no failure.
        failing = [it for it in CHECKS if it.name == "discovery" and it.binding in deployment.broken]
        checks = [it for it in dict.fromkeys([*failing, *checks]) if it.binding in deployment.endpoints]
        for check in checks:
            excuses = [why for pattern, why in target.excuses.items() if check.matches(pattern)]
            if excuses:
                note(Result(check, "skipped", excuse=target.shown(excuses[0])))
        wanted = [check for check in checks if check not in results]
        restarting = [check for check in wanted if check.needs_restart and target.restart]
        try:
            async with asyncio.TaskGroup() as group:
                for check in wanted:
                    if check not in restarting:
                        group.create_task(run_one(check))
            if restarting:
                restart = Restart(len(restarting))
                async with asyncio.TaskGroup() as group:
                    group.create_task(restart.perform(restart_and_wait))
                    for check in restarting:
                        group.create_task(run_one(check, restart))
        except* CannotRun as errors:
            raise root_cause(errors) from None
    return [results[check] for check in checks]


async def _run_check(check: Check, probe: Probe[Any], note: Callable[[Result], None]) -> None:
    """Even a check that is interrupted cancels its tasks and reports a result."""
    began = time.monotonic()
    result = Result(check, "skipped", needs="a run that is not cut short")
    try:
        result = await _result_of(check, probe)
    finally:
        seconds = time.monotonic() - began
        left = await probe.started.stop_all(probe.target.patience)
        note(replace(result, seconds=seconds, left=tuple(map(probe.target.shown, left))))


async def _result_of(check: Check, probe: Probe[Any]) -> Result:
    deployment, target = probe.deployment, probe.target
    exchanges = new_transcript()
    timeout = target.timeout + (target.restart_timeout if check.needs_restart else 0)
    limit = TIMEOUTS_A_CHECK * target.pace * timeout
    try:
        if check.needs_restart and not target.restart:
            raise Skipped("--restart-cmd")
        if check.binding in deployment.needs:
            raise Skipped(deployment.needs[check.binding])
        if check.binding in deployment.broken and check.name != "discovery":
            raise Skipped(f"{replace(check, name='discovery').id} to pass")
        async with asyncio.timeout(limit):
            await check.body(probe)
    except Exception as error:
        cause = root_cause(error)
        if isinstance(cause, Skipped):
            return Result(check, "skipped", needs=str(cause))
        failure = _as_failure(cause, limit)
        shown = tuple((target.shown(it.request), target.shown(it.reply)) for it in exchanges[-SHOWN_EXCHANGES:])
        return Result(
            check, "failed", expected=target.shown(failure.expected), got=target.shown(failure.got), exchanges=shown
        )
    return Result(check, "passed")


def _as_failure(error: BaseException, limit: float) -> Failed:
    match error:
        case Failed():
            return error
        case httpx2.TimeoutException():
            return Failed("a reply in time (see --timeout)", "silence")
        case TimeoutError():
            return Failed(f"an end to the check within {limit:g} s", "a server that keeps it waiting")
    return Failed("a valid, successful reply", f"{type(error).__name__}: {error}")
