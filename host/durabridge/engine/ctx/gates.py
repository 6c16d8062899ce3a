"""What may hold a try back before it begins: its limits, and then its budgets.

A gate comes before the step's timeout starts, and before an action's intent. A step that is held back waits as it
does between two tries, so its task can park.
"""

from typing import Protocol

from durabridge.engine.runs.waits import Wait


class Gate(Protocol):
    """Belongs to one step, and serves all of its tries in a run."""

    async def enter(self) -> bool:
        """False if the step must wait. A `TaskError` refuses it, and becomes its outcome.

        This is not called for the tries that find out what became of an action.
        """

    def held(self, wait: Wait) -> Wait:
        """The wait before the next try: this one, or one that holds it back for longer."""

    def release(self) -> None:
        """The try is over, or never began. This is called whether or not it had entered, and perhaps twice."""

    def give_up(self) -> None:
        """The function no longer waits for the step."""
