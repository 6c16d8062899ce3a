"""The questions of a workflow that uses a channel, and their answers. Both travel as JSON data."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from pydantic_core import to_jsonable_python

from durabridge import Approval
from durabridge.contract import Question
from durabridge.drivers import Answer, approval, question
from durabridge_adapters.workflows.shapes import Misfit, Shape

Data: TypeAlias = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Decision:
    """What came of an approval. It is true only if it was approved."""

    approved: bool
    by: str | None = None
    reason: str = ""
    expired: bool = False

    def __bool__(self) -> bool:
        return self.approved


async def ask_until_valid(
    wait_for: Callable[[Data, float | None], Awaitable[Data]], prompt: str, type: Any, timeout: float | None
) -> Any:
    """Asks through `wait_for`, and asks again with the reason for as long as the answer does not fit `type`."""
    shape, note = Shape(type), ""
    while True:
        answered = await wait_for({"prompt": prompt + note, "schema": shape.schema}, timeout)
        try:
            return shape.read(answered["value"])
        except Misfit as misfit:
            note = f"\n({misfit})"


def asking_approval(
    prompt: str, details: Mapping[str, Any] | None, approvers: Sequence[str] | None, timeout: float | None
) -> Data:
    checked = Approval(prompt, approvers=approvers, timeout=timeout)
    named = None if checked.approvers is None else list(checked.approvers)
    terms = {"details": to_jsonable_python(details or {}), "approvers": named, "timeout": timeout}
    return {"prompt": prompt, "approval": terms}


def decision_in(answered: Data) -> Decision:
    value = answered["value"]
    return Decision(value["approved"], answered["by"], value.get("reason") or "", answered["expired"])


def question_in(asked: Data) -> Question:
    terms = asked.get("approval")
    if terms is None:
        return question(asked["id"], asked["prompt"], asked.get("schema") or str)
    limits = {"approvers": terms.get("approvers"), "timeout": terms.get("timeout")}
    return approval(asked["id"], asked["prompt"], terms.get("details"), tool="workflow", **limits)


def answering(answer: Answer) -> Data:
    return {"id": answer.question.id, "value": answer.value, "by": answer.by, "expired": answer.expired}
