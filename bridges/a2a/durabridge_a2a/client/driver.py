"""An A2A agent as a driver. An order's arguments are the `parts`, `skill` and `conversation_id` of its message."""

from a2a.utils.errors import TaskNotFoundError

from durabridge import ActionFailed, Retry
from durabridge.drivers import Driver, Lost, Order, Reply, Report
from durabridge_a2a import extensions
from durabridge_a2a.client.link import AgentLink, Outgoing
from durabridge_a2a.client.results import RemoteResult, mark
from durabridge_a2a.questions import write_answers


class AgentDriver(Driver):
    answers_together = True  # an agent may take any message for the answer to all that it asks
    reuses_question_ids = True
    report_type = RemoteResult

    def __init__(self, link: AgentLink, retry: Retry, poll_seconds: float, idempotent: bool | None) -> None:
        self.address = link.url
        self.retry = retry
        self.poll_seconds = poll_seconds
        self._link = link
        self._idempotent = idempotent

    async def is_idempotent(self) -> bool:
        declared = extensions.is_idempotent(await self._link.card())
        return declared if self._idempotent is None else self._idempotent

    async def start(self, order: Order) -> Report:
        return await self._link.send(self.compared(order))

    async def observe(self, last: Report) -> Report:
        try:
            return await self._link.get(last.task_id or "", last.cursor or mark(""))
        except ActionFailed as error:
            if isinstance(error.__cause__, TaskNotFoundError):
                raise Lost(f"{self.address} no longer has the task {last.task_id}.") from error
            raise

    async def answer(self, reply: Reply) -> Report:
        return await self._link.send(self.compared(reply))

    async def cancel(self, last: Report) -> bool:
        return await self._link.cancel(last.task_id or "")

    async def find(self, request: Order | Reply) -> Report | None:
        return await self._link.find(self.compared(request))

    def compared(self, request: Order | Reply) -> Outgoing:
        """The whole outgoing message, which is both what a replay compares and what is sent."""
        if isinstance(request, Order):
            return Outgoing(self.address, request.id, timeout=request.timeout, **request.arguments)
        asked, answers = request.to, request.answers
        assert isinstance(asked, RemoteResult)
        parts = write_answers([it.question for it in answers], {it.question.id: it.value for it in answers})
        return Outgoing(self.address, request.id, parts, None, asked.conversation_id, asked.task_id)
