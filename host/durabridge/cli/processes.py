"""The life of a `serve` or `worker` process: start, announce, wait for a signal, hand tasks back."""

import asyncio
import gc
import os
import signal
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from functools import partial
from types import FrameType
from typing import Any, Final, Literal, TextIO, TypeAlias, cast

import uvicorn
from uvicorn.loops.auto import auto_loop_factory

from durabridge.app import App
from durabridge.cli.connections import Connections, fit_descriptors
from durabridge.cli.listener import BACKLOG, Listener
from durabridge.cli.loading import describe
from durabridge.contract import SetupError, message_parameter
from durabridge.server import HostApp, Service, health
from durabridge.server.loopback import is_loopback
from durabridge.stores import describe_store

WorkerMode: TypeAlias = bool | Literal["wake"]

DRAIN_SECONDS: Final = 5
GC_THRESHOLDS: Final = (10_000, 2, 2)
"""Most of a request's objects die before a collection, and those that outlive one are not kept for long."""


class StopEvent(asyncio.Event):
    """Set when the process should stop. `is_planned` means SIGTERM, as from a process manager, so the server drains
    first.
    """

    is_planned = False


def serve(app: App | HostApp, host: str, port: int, *, worker: WorkerMode) -> None:
    if app.auth is None and not is_loopback(host):
        raise SetupError(
            f"Serving on {host or 'every address'} needs an authenticator, from --tokens, --jwks-url or App(auth=...). "
            "Without one, use --host 127.0.0.1."
        )
    listener = Listener(host, port, "--port")
    origin = listener.origin
    app.settings = fit_descriptors(app.settings)
    drain_seconds = app.settings.drain_seconds
    if drain_seconds is None:  # no load balancer reaches a loopback address from elsewhere
        drain_seconds = 0 if is_loopback(host) else DRAIN_SECONDS

    async def main(stop: StopEvent) -> None:
        async with _running(app, worker=worker, bridges=True) as service:
            lines = {"Address": origin} if app.public_url else {}
            base = (app.public_url or origin).rstrip("/")
            lines |= {label: base + path if path.startswith("/") else path for label, path in service.paths.items()}
            lines |= {name: f"off: {reason}" for name, reason in service.missing.items()}
            lines["Access"] = "by credentials" if app.auth else "programs on this machine only"
            if not worker:
                lines["Worker"] = "none here: start `durabridge worker`"
            if _takes_any_message(service):
                lines["Try"] = f'durabridge call {base} "Hello"' + (" --token TOKEN" if app.auth else "")
            listener.open()
            _announce(f"Serving {app.name}", app, service, lines)
            await _serve_until(stop, app, service, listener, drain_seconds)

    with listener.socket:
        _run(main)


def take_stdout() -> TextIO:
    """Returns the real standard output. From here on, whatever anyone prints goes to standard error."""
    wire = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
    os.dup2(2, 1)
    return wire


def serve_stdio(app: App | HostApp, wire: TextIO, *, worker: WorkerMode) -> None:
    async def main(stop: StopEvent) -> None:
        async with _running(app, worker=worker, bridges=True) as service:
            [bridge] = service.bridges.values()
            assert bridge.stdio is not None
            serving = asyncio.ensure_future(bridge.stdio(wire))
            serving.add_done_callback(lambda _: stop.set())
            _announce(f"Serving {app.name} on standard input and output", app, service, {})
            await stop.wait()
        if not serving.done():
            os._exit(0)  # the tasks are handed back, and nothing else can stop a thread that reads standard input
        await serving

    _run(main)


def work(app: App, worker: WorkerMode, host: str, health_port: int | None) -> None:
    listener = None if health_port is None else Listener(host, health_port, "--health-port")

    async def main(stop: StopEvent) -> None:
        async with _running(app, worker=worker, bridges=False) as service:
            lines = {"Health": listener.origin + health.READY} if listener else {}
            if not app.settings.runs_every_task:
                lines["Tasks"] = ", ".join(filter(app.settings.runs, app.registry.latest)) or "none"
            if listener:
                listener.open()
            _announce(f"Working for {app.name}", app, service, lines)
            await (_serve_until(stop, app, service, listener) if listener else stop.wait())

    with listener.socket if listener else nullcontext():
        _run(main)


async def _serve_until(
    stop: StopEvent, app: App | HostApp, service: Service, listener: Listener, drain_seconds: float = 0
) -> None:
    connections = Connections(app.settings)
    config = uvicorn.Config(
        app.asgi(),
        http=cast(Any, connections.protocol),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        backlog=BACKLOG,
        timeout_keep_alive=75,  # longer than a retry hint or a proxy's idle time, or their next request meets our close
        timeout_graceful_shutdown=int(app.settings.recheck_seconds) + 3,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve(listener.descriptors()))
    serving.add_done_callback(lambda _: stop.set())
    await stop.wait()
    if stop.is_planned:  # a load balancer goes on sending for a while after it is told
        service.probes.is_draining = connections.is_draining = True
        await asyncio.sleep(drain_seconds)
    if stop.is_planned and server.started:
        protocol = partial(connections.protocol, config=config, server_state=server.server_state, app_state={})
        for late in listener.close_after(server.servers):
            with suppress(OSError):
                await asyncio.get_running_loop().connect_accepted_socket(protocol, late)
        await connections.let_newcomers_ask()
    service.site.gateway.close()
    server.should_exit = True
    await serving


class _Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        """Leaves signals to `_run`, which must also handle them before uvicorn starts and after it stops."""
        return nullcontext()


@asynccontextmanager
async def _running(app: App | HostApp, *, worker: WorkerMode, bridges: bool) -> AsyncIterator[Service]:
    async with AsyncExitStack() as stack:
        try:
            if isinstance(app, HostApp):
                service = await stack.enter_async_context(app.running())
            else:
                service = (await stack.enter_async_context(app.running(worker=worker, bridges=bridges))).service
        except SetupError:
            raise
        except Exception as error:  # from the user's lifespan or host
            raise SetupError(f"{app.name} did not start: {describe(error)}") from error
        for bridge in service.bridges.values():
            bridge.tune_process()
        tune_garbage_collector()
        yield service


def tune_garbage_collector() -> None:
    gc.freeze()  # otherwise every full collection walks all that the SDKs have loaded, for tens of milliseconds
    gc.set_threshold(*GC_THRESHOLDS)


def _run(main: Callable[[StopEvent], Coroutine[Any, Any, None]]) -> None:
    async def until_signalled() -> None:
        stop = StopEvent()
        loop = asyncio.get_running_loop()

        def on_signal(number: int, frame: FrameType | None) -> None:
            for it in (signal.SIGINT, signal.SIGTERM):  # a second one ends the process at once
                signal.signal(it, signal.SIG_DFL)
            stop.is_planned = number == signal.SIGTERM
            loop.call_soon_threadsafe(stop.set)

        signal.signal(signal.SIGINT, on_signal)
        signal.signal(signal.SIGTERM, on_signal)
        await main(stop)

    with asyncio.Runner(loop_factory=auto_loop_factory()) as runner:
        runner.run(until_signalled())


def _takes_any_message(service: Service) -> bool:
    """Whether a client needs to say nothing but its text, as to an agent."""
    schemas = [spec.input_schema for spec in service.site.gateway.catalogue()]
    if len(schemas) != 1 or not {"a2a", "mcp"} & service.bridges.keys():
        return False
    return schemas[0].get("required") == [message_parameter(schemas[0])]


def _announce(title: str, app: App | HostApp, service: Service, lines: Mapping[str, str]) -> None:
    gateway = service.site.gateway
    unreachable = "" if service.site.auth else ", which nobody has without an authenticator"
    scoped = [f"{spec.name} (needs {' and '.join(spec.scopes)}{unreachable})" for spec in gateway.scoped_tasks()]
    tasks = ", ".join([*(spec.name for spec in gateway.catalogue()), *scoped]) or "none registered"
    store = describe_store(app.store) if isinstance(app, App) and isinstance(app.store, str) else "the app's own"
    lines = {"Tasks": tasks, **lines, "Store": store}
    width = max(map(len, lines))
    print("\n".join([title, *(f"  {label:{width}}  {text}" for label, text in lines.items())]), flush=True)
