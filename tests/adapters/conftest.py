import importlib
import os
import sys

import pytest

from durabridge import Admission, Identity, Message, StaticTokens, TextPart
from tests.adapters import responses
from tests.adapters.provider import Provider
from tests.support import TOKENS, served

FRAMEWORKS = ["pydantic_ai", "langgraph", "openai_agents", "adk"]
MARIA = Identity("acme", "maria")

# The frameworks' own telemetry, which would call home. Processes that the tests start inherit these.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false", DO_NOT_TRACK="1"
)


@pytest.fixture
def store_url(sqlite_url):
    """The adapters know no store."""
    return sqlite_url


@pytest.fixture(params=FRAMEWORKS, scope="session")
def framework(request):
    return request.param


@pytest.fixture
def agents(framework, provider):
    return importlib.import_module(f"tests.adapters.agents.{framework}")


@pytest.fixture
async def provider(stack, monkeypatch):
    provider = Provider()
    responses.add_to(provider)
    provider.url = await stack.enter_async_context(served(provider.asgi, lifespan="off"))
    monkeypatch.setenv("SCRIPTED_PROVIDER", provider.url)
    # The OpenAI Agents SDK shares one HTTP client, whose connections belong to an earlier test's event loop.
    if sdk := sys.modules.get("agents.models.openai_provider"):
        monkeypatch.setattr(sdk, "shared_http_client", lambda: None)
    yield provider
    provider.release_all()


@pytest.fixture
def host(make_app, serve):
    """Serves an agent in this process. What it returns is Ann's client, which can `say` things."""

    async def host(agent, app_options=None, worker=True, **options):
        # No task is kept in memory while it waits, so that each answer is followed by a replay.
        app = make_app(auth=StaticTokens(TOKENS | {"maria-token": MARIA}), max_warm_tasks=0, **app_options or {})
        app.add(agent, **options)
        site = await serve(app, worker)

        async def say(*parts, after=None):
            parts = tuple(TextPart(it) if isinstance(it, str) else it for it in parts)
            message = Message(os.urandom(8).hex(), "user", parts)
            conversation = after and (await site.get(after)).conversation_id
            admission = Admission(site.gateway.spec(None).name, {"message": message.text}, message, conversation)
            return (await site.gateway.start(site.identity, admission)).key

        site.say = say
        return site

    return host
