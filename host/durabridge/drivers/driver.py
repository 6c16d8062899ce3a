"""`Driver`: the four operations, and what every driver can do once it has them."""

from collections.abc import Mapping
from typing import Any

from durabridge import App, Context
from durabridge.drivers.follower import Follower
from durabridge.drivers.interface import Operations
from durabridge.drivers.messages import Report
from durabridge.drivers.serving import Description, add_task, attach_files, failing_in_public


class Driver(Operations):
    """One kind of work on another engine, such as one workflow or one tool. See `docs/guides/drivers.md`."""

    def describe(self) -> Description:
        """How it is served, unless `app.add` says otherwise."""
        return Description()

    async def call(
        self,
        ctx: Context,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
        progress: bool = False,
        stream: bool = False,
    ) -> Report:
        """Do the work, durably, and return its last report. Raises `RemoteFailed`, `Expired` or `Declined`."""
        follower = Follower(ctx, name, self, timeout=timeout, progress=progress, stream=stream)
        return await follower.result(dict(arguments or {}))

    def add_to(self, app: App, /, **options: Any) -> None:
        """What `app.add` calls. `options` are the fields of `Description`, and the options of `app.task`."""
        add_task(app, self.describe(), self.serve, **options)

    async def serve(self, ctx: Context, arguments: Mapping[str, Any]) -> Any:
        """The function of the task that `app.add` makes."""
        with failing_in_public(ctx, "The service that does this work is not available."):
            report = await self.call(ctx, "work", arguments, progress=True, stream=True)
        await attach_files(ctx, report.files)
        return report.result
