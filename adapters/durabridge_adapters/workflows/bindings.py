"""Turns a value that an unchanged workflow shows, in a query or an event, into a question for the client."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python

from durabridge import SetupError
from durabridge.contract import Question, Schema
from durabridge.drivers import Answer, Refusal, approval, question
from durabridge_adapters.workflows.shapes import Misfit, Shape

B = TypeVar("B", bound="Binding")


@dataclass(frozen=True, slots=True)
class BoundAnswer(Answer):
    """As a user's function gets it. The `value` of an approval is True or False, so no denial can pass for consent."""

    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Binding:
    """The part of an engine's `Ask` that says what the client sees."""

    prompt: str | Callable[[Any], str | None] | None = None
    type: Any = None
    approval: bool = False
    approvers: Sequence[str] | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        if self.is_approval and self.type is not None:
            raise SetupError("An approval is answered with yes or no, so it takes no `type`.")
        self.question("check", None)  # so that a bad type or a bad list of approvers is refused now
        if self.is_approval:
            approval("check", "Check?", approvers=self.approvers)

    @property
    def is_approval(self) -> bool:
        return self.approval or self.approvers is not None

    def question(self, id: str, shown: Any) -> Question | None:
        """None while the workflow does not ask."""
        schema = self._schema()
        prompt = self.prompt_for(shown)
        if not prompt:
            return None
        if self.is_approval:
            return approval(id, prompt, approvers=self.approvers, timeout=self.timeout, tool="workflow")
        return question(id, prompt, schema, timeout=self.timeout)

    def prompt_for(self, shown: Any) -> str | None:
        """The prompt, or None if nothing is asked.

        By default it includes all that was shown, so that an approval no longer applies once any of that changes.
        """
        if shown is None:
            return None
        if callable(self.prompt):
            return self.prompt(shown)
        if not shown:
            return None
        if shown is True:
            return self.prompt or "The workflow waits for your answer."
        text = shown if isinstance(shown, str) else json.dumps(to_jsonable_python(shown), ensure_ascii=False)
        return f"{self.prompt}\n{text}" if self.prompt else text

    def value(self, answer: Answer) -> Any:
        """The answer, converted to the type that the workflow takes. Raises `Refusal`."""
        if self.is_approval:
            return answer.value["approved"]
        if isinstance(self.type, dict):
            return answer.value
        try:
            return self._shape().read(answer.value)
        except Misfit as misfit:
            raise Refusal(str(misfit)) from None

    def bound(self, answer: Answer) -> BoundAnswer:
        value, reason = answer.value, ""
        if self.is_approval:
            value, reason = value["approved"], value.get("reason") or ""
        return BoundAnswer(answer.id, answer.question, value, answer.by, answer.declined, answer.expired, reason)

    def _schema(self) -> Schema:
        return self.type if isinstance(self.type, dict) else self._shape().schema

    def _shape(self) -> Shape:
        return Shape(self.type or str)


def checked(asks: Sequence[B], kind: type[B]) -> Sequence[B]:
    if not (isinstance(asks, Sequence) and all(isinstance(it, kind) for it in asks)):
        package = kind.__module__.rpartition(".")[0]
        raise SetupError(f"`asks` is a list, as in asks=[Ask(...)], with Ask from {package}.")
    return asks
