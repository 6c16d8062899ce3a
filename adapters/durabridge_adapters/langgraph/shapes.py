"""What a graph takes and gives: a conversation's messages, or else the fields of its own schemas."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Annotated, Any, Final, Optional, get_args, get_origin, get_type_hints

from langchain_core.messages import BaseMessage
from pydantic import BaseModel, Field, PydanticUserError, TypeAdapter
from typing_extensions import TypedDict, is_typeddict

from durabridge_adapters.langgraph.references import closure_of

_KEYWORD: Final = inspect.Parameter.KEYWORD_ONLY


def entrypoint_of(graph: Any) -> inspect.Signature | None:
    """The signature of the entrypoint, if the graph is from the functional API."""
    if hasattr(graph, "builder"):
        return None
    [node] = graph.nodes.values()
    return inspect.signature(node.bound.func or node.bound.afunc, eval_str=True)


def takes_messages(graph: Any) -> bool:
    signature = entrypoint_of(graph)
    if signature is None:
        schema = graph.builder.input_schema
        needs_more = not is_typeddict(schema) and set(required_fields(schema)) - {"messages"}
        return "messages" in graph.builder.schemas[schema] and not needs_more
    first = next(iter(signature.parameters.values()))
    return first.name == "messages" or (get_origin(first.annotation) is list and _names_a_message(first.annotation))


def response_format(graph: Any) -> Any:
    """None if the answer is text. The prebuilt agents keep it only in the closure of a node."""
    for node, variable in (("model", "initial_response_format"), ("generate_structured_response", "response_format")):
        function = getattr(getattr(graph.nodes.get(node), "bound", None), "func", None)
        found = closure_of(function).get(variable)
        if found is not None:
            schema = found[1] if isinstance(found, tuple) else found if node != "model" else found.schema
            return dict[str, Any] if isinstance(schema, dict) else _known(schema)
    return None


def parameters_of(graph: Any) -> list[inspect.Parameter]:
    signature = entrypoint_of(graph)
    if signature is not None:
        first = next(iter(signature.parameters.values()))
        return [first.replace(kind=_KEYWORD, annotation=_known(first.annotation))]
    schema = graph.builder.input_schema
    # A state lists what the nodes fill in as well, and so does not say which fields a caller must give.
    is_whole_state = schema is graph.builder.state_schema and is_typeddict(schema)
    required = () if is_whole_state else required_fields(schema)
    return [
        inspect.Parameter(name, _KEYWORD, annotation=kind)
        if name in required
        else inspect.Parameter(name, _KEYWORD, annotation=Optional[kind], default=None)  # noqa: UP045
        for name, kind in _fields(graph, schema).items()
    ]


def input_from(graph: Any, arguments: Mapping[str, Any]) -> Any:
    signature = entrypoint_of(graph)
    if signature is not None:
        return arguments[next(iter(signature.parameters))]
    schema = graph.builder.input_schema
    required = () if is_typeddict(schema) else required_fields(schema)
    return {name: it for name, it in arguments.items() if it is not None or name in required}


def output_type_of(graph: Any) -> Any:
    if entrypoint_of(graph) is not None:
        return _known(graph.OutputType)
    return TypedDict("Output", _fields(graph, graph.builder.output_schema), total=False)  # type: ignore[operator]


def required_fields(schema: Any) -> list[str]:
    if is_typeddict(schema):
        return sorted(schema.__required_keys__)
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return [name for name, it in schema.model_fields.items() if it.is_required()]
    fields = dataclasses.fields(schema) if dataclasses.is_dataclass(schema) else ()
    return [it.name for it in fields if it.default is it.default_factory is dataclasses.MISSING]


def _fields(graph: Any, schema: Any) -> dict[str, Any]:
    hints, described = get_type_hints(schema), getattr(schema, "model_fields", {})
    fields = {
        name: _known(hints.get(name, Any)) for name in graph.builder.schemas[schema] if name in graph.builder.channels
    }
    for name in fields.keys() & described.keys():
        fields[name] = Annotated[
            fields[name], *described[name].metadata, Field(description=described[name].description)
        ]
    return fields


def _known(annotation: Any) -> Any:
    """The annotation, or `Any` if it has no JSON Schema, which LangGraph allows."""
    try:
        TypeAdapter(annotation).json_schema()
    except PydanticUserError:
        return Any
    return annotation


def _names_a_message(annotation: Any) -> bool:
    is_one = isinstance(annotation, type) and issubclass(annotation, BaseMessage)
    return is_one or any(map(_names_a_message, get_args(annotation)))
