"""Whose data is erased."""

import re
from dataclasses import dataclass
from typing import Self

from durabridge.contract import Identity, Task, TaskKey


@dataclass(frozen=True, slots=True)
class Subject:
    """A tenant, an actor in it, or a task and its children. Build it with `of`: to a store, None matches everything."""

    tenant: str | None = None
    actor: str | None = None
    task: TaskKey | None = None

    @classmethod
    def of(cls, *, tenant: str | None = None, owner: Identity | None = None, task: TaskKey | None = None) -> Self:
        if sum(it is not None for it in (tenant, owner, task)) != 1:
            raise ValueError("Say what to erase with exactly one of tenant, owner and task.")
        if owner is not None:
            if not isinstance(owner, Identity):
                raise ValueError(f"The owner is an Identity(tenant_id, actor_id), not {owner!r}.")
            return cls(owner.tenant_id, owner.actor_id)
        if task is not None:
            if not (isinstance(task, str) and re.fullmatch("[0-9a-f]{34}", task)):
                raise ValueError(f"{task!r} is not a task's whole id.")
            return cls(task=task)
        if not (isinstance(tenant, str) and tenant):
            raise ValueError(f"The tenant must be a non-empty string, not {tenant!r}.")
        return cls(tenant)

    def includes(self, task: Task) -> bool:
        if self.task:
            return self.task in (task.key, *task.lineage)
        return task.owner.tenant_id == self.tenant and self.actor in (None, task.owner.actor_id)

    def __str__(self) -> str:
        if self.task:
            return f"task {self.task}"
        return f"owner {self.actor!r} of tenant {self.tenant!r}" if self.actor else f"tenant {self.tenant!r}"
