"""Finds out whether a deployment is there, lets us in, and what it offers."""

import asyncio
import time
from contextlib import suppress

import httpx2

from durabridge_conformance.drivers import DRIVERS, Driver
from durabridge_conformance.drivers.started import Started
from durabridge_conformance.jobs import Job
from durabridge_conformance.outcomes import CannotRun, Failed
from durabridge_conformance.probe import OTHER, OWNER, Deployment, Probe, unique
from durabridge_conformance.traffic import Exchange, root_cause, transcript


async def discover_all(deployment: Deployment) -> None:
    """A server that is not there, or does not let us in, cannot be checked. One that answers wrongly can."""

    async def discover(protocol: str) -> None:
        transcript.set(exchanges := list[Exchange]())
        try:
            await discover_protocol(deployment, protocol)
        except Exception as error:
            if isinstance(cause := root_cause(error), CannotRun):
                raise cause from None
            if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.InvalidURL):
                where = exchanges[-1].request.split()[1] if exchanges else f"the --{protocol} URL"
                raise CannotRun(f"Cannot connect to {where}: {cause or 'no answer'}") from None
            if exchanges and exchanges[-1].status in (401, 403):
                option = "--other-token" if f"(as {OTHER}" in exchanges[-1].request else "--token"
                raise CannotRun(f"The server at --{protocol} wants a valid {option}: {exchanges[-1].reply}") from None
            deployment.broken.add(protocol)

    for outcome in await asyncio.gather(*map(discover, DRIVERS), return_exceptions=True):
        if outcome:
            raise outcome
    job = deployment.target.job
    for protocol in {"a2a", "mcp"} - deployment.broken:
        for endpoint in deployment.endpoints[protocol]:
            if job and job.name not in endpoint.tasks:
                offered = ", ".join(sorted(endpoint.tasks)) or "nothing"
                raise CannotRun(f"{endpoint.url} has no task named {job.name!r}. It offers: {offered}.")
        if job and deployment.endpoints[protocol]:
            await _try_out(Probe(deployment, protocol), job)


async def _try_out(probe: Probe[Driver], job: Job) -> None:
    """Arguments that the task does not take are the user's mistake, and no breach by the server."""
    transcript.set(exchanges := list[Exchange]())
    is_refused = False
    with suppress(Exception):  # a check will meet that too, and say more
        reply = await asyncio.wait_for(probe.me.attempt_start(job, unique()), probe.patience)
        is_refused = reply.is_refusal or bool(reply.result.get("isError"))
    said = exchanges[0].reply if exchanges else ""
    await probe.started.stop_all(probe.patience)
    if is_refused:
        raise CannotRun(f"Over {probe.protocol}, {job.name} does not start with these --arguments: {said}")


async def discover_protocol(deployment: Deployment, protocol: str) -> None:
    """A card is public, so a read shows whether each token is good: one that is not would pass for isolation."""
    callers = [OWNER, OTHER] if deployment.target.other_token else [OWNER]
    for endpoint in deployment.endpoints[protocol]:
        async with asyncio.timeout(2 * deployment.target.patience):
            await DRIVERS[protocol](endpoint, deployment.clients[OWNER], Started()).discover()
            for caller in callers:
                reply = await DRIVERS[protocol](endpoint, deployment.clients[caller], Started()).attempt(
                    "read", unique()
                )
                if reply.status in (401, 403) or reply.status >= 500:
                    raise Failed("a server that takes requests", f"the status {reply.status}")


async def until_back(deployment: Deployment) -> None:
    """If it never comes back, the checks go on and fail."""
    deadline = time.monotonic() + deployment.target.restart_timeout
    for protocol in DRIVERS.keys() - deployment.broken:
        while time.monotonic() < deadline:
            try:
                await discover_protocol(deployment, protocol)
                break
            except Exception:
                await asyncio.sleep(0.1)
