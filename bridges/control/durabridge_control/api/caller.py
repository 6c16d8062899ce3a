"""Who the server takes the caller to be."""

from durabridge_control.api.endpoint import ApiCall, Endpoint, Model


class Caller(Model):
    tenant_id: str
    actor_id: str
    scopes: list[str]


async def get_caller(call: ApiCall) -> Caller:
    """Read who your credentials say you are."""
    identity = call.identity
    return Caller(tenant_id=identity.tenant_id, actor_id=identity.actor_id, scopes=list(identity.scopes))


ENDPOINTS = (Endpoint("GET", "/me", get_caller, gives=Caller),)
