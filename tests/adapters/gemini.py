"""A Gemini API on loopback, whose reply is the next of a list."""

import json

from google import genai
from google.adk.models import Gemini
from google.genai import types
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from tests.adapters.agents.adk import agent
from tests.support import served

USAGE = {"promptTokenCount": 100, "candidatesTokenCount": 20, "thoughtsTokenCount": 30, "totalTokenCount": 150}


class GeminiApi:
    """A reply is an HTTP status, a finish reason, or the parts to stream, one to a chunk."""

    def __init__(self, *replies):
        self.requests = []
        self._replies = list(replies)
        self.asgi = Starlette(routes=[Route("/{path:path}", self._generate, methods=["POST"])])

    async def _generate(self, request):
        self.requests.append(await request.json())
        reply = self._replies.pop(0)
        if isinstance(reply, int):
            return JSONResponse({"error": {"code": reply, "message": "PRIVATE", "status": "RESOURCE_EXHAUSTED"}}, reply)
        if isinstance(reply, str):
            candidates = [{"finishReason": reply}]
        else:
            candidates = [{"content": {"role": "model", "parts": [part]}} for part in reply]
            candidates[-1]["finishReason"] = "STOP"
        chunks = [{"candidates": [it], "usageMetadata": USAGE, "modelVersion": "gemini-2.5-flash"} for it in candidates]
        if "stream" not in request.url.path:
            return JSONResponse(chunks[0])
        return StreamingResponse((f"data: {json.dumps(it)}\r\n\r\n" for it in chunks), media_type="text/event-stream")


async def gemini_agent(stack, api, **options):
    url = await stack.enter_async_context(served(api.asgi, lifespan="off"))
    http = types.HttpOptions(base_url=url, client_args={"trust_env": False}, async_client_args={"trust_env": False})
    client = genai.Client(api_key="none", vertexai=False, http_options=http)
    return agent("desk", model=Gemini(model="gemini-2.5-flash", client=client), **options)
