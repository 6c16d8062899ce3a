"""The ready `DurableProtocolHost`."""

from typing import TYPE_CHECKING, Generic, TypeVar

from durabridge.contract import Admission, Identity, Operation, Supervisor, Task, TaskKey

if TYPE_CHECKING:
    import typing_extensions

    from durabridge.engine.supervisor import StoreSupervisor

    # A plain `class Mine(Host)` is over the engine, whose `create` takes more options than the contract's.
    S = typing_extensions.TypeVar("S", bound=Supervisor, default=StoreSupervisor)
else:
    S = TypeVar("S", bound=Supervisor)  # which takes no default before Python 3.13


class Host(Generic[S]):
    """Admits every caller, and lets owners do anything with their own tasks. Override what differs."""

    def __init__(self, supervisor: S) -> None:
        self.supervisor = supervisor

    async def admit(self, identity: Identity, request: Admission) -> TaskKey:
        return await self.supervisor.create(identity, request)

    async def authorize(self, identity: Identity, task: Task, operation: Operation) -> bool:
        return True

    async def wake(self, key: TaskKey) -> None:
        if hasattr(self.supervisor, "wake"):  # `TakesWakes`, which is optional
            await self.supervisor.wake(key)
