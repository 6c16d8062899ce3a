"""The Tasks extension's methods, on the gateway."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeAlias

from mcp import MCPError
from mcp.server import Extension, MethodBinding, ServerRequestContext
from mcp_types import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    MISSING_REQUIRED_CLIENT_CAPABILITY,
    CallToolRequestParams,
    Result,
)
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from durabridge.contract import (
    Admission,
    Identity,
    InvalidInput,
    Refused,
    RequestError,
    TooMany,
    Unavailable,
    WrongState,
)
from durabridge.gateway import Gateway
from durabridge.logs import logger
from durabridge.server import identity_of
from durabridge_mcp import outbound, wire
from durabridge_mcp.forms import read_response

Call: TypeAlias = ServerRequestContext[Any, Any]


class TasksExtension(Extension):
    identifier = wire.EXTENSION

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def methods(self) -> Sequence[MethodBinding]:
        modern = frozenset(MODERN_PROTOCOL_VERSIONS)
        return [
            wire.GET.server_binding(self._get, protocol_versions=modern),
            wire.UPDATE.server_binding(self._update, protocol_versions=modern),
            wire.CANCEL.server_binding(self._cancel, protocol_versions=modern),
        ]

    async def call_tool(self, ctx: Call, params: CallToolRequestParams) -> dict[str, Any]:
        with _mcp_errors():
            spec = self._gateway.spec(params.name)
            try:
                view = await self._gateway.start(_caller(ctx), Admission(spec.name, params.arguments or {}))
            except (InvalidInput, Refused) as error:
                return outbound.tool_error(str(error))  # a result, so that the model can read it and try again
            return {"resultType": "task", **outbound.summary(view)}

    async def _get(self, ctx: Call, params: wire.TaskParams) -> wire.DetailedTask:
        with _mcp_errors():
            identity, key = _caller(ctx), params.task_id
            view = await self._gateway.get(identity, key, content=False)
            if view.status.state.is_terminal:
                view = await self._gateway.get(identity, key)
            task = await outbound.detail(view, partial(self._gateway.download, identity, key))
            return wire.DetailedTask.model_validate(task)

    async def _update(self, ctx: Call, params: wire.UpdateParams) -> Result:
        with _mcp_errors():
            view = await self._gateway.get(_caller(ctx), params.task_id, content=False)
            answers = {
                question.id: read_response(question, params.input_responses[question.id])
                for question in view.status.questions
                if question.id in params.input_responses
            }
            await self._gateway.answer(_caller(ctx), params.task_id, answers)
            return Result()

    async def _cancel(self, ctx: Call, params: wire.TaskParams) -> Result:
        with _mcp_errors(), suppress(WrongState):  # the extension acknowledges the cancel of a finished task
            await self._gateway.cancel(_caller(ctx), params.task_id)
        return Result()


def _caller(ctx: Call) -> Identity:
    """The caller of a request that declared the extension."""
    capabilities = ctx.session.client_capabilities
    declared = capabilities is not None and wire.EXTENSION in (capabilities.extensions or ())
    # The SDK's own check would accept the declaration on a protocol version that cannot carry a task.
    if not declared or ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS:
        raise MCPError(
            code=MISSING_REQUIRED_CLIENT_CAPABILITY,
            message=f"This server's tools run as tasks, so the client needs the extension {wire.EXTENSION}.",
            data={"requiredCapabilities": {"extensions": {wire.EXTENSION: {}}}},
        )
    assert ctx.request is not None
    return identity_of(ctx.request.scope)


@contextmanager
def _mcp_errors() -> Iterator[None]:
    try:
        yield
    except MCPError:
        raise
    except (Unavailable, TooMany) as error:
        raise MCPError(code=INTERNAL_ERROR, message=str(error), data={"retryable": True}) from None
    except RequestError as error:
        raise MCPError(code=INVALID_PARAMS, message=str(error)) from None
    except Exception:
        logger.exception("An MCP request failed.")
        raise MCPError(code=INTERNAL_ERROR, message="Internal error") from None
