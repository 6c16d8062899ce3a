"""The official clients, connected, and raw requests for what they would never send."""

import json
import re
import uuid
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

import grpc
import httpx
import httpx2
import jsonschema
import pytest
from a2a import types as a2a
from a2a.client import A2ACardResolver, ClientCallContext, ClientCallInterceptor, ClientConfig, create_client
from google.protobuf.json_format import MessageToDict, ParseDict
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import ElicitResult

from durabridge_mcp import wire
from durabridge_mcp.client import Tasks
from tests.support import PATIENCE

SCHEMAS = Path(__file__).parents[2] / "shared" / "schemas"
TaskState = a2a.TaskState


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


def http_client(token="ann-token", library=httpx, **options):
    return library.AsyncClient(headers=bearer(token), timeout=PATIENCE, trust_env=False, verify=False, **options)


@asynccontextmanager
async def a2a_client(url, token="ann-token", binding="JSONRPC", version="1.0", **config):
    class Authorize(ClientCallInterceptor):
        async def before(self, call):
            call.context = call.context or ClientCallContext()
            call.context.service_parameters = {**(call.context.service_parameters or {}), **bearer(token)}

        async def after(self, call):
            pass

    async with http_client(None) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        [interface] = [
            it for it in card.supported_interfaces if (it.protocol_binding, it.protocol_version) == (binding, version)
        ]
        card.supported_interfaces.sort(key=lambda it: it != interface)
        del card.supported_interfaces[1:]
        config = {"streaming": False, "supported_protocol_bindings": [binding], **config}
        config = ClientConfig(httpx_client=http, grpc_channel_factory=grpc.aio.insecure_channel, **config)
        async with await create_client(card, config, [Authorize()]) as client:
            yield client


@asynccontextmanager
async def mcp_client(url, token="ann-token", **options):
    async with http_client(token, httpx2) as http:
        transport = streamable_http_client(f"{url}/mcp", http_client=http, keep_open_on_network_error=True)
        async with Client(transport, **{"extensions": [Tasks()]} | options) as client:
            yield client


def message(*parts, skill=None, **fields):
    """Strings become text parts, and anything else a data part."""
    return {
        "messageId": str(uuid.uuid4()),
        "role": "ROLE_USER",
        "parts": [{"text": part} if isinstance(part, str) else {"data": part} for part in parts],
        **({"metadata": {"skillId": skill}} if skill else {}),
        **fields,
    }


def request(*parts, configuration=None, **fields):
    return ParseDict({"message": message(*parts, **fields), "configuration": configuration}, a2a.SendMessageRequest())


async def send(client, *parts, **fields):
    [response] = [it async for it in client.send_message(request(*parts, **fields))]
    return response.task


def reply_of(task):
    [[part]] = [artifact.parts for artifact in task.artifacts if artifact.artifact_id == "reply"]
    return part.text if part.HasField("text") else MessageToDict(part.data)


def assemble(responses):
    """The reply's text, as a client puts it together from a stream."""
    text = ""
    for response in responses:
        update = response.artifact_update
        for artifact in (*response.task.artifacts, update.artifact):
            if artifact.artifact_id == "reply":
                text = (text if update.append else "") + artifact.parts[0].text
    return text


async def start_tool(client, name, **arguments):
    return await client.extension(Tasks).start(name, arguments)


async def get_task(client, task_id):
    return await client.extension(Tasks).get(task_id)


async def update_task(client, task_id, **responses):
    await client.extension(Tasks).update(task_id, responses)


def filling_in(*contents):
    """An elicitation callback that gives these answers in turn, and keeps what it was asked in `.asked`."""

    async def elicit(context, params):
        elicit.asked.append(params)
        return ElicitResult(action="accept", content=contents[len(elicit.asked) - 1])

    elicit.asked = []
    return elicit


def accept(**content):
    return {"action": "accept", "content": content}


async def a2a_rpc(http, url, method, params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return await http.post(f"{url}/a2a", json=body, headers={"A2A-Version": "1.0"})


async def a2a_rpc_03(http, url, method, params):
    return await http.post(f"{url}/a2a", json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


def message_03(text, skill=None, **fields):
    return message(skill=skill, **fields) | {
        "kind": "message",
        "role": "user",
        "parts": [{"kind": "text", "text": text}],
    }


async def mcp_rpc(http, url, method, params, tasks=True, accept="application/json"):
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"extensions": {wire.EXTENSION: {}} if tasks else {}},
    }
    headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": method, "Accept": accept}
    if name := params.get("name") or params.get("taskId") or params.get("uri"):
        headers["Mcp-Name"] = name
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta | params.get("_meta", {})}}
    return await http.post(f"{url}/mcp", json=body, headers=headers)


@cache
def official_schema(file):
    if not SCHEMAS.is_dir():
        pytest.skip("the protocols' official JSON schemas are not beside this checkout")
    return json.loads((SCHEMAS / file).read_text())


def validate(instance, file, name):
    schema = official_schema(file)
    section = "$defs" if "$defs" in schema else "definitions"
    jsonschema.validators.validator_for(schema)(schema | {"$ref": f"#/{section}/{name}"}).validate(instance)


def sse_frames(text):
    """Splits lines as loosely as any client might."""
    frames = [{}]
    for line in text.splitlines():
        name, _, value = line.partition(": ")
        if name:
            frames[-1][name] = json.loads(value) if name == "data" else value
        elif not line:
            frames.append({})
    return [frame for frame in frames if frame]


MCP_RESULTS = {
    "initialize": "InitializeResult", "tools/list": "ListToolsResult", "tools/call": "CallToolResult",
    "resources/read": "ReadResourceResult", "tasks/get": "GetTaskResult", "tasks/update": "UpdateTaskResult",
    "tasks/cancel": "CancelTaskResult", "tasks/list": "ListTasksResult", "tasks/result": "CallToolResult",
    "server/discover": "DiscoverResult", "subscriptions/listen": "SubscriptionsListenResult",
}  # fmt: skip


def check_mcp(method, modern, document):
    core, extension = f"mcp-{'2026-07-28' if modern else '2025-11-25'}.json", "mcp-tasks-extension.json"
    if document.get("method") == "notifications/tasks":
        return validate(document, extension, "TaskStatusNotification")
    if "method" in document:
        return validate(document, core, "ServerRequest" if "id" in document else "ServerNotification")
    if "result" not in document or method not in MCP_RESULTS:
        return None
    result = document["result"]
    if "result" in result:
        validate(result["result"], core, "CallToolResult")
    if result.get("resultType") == "input_required":
        return validate(result, core, "InputRequiredResult")
    if result.get("resultType") == "task" or "task" in result:
        return validate(result, extension if modern else core, "CreateTaskResult")
    return validate(result, extension if modern and method.startswith("tasks/") else core, MCP_RESULTS[method])


def checking_schemas(asgi, stack):
    """Has what MCP and A2A 0.3 clients were sent checked against the official schemas when the test ends."""
    exchanges = []

    async def recording(scope, receive, send):
        asked, answered = bytearray(), bytearray()

        async def tap_request():
            asked.extend((message := await receive()).get("body", b""))
            return message

        async def tap_response(message):
            answered.extend(message.get("body", b""))
            await send(message)

        if scope.get("path") not in ("/a2a", "/mcp") or not SCHEMAS.is_dir():
            return await asgi(scope, receive, send)
        exchanges.append((scope["path"], asked, answered))
        return await asgi(scope, tap_request, tap_response)

    def check():
        for path, asked, answered in exchanges:
            if not ((method := re.search(rb'"method": ?"([\w/]+)"', asked)) and b'"jsonrpc"' in answered):
                continue
            for text in [answered] if answered.startswith(b"{") else re.findall(rb"^data: (.+)", answered, re.M):
                if path == "/mcp":
                    check_mcp(method[1].decode(), b"protocol/protocolVersion" in asked, json.loads(text))
                elif b"/" in method[1]:
                    validate(json.loads(text), "a2a-0.3.0.json", "JSONRPCResponse")

    stack.callback(check)
    return recording
