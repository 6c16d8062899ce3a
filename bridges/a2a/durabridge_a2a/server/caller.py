"""What a transport and the handler tell each other about a request, in the SDK's call context."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from a2a.server.context import ServerCallContext

from durabridge.contract import Identity
from durabridge.server import Refusal
from durabridge_a2a.inserts import Inserts
from durabridge_a2a.server.aside import movable, step_aside, step_back

T = TypeVar("T")


@dataclass(slots=True)
class Caller:
    identity: Identity
    is_heavy: bool = False  # whether reading the request is too much work for the event loop
    inserts: Inserts | None = None  # if the reply is JSON
    base_url: Callable[[], str | None] = lambda: None  # of the HTTP routes, as this client reaches them
    keep_alive: Callable[[], None] = lambda: None  # from now on, since the reply will be a success
    skill: str | None = None  # that the URL names
    status_filter: object = None  # as it was sent: the SDK reads one that it does not know as none
    wants_reply: bool = True
    speaks_0_3: bool = False

    # From the handler:
    was_read: bool = False  # until then, whatever goes wrong is the fault of the request
    has_replied: bool = False  # with a stream's first event
    refusal: Refusal | None = None  # one that HTTP and gRPC have a status for, and the SDK has no error for

    async def run(self, dispatch: Coroutine[Any, Any, T]) -> T:
        """Await anything that leads to the handler in this way, so that it may step aside."""
        return await movable(dispatch, (self.identity.tenant_id, self.identity.actor_id))

    async def step_aside_if_heavy(self) -> None:
        if self.is_heavy:
            await step_aside()

    async def compute(self, function: Callable[..., T], *arguments: Any) -> T:
        """For work that grows with the request."""
        if not self.is_heavy:
            return function(*arguments)
        await step_aside()
        try:
            return function(*arguments)
        finally:
            await step_back()


def caller_of(context: ServerCallContext) -> Caller:
    caller: Caller = context.state["caller"]
    return caller
