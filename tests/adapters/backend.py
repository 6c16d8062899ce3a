"""What the agents' tools do. Each call goes to the scripted provider, which counts it and can hold it."""

import os
import time

import httpx
from pydantic import BaseModel

MODEL = "gpt-4o-mini"


class Invoice(BaseModel):
    number: str
    cents: int


def url():
    return os.environ["SCRIPTED_PROVIDER"]


def instructions(role):
    """Like many real ones, they hold the time, which differs in a replay."""
    return f"You are the {role}. PRIVATE RULES. The time is {time.time_ns()}."


def use_sync(tool, *arguments):
    reply = httpx.post(f"{url()}/tools/{tool}", json=arguments, timeout=None, trust_env=False, verify=False)
    return reply.raise_for_status().text


async def use(tool, *arguments):
    async with httpx.AsyncClient(timeout=None, trust_env=False, verify=False) as http:
        return (await http.post(f"{url()}/tools/{tool}", json=arguments)).raise_for_status().text
