"""`DBOSApplication`: one client of a system database, and the workflows that are served through it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

from dbos import DBOSClient
from dbos import error as errors

from durabridge import SetupError
from durabridge.drivers import Driver
from durabridge_adapters.dbos.asks import Ask
from durabridge_adapters.dbos.driver import DBOSWorkflow
from durabridge_adapters.workflows.driver import WorkflowOptions


class DBOSApplication:
    """`client` is the URL of the system database with the options of `DBOSClient`, or a `DBOSClient`."""

    def __init__(self, client: str | DBOSClient, /, **options: Any) -> None:
        if isinstance(client, DBOSClient):
            if options:
                raise SetupError("Options of DBOSClient go with a URL, and not with a client of your own.")
            self.client = client
            return
        # It is the task that waits out an outage, parked. The client would hold a thread for each.
        options = {"lazy": not options.get("use_listen_notify"), "retry_connection_errors": False, **options}
        try:
            self.client = DBOSClient(system_database_url=client, **options)
        except (TypeError, errors.DBOSException) as error:
            raise SetupError(f"DBOSClient refused its URL or its options: {error}") from None

    def workflow(
        self,
        workflow: str | Callable[..., Any],
        /,
        *,
        queue: str | None = None,
        asks: Sequence[Ask] = (),
        status: str | None = None,
        stream: str | None = None,
        enqueue: Mapping[str, Any] | None = None,
        **options: Unpack[WorkflowOptions],
    ) -> Driver:
        """A workflow's function, or its name, for `app.add`. `enqueue` has `EnqueueOptions`."""
        return DBOSWorkflow(self.client, workflow, queue, asks, status, stream, enqueue or {}, **options)
