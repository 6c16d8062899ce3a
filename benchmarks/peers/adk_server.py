"""Google ADK's `to_a2a`, with tasks and sessions on SQLite and a scripted model: `python adk_server.py PORT`.

It has no `conformance_count`, since `to_a2a` gives an agent's text as an artifact only when the agent has finished.
"""

import asyncio
import json
import re
import sys

import uvicorn
from a2a import types as a2a
from a2a.server.tasks import DatabaseTaskStore
from a2a_stock import Tokens
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import DatabaseSessionService
from google.adk.tools import LongRunningFunctionTool
from google.genai import types
from sqlalchemy.ext.asyncio import create_async_engine
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.responses import Response

SKILLS = ("conformance_echo", "conformance_wait", "conformance_ask", "conformance_fail")


def ask_user() -> None:
    """Ends the turn with a question, which ADK shows as `input-required`."""


async def wait(seconds: float) -> str:
    """Waits."""
    await asyncio.sleep(seconds)
    return "done"


class Script(BaseLlm):
    """A model never sees a message's `skillId`, so this one tells the fixtures apart by their arguments."""

    async def generate_content_async(self, llm_request, stream=False):
        heard = [part for it in llm_request.contents if it.role == "user" for part in it.parts]
        data = [part.inline_data.data for part in heard if part.inline_data][-1]
        answers = [part.text for part in heard if part.text]
        sent = json.loads(re.search(rb"\{.*\}", data, re.DOTALL)[0])
        yield reply_to(sent.get("data", sent), answers, has_waited=bool(heard[-1].function_response))


def reply_to(arguments, answers, has_waited):
    match arguments:
        case {"text": text}:
            return says(types.Part(text=text))
        case {"seconds": seconds} if not has_waited:
            return says(types.Part.from_function_call(name="wait", args={"seconds": seconds}))
        case {"seconds": _}:
            return says(types.Part(text="done"))
        case {"questions": questions} if len(answers) < questions:
            question = types.Part(text=f"Word {len(answers) + 1}?")
            return says(question, types.Part.from_function_call(name="ask_user", args={}))
        case {"questions": _}:
            return says(types.Part(text=" ".join(answers)))
        case {"public": True}:
            return LlmResponse(error_code="FAILED", error_message="The task failed, as it was asked to.")
    raise RuntimeError("conformance-private-error")


def says(*parts):
    return LlmResponse(content=types.Content(role="model", parts=list(parts)))


def main(port):
    agent = LlmAgent(name="peer", model=Script(model="script"), tools=[wait, LongRunningFunctionTool(ask_user)])
    card = a2a.AgentCard(name="adk", capabilities=a2a.AgentCapabilities(streaming=True))
    card.supported_interfaces.add(url=f"http://127.0.0.1:{port}/", protocol_binding="JSONRPC", protocol_version="1.0")
    card.skills.extend(a2a.AgentSkill(id=name) for name in SKILLS)
    patient = {"connect_args": {"timeout": 60}}
    sessions = DatabaseSessionService("sqlite+aiosqlite:///sessions.db", **patient)
    tasks = DatabaseTaskStore(create_async_engine("sqlite+aiosqlite:///tasks.db", **patient))
    runner = Runner(app_name="peer", agent=agent, session_service=sessions)
    app = to_a2a(agent, agent_card=card, runner=runner, task_store=tasks)
    app.add_middleware(AuthenticationMiddleware, Tokens(), on_error=lambda *_: Response(status_code=401))
    uvicorn.run(app, port=int(port), log_level="error")


if __name__ == "__main__":
    main(*sys.argv[1:])
