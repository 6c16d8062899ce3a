"""A registered function: its schemas, and the path of its arguments from a client to a run.

The arguments pass through three methods:

1. `check` is called by the gateway. It validates them, and returns them in a normal form for the host's policy to see.
2. `admit` validates them again, since the host may have changed them. It returns their JSON, and *pins* the values
   that validating produced: it stores the exact form of each one that differs from its JSON.
3. `arguments_for` gives each run those pinned values, so validators and default factories do not run again on replay.

A child task's arguments are Python values, and take `input_from` in place of the first two steps.
A task with an `input_schema` of its own has no typed parameters, and is checked against that schema alone.
"""

import inspect
import json
import math
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, Final, TypeAlias, TypedDict, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, create_model

from durabridge.contract import (
    MESSAGE_FORMAT,
    FilePart,
    Hints,
    InvalidInput,
    Manifest,
    Message,
    RequestError,
    Schema,
    SetupError,
    TaskSpec,
)
from durabridge.engine.budgets.budget import Budget, task_cap
from durabridge.engine.catalogue.secret_arguments import SecretArguments, contents_of
from durabridge.engine.catalogue.titles import Title
from durabridge.engine.ctx.context import Context
from durabridge.engine.errors import headline
from durabridge.engine.files.parameter import File, OpenFile
from durabridge.engine.limits.limit import Limits, limits_in
from durabridge.engine.task.records import Input
from durabridge.engine.values import NoLongerFits, codec_for, explain, field_problems
from durabridge.engine.values.annotations import is_plain
from durabridge.engine.values.classes import Classes
from durabridge.engine.values.digests import digest
from durabridge.engine.values.forms import FINAL, are_identical, compact, form_in
from durabridge.engine.values.input_check import InputCheck
from durabridge.engine.values.plain_data import revealed
from durabridge.engine.values.problems import CannotKeep
from durabridge.engine.values.reader import FormReader
from durabridge.engine.values.secrets import bytes_beside_secrets, has_secrets, secrets_in
from durabridge.engine.values.writer import FormWriter
from durabridge.gateway.arguments import by_schema, is_input_schema
from durabridge.gateway.checking import (
    QUICK_CHARACTERS,
    MarkingDecimals,
    TooCostly,
    by_size,
    in_background,
    is_quick,
    to_text,
    unmarked,
    within_budget,
)
from durabridge.gateway.secrecy import secret_properties
from durabridge.stores import Records

TaskFunction: TypeAlias = Callable[..., Awaitable[Any]]

_NOTHING_PINNED: Final = FINAL + "{}"


class TaskOptions(TypedDict, total=False):
    name: str | None
    title: str | None
    version: int | str
    timeout: float | None
    hints: Hints | None
    background: bool | None
    scopes: Iterable[str]
    hidden: bool
    budget: Budget | None
    limit: Limits
    conversational: bool
    input_schema: Schema | None
    output_schema: Schema | None


class Definition:
    def __init__(
        self,
        fn: TaskFunction,
        *,
        name: str | None = None,
        title: str | None = None,
        version: int | str = 1,
        timeout: float | None = None,
        hints: Hints | None = None,
        background: bool | None = None,
        scopes: Iterable[str] = (),
        hidden: bool = False,
        budget: Budget | None = None,
        limit: Limits = None,
        conversational: bool = False,
        input_schema: Schema | None = None,
        output_schema: Schema | None = None,
    ) -> None:
        layers = _layers(fn)
        if not any(map(inspect.iscoroutinefunction, layers)):
            raise SetupError(f'A task is an `async def` function, not {fn!r}. To name it: task(name="...").')
        name = _name(layers) if name is None else name
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}", name):
            raise SetupError(f"The task name {name!r} must be 1 to 128 ASCII letters, digits, _, . or -.")
        if not re.fullmatch(r"[A-Za-z0-9_.+-]{1,64}", str(version)):
            raise SetupError(f"The version of task {name!r} must look like 2 or '2.1', not {version!r}.")
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise SetupError(f"The timeout of task {name!r} must be a positive number of seconds.")
        needed = tuple(scopes) if isinstance(scopes, Iterable) else ("",)
        if isinstance(scopes, str) or not all(isinstance(it, str) and it for it in needed):
            raise SetupError(f"The scopes of task {name!r} must be a list of names, such as ['refunds'].")
        try:
            self.cap = task_cap(budget)
        except (TypeError, ValueError) as error:
            raise SetupError(f"Task {name!r} cannot be served: {error}") from None
        self.fn = fn
        self.timeout = timeout
        self.is_hidden = hidden
        try:
            self.limits = limits_in(limit)
            parameters, types = _signature(layers)
            self._context = _context_parameter(parameters, types)
            self._takes_context_first = _is_passed_first(self._context, parameters)
            parameters = [parameter for parameter in parameters if parameter is not self._context]
            if input_schema is not None:  # its arguments come as JSON data, in `**arguments` or by their names
                if not is_input_schema(input_schema):
                    raise TypeError('its input_schema must be a valid JSON Schema with "type": "object".')
                parameters = []
            _check_named(parameters)
            self._names = [parameter.name for parameter in parameters]
            if conversational and "conversation_id" in self._names:
                raise TypeError("a conversational task has ctx.conversation_id, and no parameter of that name.")
            self.message_parameter = next((name for name in self._names if types.get(name) is Message), None)
            if self.message_parameter:
                types[self.message_parameter] = Annotated[str, Field(json_schema_extra={"format": MESSAGE_FORMAT})]
            self._arguments = _model_of(name, parameters, types, takes_more=input_schema is not None)
            returns = types.get("return", Any)
            self.result = codec_for(returns)
            # A parent gets its child's result with the type kept, even if the child has no return annotation.
            self.exact_result = codec_for(object) if returns is Any else self.result
            schemas = (
                input_schema or self._arguments.model_json_schema(schema_generator=MarkingDecimals),
                output_schema or self.result.schema(output=True),
            )
            self._secret_names = [name for name in self._names if Classes(types.get(name)).has_secrets]
            self.title = None if title is None else Title(title, schemas[0], types, self._secret_names)
        except (NameError, TypeError, PydanticUserError) as error:
            raise SetupError(f"Task {name!r} cannot be served: {str(error).splitlines()[0]}") from error
        self._is_plain = all(is_plain(types.get(name, Any)) for name in self._names)
        flags = [name for name in self._names if types.get(name) in (bool, bool | None)]
        self._classes = Classes(*types.values())
        self._secret_properties = secret_properties(input_schema or {})
        self._input_check = InputCheck(TypeAdapter(self._arguments), is_plain=self._is_plain, flags=flags)
        check = self.check if input_schema is None else None  # without one, the gateway goes by the schema
        self.spec = TaskSpec(
            name, _description(layers), *schemas, check, hints or Hints(), background, needed, bool(conversational)
        )
        self.manifest = Manifest(name, str(version), digest(tuple(map(unmarked, schemas))))

    def call(self, ctx: Context, arguments: Mapping[str, Any]) -> Awaitable[Any]:
        if self._context is None:
            return self.fn(**arguments)
        if self._takes_context_first:
            return self.fn(ctx, **arguments)
        return self.fn(**{self._context.name: ctx}, **arguments)

    def check(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """Validate the arguments, and return them with their types converted and their defaults filled in."""
        data = dict(arguments)
        text = to_text(data)
        if not self.spec.check:
            return by_schema(self.spec, json.loads(text))
        model = self._validate(data, text)
        # A secret, or a value that a validator has changed, may come back from JSON as something else, or may have no
        # JSON at all. The arguments then stay as they were sent.
        try:
            normal: dict[str, Any] = model.model_dump(mode="json", by_alias=True, round_trip=True, warnings=False)
            reads_back = normal == data or self._arguments.model_validate_json(to_text(normal)) == model
        except Exception:
            return arguments
        return normal if reads_back else arguments

    async def admit(self, arguments: Mapping[str, Any], open_file: OpenFile) -> tuple[str, str | None]:
        """Validate the arguments, and return the texts for `Input.arguments` and `Input.pinned`."""
        data = dict(arguments)

        def texts(_: object = None) -> tuple[str, str | None]:
            text = to_text(data)
            values = self._values_of(self._validate(data, text, open_file))
            if self._is_plain and are_identical(values, data):
                return text, _NOTHING_PINNED
            return text, self._pin(values, json.loads(text), _file_id)

        # If small arguments prove costly, the input check moves them to the background before any validator runs.
        return await (within_budget(texts) if is_quick(data) else in_background(texts))

    async def mask(self, input: Input, message: Message | None = None) -> tuple[Records, Message | None]:
        """Return the record of the secrets among the arguments, if any, and the message with them masked."""
        if not (self._secret_names or self._secret_properties or has_secrets(input.pinned)):
            return {}, message

        def masked() -> tuple[Records, Message | None]:
            secrets = self._secrets_of(input)
            shown = message and secrets.mask_message(message)
            return secrets.records(), shown

        return await by_size([input.arguments, input.pinned, contents_of(message)], masked)

    def input_from(self, arguments: Mapping[str, Any], files: Mapping[str, FilePart]) -> tuple[Input, Records]:
        """Make a child's input, which has the very values that its parent passed. `files` are the parent's."""
        name, passed = self.spec.name, dict[str, FilePart]()

        def lend(value: Any) -> str | None:
            id = _file_id(value)
            if id is not None:
                if id not in files:
                    raise TypeError(f"Only a File that is one of this task's arguments can be passed to {name}.")
                passed[id] = files[id]
            return id

        try:
            model = self._arguments.model_validate(dict(arguments))
        except ValidationError as error:
            raise TypeError(f"Invalid arguments for {name}: {explain(error)}") from None
        values = self._values_of(model)
        try:
            admitted = model.model_dump(mode="json", by_alias=True, round_trip=True, warnings=False, fallback=repr)
        except UnicodeError:
            raise TypeError(f"An argument for {name} is not UTF-8. Encode binary data as text, such as hex.") from None
        pinned = self._pin(values, admitted, lend)
        if pinned is None:
            raise TypeError(f"An argument for {name} cannot be stored. Pass data, and keep clients in ctx.state.")
        # Pydantic dumps a secret as asterisks, which a child that validates its arguments again would take for it.
        admitted |= {name: revealed(form) for name, form in form_in(pinned).items() if list(secrets_in(form))}
        if not self.spec.check:
            try:
                meant = by_schema(self.spec, admitted)
            except InvalidInput as error:
                raise TypeError(str(error)) from None
            if meant != admitted:  # such as "3" for a number
                converted = {name: arguments[name] if it == admitted.get(name) else it for name, it in meant.items()}
                return self.input_from(converted, files)
        input = Input(arguments=to_text(admitted), fingerprint="", pinned=pinned, files=passed)
        if self._secret_properties or has_secrets(pinned):
            return input, self._secrets_of(input).records()
        return input, {}

    def _secrets_of(self, input: Input) -> SecretArguments:
        return SecretArguments(input.arguments, input.pinned, self._secret_names, self._secret_properties)

    def is_quick(self, input: Input) -> bool:
        """Whether `arguments_for` may be called on the event loop."""
        if len(input.arguments) + len(input.pinned or "") > QUICK_CHARACTERS:
            return False
        return input.pinned is not None or self._input_check.is_quick(json.loads(input.arguments))

    def arguments_for(self, input: Input, manifest: Manifest, open_file: OpenFile) -> dict[str, Any]:
        """Return the arguments of a run. They are validated again only if they were not pinned for these parameters."""
        admitted = json.loads(input.arguments)
        if input.pinned is not None and manifest.schema_digest == self.manifest.schema_digest:
            try:
                values: dict[str, Any] = admitted | FormReader(self._classes, open_file).read(form_in(input.pinned))
                return {name: values[name] for name in self._names} if self.spec.check else values
            except (NoLongerFits, KeyError):  # a class or a parameter has changed in a way that no schema shows
                pass
        values = self.bind(admitted, open_file)
        # A child's are in its JSON as base64, which validation takes for the bytes themselves.
        binary = bytes_beside_secrets(input.pinned)
        if binary and binary - bytes_beside_secrets(self._pin(values, {}, _file_id)):
            raise InvalidInput("An argument with bytes and a secret would not come back as it was passed.")
        return values

    def bind(self, data: dict[str, Any], open_file: OpenFile) -> dict[str, Any]:
        """Validate the arguments, and return the values to call the function with."""
        return self._values_of(self._validate(data, to_text(data), open_file))

    def _pin(self, values: dict[str, Any], admitted: dict[str, Any], id_of: Callable[[Any], str | None]) -> str | None:
        """Write the values that differ from the admitted JSON. Return None if one of them cannot be stored."""
        changed = {
            name: value
            for name, value in values.items()
            if name not in admitted or not are_identical(value, admitted[name])
        }
        try:
            return FINAL + compact(FormWriter(self._classes, secrets=True, handle_of=id_of).write(changed))
        except (CannotKeep, RecursionError):
            return None

    def _values_of(self, model: Any) -> dict[str, Any]:
        values: dict[str, Any] = dict(zip(self._names, vars(model).values(), strict=True))
        return values | (model.model_extra or {})

    def _validate(self, data: dict[str, Any], text: str, open_file: OpenFile | None = None) -> Any:
        """Validate `text`, which is `data` as JSON. Only in JSON mode does a strict model take a date as a string."""
        try:
            self._input_check.check(data, text)
            return self._arguments.model_validate_json(text, context=open_file)
        except ValidationError as error:
            reason = f"Invalid arguments for {self.spec.name}: {explain(error)}"
            raise InvalidInput(reason, problems=field_problems(error, data)) from None
        except (RequestError, TooCostly):
            raise
        except Exception as error:
            if self._secret_names:  # a validator's own bug is logged, and its text may quote the secret
                raise RuntimeError(f"A validator of {self.spec.name} raised {headline(error)}") from None
            raise


def _model_of(name: str, parameters: list[inspect.Parameter], types: Mapping[str, Any], *, takes_more: bool) -> Any:
    """Make the arguments' model. Fields are numbered and aliased, so that a parameter may be called `schema`."""
    fields: dict[str, Any] = {}
    for index, parameter in enumerate(parameters):
        annotation: Any = Annotated[types.get(parameter.name, Any), Field(alias=parameter.name)]
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[f"field{index}"] = annotation, default
    config = ConfigDict(extra="allow" if takes_more else "forbid", allow_inf_nan=False)
    return create_model(name, __config__=config, **fields)


def _file_id(value: Any) -> str | None:
    return value.id if isinstance(value, File) else None


def _layers(fn: Any) -> list[Any]:
    """List a callable, then what it wraps, and so on down to a plain function."""
    if isinstance(fn, partial):
        return [fn, *_layers(fn.func)]
    if hasattr(fn, "__wrapped__"):
        return [fn, *_layers(fn.__wrapped__)]
    if callable(fn) and not (inspect.isroutine(fn) or isinstance(fn, type)):
        return [fn, *_layers(type(fn).__call__)]
    return [fn]


def _name(layers: list[Any]) -> str:
    named = next(it for it in layers if hasattr(it, "__name__") or not isinstance(it, partial))
    return getattr(named, "__name__", type(named).__name__)


def _description(layers: list[Any]) -> str:
    """Return the first docstring among the layers, skipping the one that every `partial` has from its class."""
    documented = (it for it in layers if it.__doc__ != partial.__doc__)
    docstrings = (inspect.getdoc(it) for it in documented if it.__doc__ or inspect.ismethod(it))
    return next(filter(None, docstrings), "")


def _signature(layers: list[Any]) -> tuple[list[inspect.Parameter], dict[str, Any]]:
    """Return the parameters and their types, without those that a partial has bound, which clients must not replace."""
    signature = inspect.signature(layers[0])
    bound = {name for layer in layers if isinstance(layer, partial) for name in layer.keywords}
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name not in bound]
    annotations = {it.name: it.annotation for it in parameters} | {"return": signature.return_annotation}
    annotations = {name: it for name, it in annotations.items() if it is not signature.empty}
    scope = getattr(layers[-1], "__globals__", {})
    generics = {it.__name__: it for it in getattr(layers[-1], "__type_params__", ())}
    return parameters, get_type_hints(
        SimpleNamespace(__annotations__=annotations), scope | generics, include_extras=True
    )


def _context_parameter(parameters: list[inspect.Parameter], types: Mapping[str, Any]) -> inspect.Parameter | None:
    annotated = [parameter for parameter in parameters if types.get(parameter.name) is Context]
    if len(annotated) > 1:
        raise TypeError("only one of its parameters can be the `Context`.")
    if annotated:
        return annotated[0]
    if not parameters or types.get(parameters[0].name, Any) is not Any:
        return None
    first = parameters[0]
    is_named_so = first.name in ("ctx", "context", "c") or first.name.startswith("_")
    return first if is_named_so and first.kind is not first.VAR_KEYWORD else None


def _is_passed_first(context: inspect.Parameter | None, parameters: list[inspect.Parameter]) -> bool:
    return context is not None and context is parameters[0] and context.kind is not context.KEYWORD_ONLY


def _check_named(parameters: list[inspect.Parameter]) -> None:
    for parameter in parameters:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"clients pass arguments by name, which `{parameter}` does not allow.")
