"""`Channel`: lets a workflow stream text and ask. This runs inside the workflow, and so is deterministic.

Text is kept only in the workflow's memory, which a replay fills again, so it adds nothing to the history. The driver
reads each run to its end before it moves to the next, so nothing has to be carried through continue-as-new.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Final

from temporalio import workflow

from durabridge_adapters.workflows.channel import Data, Decision, ask_until_valid, asking_approval, decision_in

QUERY: Final = "durabridge_read"
SIGNAL: Final = "durabridge_answer"
PAGE_CHARACTERS: Final = 100_000
"""Even at twelve bytes of JSON for each, a page is under Temporal's limit of 2 MB for a payload."""


class Channel:
    """Make one in the workflow's `__init__`, and serve the workflow with `channel=True`."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._status = ""
        self._open: dict[str, Data] = {}
        self._answers: dict[str, Data] = {}
        workflow.set_query_handler(QUERY, self._read)
        workflow.set_signal_handler(SIGNAL, self._take)

    def write(self, text: str) -> None:
        """Add to the task's reply."""
        self._pieces.append(text + "")  # anything but text fails here, and not in every query from now on

    def progress(self, text: str) -> None:
        """Set the task's status text."""
        self._status = text + ""

    async def ask(self, prompt: str, type: Any = str, *, timeout: float | None = None) -> Any:
        """The client's answer. Raises `TimeoutError`."""
        return await ask_until_valid(self._wait_for, prompt, type, timeout)

    async def approve(
        self,
        prompt: str,
        details: Mapping[str, Any] | None = None,
        *,
        approvers: Sequence[str] | None = None,
        timeout: float | None = None,
    ) -> Decision:
        """The decision of `approvers`, or else of the task's owner. After `timeout` it has `expired`."""
        return decision_in(await self._wait_for(asking_approval(prompt, details, approvers, timeout), None))

    async def _wait_for(self, asked: Data, timeout: float | None) -> Data:
        id = workflow.uuid4().hex[:12]  # a count would start again in the next run
        self._open[id] = {"id": id, **asked}
        try:
            await workflow.wait_condition(lambda: id in self._answers, timeout=timeout)
            return self._answers.pop(id)
        finally:
            self._open.pop(id, None)

    def _take(self, answered: dict[str, Any]) -> None:
        if self._open.pop(answered["id"], None):
            self._answers[answered["id"]] = answered

    def _read(self, offset: int) -> dict[str, Any]:
        text, end = "".join(self._pieces), offset + PAGE_CHARACTERS
        page = {"text": text[offset:end], "next": min(end, len(text)), "more": len(text) > end}
        return {**page, "status": self._status, "questions": list(self._open.values())}
