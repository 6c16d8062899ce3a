"""The OpenAPI document, made from the table of endpoints."""

import re
from typing import Any

from pydantic.json_schema import models_json_schema

from durabridge.server import Site, schemes_of
from durabridge_control.api import ENDPOINTS
from durabridge_control.api.endpoint import Endpoint, Model, Problem
from durabridge_control.api.events import ArtifactEvent, StatusEvent

_REF = "#/components/schemas/{model}"
_REFUSALS = {
    400: "The request is wrong in itself.",
    401: "The credentials are missing or not valid.",
    403: "The caller, or the page that it calls from, is not allowed.",
    404: "The task or artifact is unknown, or you may not see it.",
    408: "The body came too slowly.",
    409: "The task is not in a state for this, or the event id is outside the retained events.",
    413: "The body is too large.",
    429: "A limit was reached. Try again later.",
    503: "The store, the authenticator or the host's policy is unavailable. Try again.",
}


def document(site: Site, base: str) -> dict[str, Any]:
    taken = [it.takes for it in ENDPOINTS if isinstance(it.takes, type)]
    given = [it.gives for it in ENDPOINTS if isinstance(it.gives, type)]
    given += [Problem, StatusEvent, ArtifactEvent]
    _, schemas = models_json_schema(
        [*((model, "validation") for model in taken), *((model, "serialization") for model in given)], ref_template=_REF
    )
    security = {
        scheme.name: {"type": "apiKey", "in": "header", "name": scheme.header}
        if scheme.header
        else {"type": "http", "scheme": "bearer"}
        for scheme in schemes_of(site.auth)
    }
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in ENDPOINTS:
        path = re.sub(r":\w+}", "}", endpoint.path) or "/"
        paths.setdefault(path, {})[endpoint.method.lower()] = _operation(endpoint)
    return {
        "openapi": "3.1.0",
        "info": {"title": f"{site.name}: task control", "version": site.version},
        "servers": [{"url": base or "/"}],
        "paths": paths,
        "components": {"schemas": schemas["$defs"], "securitySchemes": security},
        "security": [{name: []} for name in security],
    }


def _operation(endpoint: Endpoint) -> dict[str, Any]:
    text = {"type": "string"}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": text} for name in re.findall(r"{(\w+)", endpoint.path)
    ]
    if endpoint.query:
        fields = endpoint.query.model_json_schema(ref_template=_REF)["properties"]
        parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
    if endpoint.gives == "text/event-stream":
        parameters.append({"name": "Last-Event-ID", "in": "header", "schema": {"type": "integer", "minimum": 0}})
    return {
        "operationId": endpoint.handle.__name__,
        "summary": endpoint.handle.__doc__,
        "parameters": parameters,
        **({"requestBody": {"required": True, **_content(endpoint.takes)}} if endpoint.takes else {}),
        "responses": {
            str(endpoint.status): {"description": "Done.", **_content(endpoint.gives)},
            **{str(status): _refusal(status) for status in _statuses(endpoint)},
            "default": {"description": "Refused, for the reason given.", **_content(Problem)},
        },
    }


def _statuses(endpoint: Endpoint) -> list[int]:
    of_a_task = [404] if "{taskId}" in endpoint.path else []
    of_a_body = [408, 413] if endpoint.takes else []
    return sorted([400, 401, 403, 429, 503, *of_a_task, *of_a_body, *([409] if endpoint.may_conflict else [])])


def _refusal(status: int) -> dict[str, Any]:
    retry = {"Retry-After": {"description": "Seconds to wait before trying again.", "schema": {"type": "integer"}}}
    headers = {"headers": retry} if status in (429, 503) else {}
    return {"description": _REFUSALS[status], **headers, **_content(Problem)}


def _content(body: type[Model] | str | None) -> dict[str, Any]:
    if isinstance(body, type):
        return {"content": {"application/json": {"schema": {"$ref": _REF.format(model=body.__name__)}}}}
    return {"content": {body: {}}} if body else {}
