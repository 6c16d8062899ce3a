"""What a transport tells the handler about a request, in the SDK's call context."""

from collections.abc import Callable
from dataclasses import dataclass

from a2a.server.context import ServerCallContext

from durabridge.contract import Identity


@dataclass(slots=True)
class Caller:
    identity: Identity
    base_url: Callable[[], str | None] = lambda: None  # of the HTTP routes, as this client reaches them
    skill: str | None = None  # that the URL names
    status_filter: object = None  # as it was sent: the SDK reads one that it does not know as none
    wants_reply: bool = True
    speaks_0_3: bool = False


def caller_of(context: ServerCallContext) -> Caller:
    caller: Caller = context.state["caller"]
    return caller
