"""`durabridge serve --agent URL`: another agent as a task, described by its own card."""

import asyncio
import json
import re

from a2a import types as a2a

from durabridge import App, SetupError
from durabridge.drivers import RemoteFailed
from durabridge.logs import inert, logger
from durabridge_a2a import extensions
from durabridge_a2a.client.agent import RemoteAgent


def add_agent(app: App, url: str, name: str | None, token: str | None) -> None:
    """With a `name` the server starts even while the agent is down."""
    agent = RemoteAgent(url, token=token)
    try:
        card = asyncio.run(agent.card())
    except RemoteFailed as error:
        if not name:
            raise SetupError(f"{inert(str(error))}\nTo start without the card, write --agent NAME=URL.") from None
        logger.warning("%s is served without its description. %s", name, error)
        agent.register(app, name)
    else:
        name_in_card = "_".join(re.findall("[a-z0-9]+", card.name.lower()))[:64]
        agent.register(app, name or name_in_card or "agent", _about(card))


def _about(card: a2a.AgentCard) -> str:
    schemas = extensions.schemas_in(card)
    lines = [card.description or card.name, *(["", "Skills:"] if card.skills else [])]
    for skill in card.skills:
        lines.append(f"- {skill.id}: {skill.description or skill.name}")
        match schemas.get(skill.id):
            case {"input": {"properties": {**parameters}} as schema} if parameters:
                lines.append(f"  Its data: {json.dumps(schema, ensure_ascii=False)}")
    return "\n".join(lines)
