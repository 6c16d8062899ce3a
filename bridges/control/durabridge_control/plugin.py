"""Puts the bridge together: the endpoints under a prefix, with their errors as statuses, and the console."""

import os
import re
from dataclasses import dataclass
from typing import ClassVar

from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from durabridge.contract import CursorOutOfRange, RequestError, SetupError
from durabridge.gateway import INTERNAL_ERROR
from durabridge.logs import logger
from durabridge.server import Bridge, Refusal, Site
from durabridge_control import console, openapi, operators
from durabridge_control.api import ENDPOINTS
from durabridge_control.api.endpoint import ApiCall, Endpoint, Model, Problem


@dataclass(frozen=True, slots=True)
class ControlBridge:
    prefix: str = "/tasks"
    console: bool = True
    start: bool | None = None
    name: ClassVar[str] = "control"

    def __call__(self, site: Site) -> Bridge:
        prefix = self.prefix.rstrip("/")
        if prefix and not prefix.startswith("/"):
            raise SetupError(f"The control bridge's prefix must start with a slash: {self.prefix!r}.")
        if self.console and prefix == console.PATH:
            raise SetupError(f"The console is at {prefix}. Give the control bridge another prefix, or console=False.")
        if site.operators and f"{prefix}/".startswith(f"{operators.PATH}/"):
            raise SetupError(f"The operator's view is at {operators.PATH}. Give the control bridge another prefix.")
        may_start = _starts_by_default(site) if self.start is None else self.start

        async def document(request: Request) -> Response:
            # Without a public URL, a relative one is right behind any proxy.
            base = site.base_url(request.scope) if site.public_url else site.base_path(request.scope)
            return JSONResponse(openapi.document(site, base + prefix))

        def routes(*, files: bool) -> list[Route]:
            return [
                _route(path, _Handler(site, endpoint, prefix, may_start))
                for endpoint in ENDPOINTS
                if isinstance(endpoint.takes, str) == files
                for path in ([prefix + endpoint.path] if endpoint.path else {prefix or "/", f"{prefix}/"})
            ]

        public = [Route(f"{prefix}/openapi.json", document)]
        paths = {"Control": prefix or "/"}
        if self.console:
            public += console.routes(site, prefix)
            paths["Console"] = console.PATH
        if site.operators and self.console:
            public += console.operator_routes(site, site.operators)
            paths["Operator"] = operators.PATH
        for_operators = [
            _route(it.path, _Handler(site, it, prefix, may_start=False))
            for it in (operators.endpoints(site.operators) if site.operators else ())
        ]
        return Bridge(
            routes(files=False),
            file_routes=routes(files=True),
            public_routes=public,
            operator_routes=for_operators,
            paths=paths,
        )


@dataclass(frozen=True, slots=True)
class _Handler:
    site: Site
    endpoint: Endpoint
    prefix: str
    may_start: bool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_privately(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update({"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"})
            await send(message)

        response = await self._respond(Request(scope, receive))
        await response(scope, receive, send_privately)

    async def _respond(self, request: Request) -> ASGIApp:
        try:
            prefix = self.site.base_path(request.scope) + self.prefix
            call = ApiCall(self.site.gateway, request, prefix, self.may_start)
            result: Model | ASGIApp = await self.endpoint.handle(call)
        except ValidationError as error:
            inputs = [getattr(it, "__name__", "") for it in (self.endpoint.query, self.endpoint.takes)]
            if error.title not in inputs:  # a reply's model failed, which is not the caller's mistake
                return _internal_error()
            problems = (": ".join([*map(str, it["loc"]), it["msg"]]) for it in error.errors())
            return Refusal(400, "; ".join(problems)).response()
        except CursorOutOfRange as error:
            return _json(Problem(error=str(error), first_event_id=error.first, last_event_id=error.last), 409)
        except RequestError as error:
            return Refusal.of(error).response()
        except ClientDisconnect:  # in the middle of an upload, so nobody reads this
            return Refusal(400, "The request was cut off.").response()
        except Exception:
            return _internal_error()
        return _json(result, self.endpoint.status) if isinstance(result, Model) else result


def _route(path: str, handler: _Handler) -> Route:
    """Changes Starlette's `path` parameters, which are names here: they may hold a line break, and are never empty."""
    route = Route(path, handler, methods=[handler.endpoint.method])
    route.path_regex = re.compile(route.path_regex.pattern.replace(">.*)", ">.+)"), re.DOTALL)
    return route


def _starts_by_default(site: Site) -> bool:
    """Credentials for this bridge may be meant only for following tasks, so they start none unless that is allowed."""
    try:
        return TypeAdapter(bool).validate_python(os.environ.get("DURABRIDGE_CONTROL_START") or site.auth is None)
    except ValidationError:
        raise SetupError("DURABRIDGE_CONTROL_START must be true or false.") from None


def _json(model: Model, status: int) -> Response:
    return Response(model.model_dump_json(), status, media_type="application/json")


def _internal_error() -> Response:
    logger.exception("A control request failed.")
    return Refusal(500, INTERNAL_ERROR).response()
