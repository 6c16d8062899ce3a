"""What a client may read of usage, beyond the total in a task's view."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Final

from durabridge.contract import Identity, KeepsUsage, PeriodUsage, Refused, Supervisor
from durabridge.gateway.views import TaskView

TENANT_SCOPE: Final = "usage"
"""A tenant's actors may be strangers to each other, so not every one of them may read what they all use."""


class Usage:
    def __init__(self, supervisor: Supervisor) -> None:
        self._keeper = supervisor if isinstance(supervisor, KeepsUsage) else None

    async def of_task(self, view: TaskView) -> dict[str, Decimal]:
        """With that of the children which are still running. Whoever has the view may read this."""
        if self._keeper is None or view.status.state.is_terminal:
            return view.usage
        return await self._keeper.usage(view.key)

    async def of_tenant(self, identity: Identity) -> Sequence[PeriodUsage]:
        if self._keeper is None:
            raise Refused("This server keeps no record of usage.")
        if TENANT_SCOPE not in identity.scopes:
            raise Refused(f"A tenant's usage is shown only to callers with the scope {TENANT_SCOPE!r}.")
        return await self._keeper.tenant_usage(identity.tenant_id)


def usage_texts(usage: dict[str, Decimal]) -> dict[str, str]:
    """For JSON, whose numbers most readers round."""
    return {unit: f"{amount:f}" for unit, amount in sorted(usage.items())}
