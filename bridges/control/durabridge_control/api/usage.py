"""What a task or a tenant has used."""

from typing import Literal

from pydantic import Field

from durabridge.gateway import usage_texts
from durabridge_control.api.endpoint import ApiCall, Endpoint, Model


class Usage(Model):
    used: dict[str, str] = Field(description="By unit. Each amount is an exact decimal number, as text.")


class PeriodUsage(Usage):
    per: Literal["day", "week", "month"]
    label: str = Field(description="Such as 2027-03-01, 2027-W09 or 2027-03, in UTC.")


class TenantUsage(Model):
    periods: list[PeriodUsage]


async def get_usage(call: ApiCall) -> Usage:
    """Read what a task and its children have used so far."""
    view = await call.task()
    return Usage(used=usage_texts(await call.gateway.usage.of_task(view)))


async def get_tenant_usage(call: ApiCall) -> TenantUsage:
    """Read what your tenant has used in this day, week and month. It takes the scope `usage`."""
    found = await call.gateway.usage.of_tenant(call.identity)
    periods = [PeriodUsage(per=it.per, label=it.label, used=usage_texts(it.used)) for it in found]
    return TenantUsage(periods=periods)


ENDPOINTS = (
    Endpoint("GET", "/usage", get_tenant_usage, gives=TenantUsage),
    Endpoint("GET", "/{taskId}/usage", get_usage, gives=Usage),
)
