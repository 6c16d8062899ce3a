"""Finds out whether a deployment is reachable, whether it accepts the tokens, and which bindings it offers."""

import asyncio
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

import httpx2

from durabridge_conformance.bindings import BINDINGS, MAIN
from durabridge_conformance.drivers import DRIVERS, Driver, Endpoint
from durabridge_conformance.drivers.started import Started
from durabridge_conformance.jobs import Job
from durabridge_conformance.outcomes import CannotRun, Failed, NotOffered, Skipped
from durabridge_conformance.probe import OTHER, OWNER, Deployment, Probe, unique
from durabridge_conformance.traffic import Exchange, new_transcript, root_cause


async def discover_all(deployment: Deployment, wanted: Collection[str]) -> None:
    """Looks for the `wanted` bindings, and for each protocol's main one, which other protocols' checks use."""
    searches = [
        _discover_protocol(deployment, protocol, [it for it in bindings if it in (*wanted, *MAIN)])
        for protocol, bindings in BINDINGS.items()
        if deployment.target.urls.get(protocol)
    ]
    for outcome in await asyncio.gather(*searches, return_exceptions=True):
        if outcome:
            raise outcome
    if job := deployment.target.job:
        for protocol in ("a2a", "mcp"):
            if binding := deployment.first_usable(protocol):
                await _try_out(Probe(deployment, binding), job)


async def _discover_protocol(deployment: Deployment, protocol: str, bindings: Sequence[str]) -> None:
    """Ends the run if the server is unreachable or refuses a token on the first binding that it offers.

    Any other problem only marks that binding as broken, and its discovery check then reports the failure.
    """
    absences = []
    for binding in bindings:
        is_first = not deployment.endpoints.keys() & bindings
        endpoints = endpoints_of(deployment, protocol)
        exchanges = new_transcript()
        try:
            await discover_binding(deployment, binding, endpoints)
        except Exception as error:
            cause = root_cause(error)
            if isinstance(cause, NotOffered):
                absences.append(str(cause))
                continue
            if is_first:
                _raise_if_hopeless(cause, exchanges, protocol)
            if isinstance(cause, Skipped):
                deployment.needs[binding] = str(cause)
            else:
                deployment.broken.add(binding)
        deployment.endpoints[binding] = endpoints
    if len(absences) == len(bindings):
        raise CannotRun(absences[0])


def _raise_if_hopeless(cause: BaseException, exchanges: Sequence[Exchange], protocol: str) -> None:
    if isinstance(cause, CannotRun):
        raise cause from None
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.InvalidURL):
        where = exchanges[-1].request.split()[1] if exchanges else f"the --{protocol} URL"
        raise CannotRun(f"Cannot connect to {where}: {cause or 'no answer'}") from None
    if exchanges and exchanges[-1].status in (401, 403):
        option = "--other-token" if f"(as {OTHER}" in exchanges[-1].request else "--token"
        raise CannotRun(f"The server at --{protocol} wants a valid {option}: {exchanges[-1].reply}") from None


async def _try_out(probe: Probe[Driver], job: Job) -> None:
    """Ends the run if the server refuses the user's --task or --arguments, since that is not the server's fault."""
    for endpoint in probe.deployment.endpoints[probe.binding]:
        if job.name not in endpoint.tasks:
            offered = ", ".join(sorted(endpoint.tasks)) or "nothing"
            raise CannotRun(f"{endpoint.url} has no task named {job.name!r}. It offers: {offered}.")
    exchanges = new_transcript()
    is_refused = False
    with suppress(Exception):  # a check will hit the same error, and report it in more detail
        reply = await asyncio.wait_for(probe.me.attempt_start(job, unique()), probe.patience)
        is_refused = reply.is_refusal or bool(reply.result.get("isError"))
    said = exchanges[0].reply if exchanges else ""
    await probe.started.stop_all(probe.patience)
    if is_refused:
        raise CannotRun(f"Over {probe.protocol}, {job.name} does not start with these --arguments: {said}")


def endpoints_of(deployment: Deployment, protocol: str) -> list[Endpoint]:
    """Returns new endpoints, which are not yet discovered."""
    urls, addresses = deployment.target.urls[protocol], deployment.target.grpc
    return [Endpoint(url, grpc=addresses[at] if at < len(addresses) else "") for at, url in enumerate(urls)]


async def discover_binding(deployment: Deployment, binding: str, endpoints: Sequence[Endpoint]) -> None:
    """Also tries a read with each token. An invalid one would make the isolation checks pass for the wrong reason."""
    callers = [OWNER, OTHER] if deployment.target.other_token else [OWNER]
    for endpoint in endpoints:
        drivers = [DRIVERS[binding](endpoint, deployment.clients[caller], Started()) for caller in callers]
        async with asyncio.timeout(2 * deployment.target.patience):
            try:
                await drivers[0].discover()
            except NotOffered as absence:
                if endpoint is endpoints[0]:
                    raise
                raise Failed("replicas that all offer the same", str(absence)) from None
            for driver in drivers:
                reply = await driver.attempt("read", unique())
                if reply.status in (401, 403) or reply.status >= 500:
                    raise Failed("a server that takes requests", f"the status {reply.status}")


async def until_back(deployment: Deployment) -> None:
    """Waits for the deployment after a restart. If it never comes back, the checks go on and fail."""
    deadline = time.monotonic() + deployment.target.restart_timeout * deployment.target.pace
    for binding in deployment.usable:
        while time.monotonic() < deadline:
            try:
                await discover_binding(deployment, binding, deployment.endpoints[binding])
                break
            except Exception:
                await asyncio.sleep(0.1)
