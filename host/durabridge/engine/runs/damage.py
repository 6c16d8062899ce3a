"""What becomes of a task that needs a damaged value. To wait for it would keep a worker's slot for good."""

from durabridge.contract import NotFound, TaskKey, Unavailable
from durabridge.engine.task.applying import apply
from durabridge.engine.task.commands import Block, Checkpoint
from durabridge.engine.task.records import PROBLEM
from durabridge.stores import Damaged, Store


async def block(store: Store, key: TaskKey, lease: str, damage: Damaged) -> bool:
    """False if that could not be stored, as when the damage is in the task's own header."""
    problem = f"{damage} Restore it from a backup, then resume the task."
    try:
        await apply(store, key, Checkpoint(lease, records={("about", PROBLEM): problem.encode()}, ending=Block()))
    except (Unavailable, NotFound):
        return False
    return True
