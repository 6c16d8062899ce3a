"""`TemporalService`: one connection, and the workflows that are served through it."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Unpack

from temporalio.client import Client

from durabridge import SetupError
from durabridge.drivers import Driver, Unreachable
from durabridge.logs import logger
from durabridge_adapters.temporal.asks import Ask, Handler
from durabridge_adapters.temporal.driver import TemporalWorkflow
from durabridge_adapters.workflows.driver import WorkflowOptions


class TemporalService:
    """`client` is an address with the options of `Client.connect`, a `Client`, or an async function that makes one."""

    def __init__(self, client: str | Client | Callable[[], Awaitable[Client]], /, **options: Any) -> None:
        if options and not isinstance(client, str):
            raise SetupError("Options of Client.connect go with an address, and not with a client of your own.")
        try:
            inspect.signature(Client.connect).bind(client, **options)
        except TypeError as error:
            raise SetupError(f"Client.connect {error}.") from None
        self._client = client
        self._options = options

    def workflow(
        self,
        run: Handler,
        /,
        *,
        task_queue: str,
        asks: Sequence[Ask] = (),
        status: Handler | None = None,
        cleanup_seconds: float = 600,
        start: Mapping[str, Any] | None = None,
        **options: Unpack[WorkflowOptions],
    ) -> Driver:
        """A workflow's run method, or its name, for `app.add`. `start` has options of `Client.start_workflow`."""
        starting = {**(start or {}), "task_queue": task_queue}
        return TemporalWorkflow(self.connected, run, asks, status, cleanup_seconds, starting, **options)

    async def connected(self) -> Client:
        """Connects on first use. Raises `Unreachable`."""
        given = self._client
        if isinstance(given, Client):
            return given
        try:
            client = await (Client.connect(given, **self._options) if isinstance(given, str) else given())
        except Exception as error:
            logger.warning("Could not connect to Temporal: %s", error)
            raise Unreachable("Temporal cannot be reached.") from error
        self._client = client
        return client
