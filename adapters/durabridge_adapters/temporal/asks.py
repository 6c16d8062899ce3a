"""`Ask`: the query that shows a question, and the signal or update that answers it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

from durabridge import SetupError
from durabridge.drivers import Answer
from durabridge_adapters.workflows.bindings import Binding, BoundAnswer
from durabridge_adapters.workflows.shapes import Parameters, Shape

Handler: TypeAlias = str | Callable[..., Any]

MARKS: Final = {"query": "__temporal_query_definition", "signal": "__temporal_signal_definition", "update": "_defn"}
"""The attribute that each of Temporal's decorators sets."""


@dataclass(frozen=True)
class Ask(Binding):
    """Each handler is a method of the workflow's class, or a name. `deny` is of the same kind as the other."""

    query: Handler
    signal: Handler | None = None
    update: Handler | None = None
    deny: Handler | None = None
    arguments: Callable[[BoundAnswer], Sequence[Any]] | None = None

    def __post_init__(self) -> None:
        if (self.signal is None) == (self.update is None):
            raise SetupError(f"Ask({self.name}) needs either a `signal` or an `update` that answers it.")
        if self.deny and not self.is_approval:
            raise SetupError(f"Ask({self.name}) has `deny`, so it needs approval=True.")
        check_kind(self.query, "query")
        for handler in (self._handler, self.deny):
            check_kind(handler, "signal" if self.signal else "update")
        self._check_denial()
        if not self.arguments:
            self._check_parameters()
        super().__post_init__()

    @property
    def name(self) -> str:
        return name_of(self.query)

    def call_for(self, answer: Answer) -> tuple[Handler, Sequence[Any]]:
        """The handler that takes this answer, and its arguments. Raises `Refusal`."""
        value = self.value(answer)
        handler = self.deny if self.deny and not value else self._handler
        if self.arguments:
            return handler, self.arguments(self.bound(answer))
        if self.deny:
            return handler, []
        several = self._several_parameters()
        return handler, several.bind(value).args if several else [value]

    @property
    def _handler(self) -> Handler:
        return self.signal or self.update or ""

    def _shape(self) -> Shape:
        if several := self._several_parameters():
            return several.shape()
        parameters = _parameters_of(self._handler)
        if self.type is None and parameters and len(parameters.types) == 1 and not self.is_approval:
            return Shape(*parameters.types.values())
        return super()._shape()

    def _several_parameters(self) -> Parameters | None:
        parameters = _parameters_of(self._handler)
        takes_fields = parameters and len(parameters.types) > 1 and self.type is None and not self.is_approval
        return parameters if takes_fields else None

    def _check_denial(self) -> None:
        parameters = _parameters_of(self._handler)
        if self.is_approval and not self.deny and parameters and not parameters.types:
            problem = f"{name_of(self._handler)} takes no argument, so it could not tell a denial from an approval"
            raise SetupError(f"Ask({self.name}): {problem}. Name the handler that denies in `deny=`.")

    def _check_parameters(self) -> None:
        """Temporal drops a signal that does not fit its handler, and a denial must never read as consent."""
        for handler in filter(None, (self._handler, self.deny)):
            parameters = _parameters_of(handler)
            if parameters is None:
                continue
            types = list(parameters.types.values())
            if self.deny:
                fits, wanted = not types, "no argument"
            elif self.is_approval:
                fits, wanted = types in ([bool], [Any]), "one bool, or come with a `deny` handler"
            else:
                fits, wanted = len(types) == 1 or (len(types) > 1 and self.type is None), "the answer"
            if not fits:
                raise SetupError(f"Ask({self.name}): {name_of(handler)} must take {wanted}. Or give `arguments=`.")


def check_kind(handler: Handler | None, wanted: str) -> None:
    """Temporal would take an update that is sent as a signal, and the workflow would never hear of it."""
    for kind, mark in MARKS.items():
        if handler and kind != wanted and hasattr(handler, mark):
            raise SetupError(f"{name_of(handler)} has @workflow.{kind}, but is given as the {wanted}.")


def name_of(handler: Handler) -> str:
    return handler if isinstance(handler, str) else handler.__name__


def _parameters_of(handler: Handler) -> Parameters | None:
    return None if isinstance(handler, str) else Parameters.of(handler, without_self=True)
