"""A Gemini API on loopback, whose reply is the next of a list."""

import json

from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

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
