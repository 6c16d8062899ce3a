"""A registered function: its schemas, and the check of its arguments."""

import inspect
import json
import math
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, TypeAlias, TypedDict, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model

from durabridge.contract import MESSAGE_FORMAT, Hints, InvalidInput, Manifest, Message, SetupError, TaskSpec
from durabridge.engine.ctx.context import Context
from durabridge.engine.digests import digest
from durabridge.engine.files import OpenFile
from durabridge.engine.values import codec_for, explain

TaskFunction: TypeAlias = Callable[..., Awaitable[Any]]


class TaskOptions(TypedDict, total=False):
    name: str | None
    version: int | str
    timeout: float | None
    hints: Hints | None
    background: bool | None


class Definition:
    def __init__(
        self,
        fn: TaskFunction,
        *,
        name: str | None = None,
        version: int | str = 1,
        timeout: float | None = None,
        hints: Hints | None = None,
        background: bool | None = None,
    ) -> None:
        if not inspect.iscoroutinefunction(fn):
            raise SetupError(f'A task is an `async def` function, not {fn!r}. To name it: task(name="...").')
        name = fn.__name__ if name is None else name
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}", name):
            raise SetupError(f"The task name {name!r} must be 1 to 128 ASCII letters, digits, _, . or -.")
        if not re.fullmatch(r"[A-Za-z0-9_.+-]{1,64}", str(version)):
            raise SetupError(f"The version of task {name!r} must look like 2 or '2.1', not {version!r}.")
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise SetupError(f"The timeout of task {name!r} must be a positive number of seconds.")
        self.fn = fn
        self.timeout = timeout
        try:
            types = get_type_hints(fn, include_extras=True)
            parameters = _parameters(fn, types)
            self._names = [parameter.name for parameter in parameters]
            self.message_parameter = next((name for name in self._names if types.get(name) is Message), None)
            if self.message_parameter:
                types[self.message_parameter] = Annotated[str, Field(json_schema_extra={"format": MESSAGE_FORMAT})]
            # Numbered fields under aliases, so that a parameter may be called `schema` or `model_config`.
            fields: dict[str, Any] = {
                f"field{index}": (
                    Annotated[types.get(parameter.name, Any), Field(alias=parameter.name)],
                    ... if parameter.default is parameter.empty else parameter.default,
                )
                for index, parameter in enumerate(parameters)
            }
            config = ConfigDict(extra="forbid", allow_inf_nan=False)
            self._arguments = create_model(name, __config__=config, **fields)
            self.result = codec_for(types.get("return", Any))
            schemas = self._arguments.model_json_schema(), self.result.schema(output=True)
        except (NameError, TypeError, PydanticUserError) as error:
            raise SetupError(f"Task {name!r} cannot be served: {str(error).splitlines()[0]}") from error
        self.spec = TaskSpec(name, inspect.getdoc(fn) or "", *schemas, self.check, hints or Hints(), background)
        self.manifest = Manifest(name, str(version), digest(schemas))

    def check(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """The normal form has its types converted and its defaults drawn, once for all replays."""
        model = self._validate(arguments)
        normal: dict[str, Any] = model.model_dump(mode="json", by_alias=True, round_trip=True, warnings=False)
        # A secret, or a validator that changes its input, would read back as something else.
        with suppress(InvalidInput):
            if self._validate(normal) == model:
                return normal
        return arguments

    def bind(self, arguments: Mapping[str, Any], open_file: OpenFile) -> dict[str, Any]:
        values = self._validate(arguments, open_file)
        return {name: value for name, (_, value) in zip(self._names, values, strict=True)}

    def _validate(self, arguments: Mapping[str, Any], open_file: OpenFile | None = None) -> Any:
        # As JSON, so that a strict model takes a date as a string, which is all that a client can send.
        try:
            return self._arguments.model_validate_json(json.dumps(dict(arguments)), context=open_file)
        except ValidationError as error:
            raise InvalidInput(f"Invalid arguments for {self.spec.name}: {explain(error)}") from None


def _parameters(fn: TaskFunction, types: Mapping[str, Any]) -> list[inspect.Parameter]:
    parameters = list(inspect.signature(fn).parameters.values())
    if not parameters or types.get(parameters[0].name, Any) not in (Context, Any):
        raise TypeError("its first parameter must be `ctx: Context`.")
    for parameter in parameters[1:]:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"clients pass arguments by name, which `{parameter}` does not allow.")
    return parameters[1:]


class Registry:
    """An app's tasks. New work goes to the highest version of a name; old work stays on its own."""

    def __init__(self) -> None:
        self._versions: dict[str, dict[str, Definition]] = {}
        self.latest: dict[str, Definition] = {}

    def add(self, definition: Definition) -> None:
        name, version = definition.manifest.name, definition.manifest.version
        versions = self._versions.setdefault(name, {})
        if version in versions:
            raise SetupError(f"Task {name!r} is registered twice as version {version}.")
        versions[version] = definition
        self.latest[name] = versions[max(versions, key=_natural_order)]

    def find(self, name: str, version: str) -> Definition | None:
        return self._versions.get(name, {}).get(version)


def _natural_order(version: str) -> list[int | str]:
    return [int(piece) if piece.isdigit() else piece for piece in re.split(r"(\d+)", version)]
