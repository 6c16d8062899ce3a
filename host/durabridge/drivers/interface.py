"""What a driver must do: start, observe, answer and cancel. Each is one request, with no waiting and no memory."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from durabridge import Retry
from durabridge.drivers.errors import Refusal
from durabridge.drivers.messages import Order, Reply, Report


class Operations(ABC):
    """Any call may be the first in its process, so all that a driver remembers goes in a report's `cursor`."""

    address: str = ""
    """Names the work, and holds no secret. A task is blocked if this changes while it follows the work."""
    idempotent: bool = False
    """Whether a start or an answer that is sent again, with the same id, finds the first and does nothing more."""
    retry: Retry = Retry(attempts=100, max_delay=60)
    """For a start or an answer that does not arrive, or is in doubt."""
    poll_seconds: float = 5
    """The longest pause between two looks."""
    answers_together: bool = False
    """Whether answers are held back until every open question has one."""
    takes_declines: bool = False
    """Whether the driver is told of a declined or expired question. If not, the work is canceled.

    A denied approval is always passed on.
    """
    reuses_question_ids: bool = False
    """Whether a question that is still shown a minute after its answer is asked again. If not, it never is."""
    records_cursor: bool = False
    """Whether a look is recorded for its new `cursor` alone, so that the next need not cover the same ground."""
    report_type: ClassVar[type[Report]] = Report

    @abstractmethod
    async def start(self, order: Order, /) -> Report:
        """Raises `Unreachable` or `Refusal` only if the work has certainly not started."""

    @abstractmethod
    async def observe(self, last: Report, /) -> Report:
        """Where the work stands now. Raises `Lost` if it is gone. Any other error is waited out."""

    async def answer(self, reply: Reply, /) -> Report | None:
        """Raises as `start` does. After a `Refusal` the question is asked again, with the reason.

        A report that it returns is the `last` of the next `observe`.
        """
        raise Refusal("This work takes no answers.")

    @abstractmethod
    async def cancel(self, last: Report, /) -> bool:
        """Ask the work to stop, perhaps not for the first time. True if `observe` will show when it has."""

    async def find(self, request: Order | Reply, /) -> Report | None:
        """What a start or an answer in doubt came to. None if it cannot tell, or the request may yet arrive."""
        return None

    def can_find(self, request: Order | Reply, /) -> bool:
        """Whether `find` can help. If not, a request in doubt that cannot be repeated blocks the task at once."""
        return type(self).find is not Operations.find

    async def is_idempotent(self) -> bool:
        """For a driver that has to ask the other side. The answer is recorded once for each call."""
        return self.idempotent

    def compared(self, request: Order | Reply, /) -> Any:
        """The data that must be the same in a replay, or the task is blocked."""
        if isinstance(request, Order):
            return self.address, request.arguments
        return self.address, [(it.question.id, it.value) for it in request.answers]
