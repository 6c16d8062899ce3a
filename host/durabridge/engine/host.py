"""The ready `DurableProtocolHost`."""

from durabridge.contract import Admission, Identity, Operation, Task, TaskKey
from durabridge.engine.supervisor import StoreSupervisor


class Host:
    """Admits every caller, and lets owners do anything with their own tasks. Override what differs."""

    def __init__(self, supervisor: StoreSupervisor) -> None:
        self.supervisor = supervisor

    async def admit(self, identity: Identity, request: Admission) -> TaskKey:
        return await self.supervisor.create(identity, request)

    async def authorize(self, identity: Identity, task: Task, operation: Operation) -> bool:
        return True

    async def wake(self, key: TaskKey) -> None:
        await self.supervisor.wake(key)
