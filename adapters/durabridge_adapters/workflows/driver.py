"""A workflow as a task: its name, its schemas, its arguments, and how it ended."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Final, TypedDict

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import to_jsonable_python

from durabridge import App, SetupError
from durabridge.drivers import Description, Driver, InDoubt, Order, Refusal, Report, as_json
from durabridge.logs import logger
from durabridge_adapters.workflows.shapes import Misfit, Parameters, Shape

CANCELED: Final = Report(state="canceled", status="The workflow was canceled.")


class WorkflowOptions(TypedDict, total=False):
    """What a workflow on any engine takes."""

    channel: bool
    public_errors: Sequence[str]
    arguments: Callable[[Order], Sequence[Any]] | None
    result: Callable[[Any], Any] | None
    poll_seconds: float


class WorkflowDriver(Driver):
    idempotent = True  # the workflow's id, and each answer's, follow from the task
    records_cursor = True

    def __init__(
        self,
        name: str,
        description: str,
        parameters: Parameters | None,
        *,
        channel: bool = False,
        public_errors: Sequence[str] = (),
        arguments: Callable[[Order], Sequence[Any]] | None = None,
        result: Callable[[Any], Any] | None = None,
        poll_seconds: float = 10,
    ) -> None:
        if isinstance(public_errors, str) or not all(isinstance(it, str) for it in public_errors):
            raise SetupError('public_errors is a list of names, such as ["OutOfStock"].')
        if not poll_seconds > 0:
            raise SetupError("poll_seconds must be more than 0.")
        self.name = name
        self.poll_seconds = poll_seconds
        self._description = description
        self._parameters = parameters
        self._has_channel = channel
        self._public_errors = public_errors
        self._make_arguments = arguments
        self._make_result = result

    def describe(self) -> Description:
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^\w-]", "_", self.name).lower()
        about = Description(name, self._description or f"Runs the workflow {self.name}.")
        if self._parameters and not self._make_result:
            about = replace(about, output=_if_describable(self._parameters.returns))
        return about

    def add_to(self, app: App, /, **options: Any) -> None:
        if self._parameters and "input" not in options:
            options["input"] = self._shape.schema
        super().add_to(app, **options)

    def _arguments_for(self, order: Order) -> tuple[Sequence[Any], dict[str, Any]] | None:
        """The positional and keyword arguments. None if nothing says how the workflow takes them. Raises `Refusal`."""
        if self._make_arguments:
            return self._make_arguments(order), {}
        if not self._parameters:
            return None
        try:
            bound = self._parameters.bind(self._shape.read(as_json(order.arguments)))
        except Misfit as misfit:
            raise Refusal(str(misfit)) from None
        return bound.args, bound.kwargs

    def _not_started(self, error: Exception) -> Refusal:
        """Logs the cause, which may quote the arguments, and returns a refusal that a client may read."""
        logger.warning("The workflow %s could not be started: %s: %s", self.name, type(error).__name__, error)
        return Refusal("The workflow could not be started.")

    def _completed(self, result: Any) -> Report:
        data = to_jsonable_python(self._make_result(result) if self._make_result else result)
        return Report(state="completed", result=data)

    def _failed(self, errors: Sequence[tuple[str, str]]) -> Report:
        """`errors` are the name and the text of the workflow's error, and of each of its causes."""
        problem = "; caused by ".join(f"{name}: {text}" for name, text in errors)
        return Report(state="failed", status=self._public_text(errors), problem=problem)

    def _public_text(self, errors: Sequence[tuple[str, str]]) -> str:
        return next((text for name, text in errors if name in self._public_errors), "")

    def _unreadable(self, error: Exception) -> InDoubt:
        """An error that keeps the task waiting, so that the result is not lost while someone fixes the code or
        converter.
        """
        return InDoubt(f"The workflow has ended, but its outcome could not be read ({type(error).__name__}).")

    @cached_property
    def _shape(self) -> Shape:
        assert self._parameters
        return self._parameters.shape()


def description_of(*documented: Any) -> str:
    return next((inspect.cleandoc(it.__doc__) for it in documented if it and it.__doc__), "")


def _if_describable(kind: Any) -> Any:
    try:
        TypeAdapter(kind).json_schema(mode="serialization")
    except PydanticUserError as error:
        raise SetupError(f"The workflow returns a {kind}, which is not JSON data. Give it `result=`.") from error
    return kind
