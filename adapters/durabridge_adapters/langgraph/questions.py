"""`interrupt()` as a question, and the requests of `HumanInTheLoopMiddleware` as approvals."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.errors import GraphInterrupt

from durabridge import Declined, TaskError
from durabridge_adapters.agents import ToolAnswer, Turn
from durabridge_adapters.langgraph.answers import ask_as_expected
from durabridge_adapters.langgraph.values import as_json, messages_in


@dataclass(slots=True)
class Asker:
    """Answers the interrupts of one node or tool, which was given `state`."""

    turn: Turn
    state: Any
    approved: dict[tuple[str, str], Any] = field(default_factory=dict)  # None if it is yet to be approved

    async def answer(self, stop: GraphInterrupt) -> Any:
        interrupt = stop.args[0][0]
        value, schema = interrupt.value, interrupt.response_schema
        fields = value if isinstance(value, dict) else {}
        if {"action_requests", "review_configs"} <= fields.keys():
            return {"decisions": await self._review_all(fields["action_requests"], fields["review_configs"])}
        if fields.get("type") == "tool_approval":
            allowed = [
                it for it in ("approve", "edit", "reject", "respond") if f'"const": "{it}"' in json.dumps(schema)
            ]
            return await self._review(fields, allowed, fields["tool_call_id"])
        if fields.get("type") == "mcp_elicitation":
            return {"responses": {it["key"]: await self._elicit(it) for it in fields["requests"]}}
        if schema:
            return await self.turn.ask(_prompt(value), schema)
        return await ask_as_expected(self.turn, _prompt(value), stop)

    async def _review_all(self, requests: list[Any], configs: list[Any]) -> list[Any]:
        """The requests have no ids, but are in the order of the model's calls."""
        calls = [it.tool_calls for it in messages_in(self.state) if isinstance(it, AIMessage)]
        remaining, reviews = iter(calls[-1] if calls else []), []
        allowed = {it["action_name"]: it["allowed_decisions"] for it in configs}
        for request in requests:
            ids = (it["id"] for it in remaining if (it["name"], it["args"]) == (request["name"], request["args"]))
            reviews.append(self._review(request, allowed[request["name"]], next(ids, None) or ""))
        return list(await asyncio.gather(*reviews))

    async def _review(self, request: Mapping[str, Any], allowed: list[str], call_id: str) -> dict[str, Any]:
        """An approval is a yes or a no. The other decisions are asked for where one of those is not allowed."""
        tool, arguments = request["name"], request["args"]
        prompt = request.get("description") or f"Allow {tool}?"
        if "approve" in allowed:
            try:
                await self.turn.approve(tool, arguments, call_id=call_id, prompt=prompt)
            except ToolAnswer as denial:
                if "reject" in allowed or "respond" in allowed:
                    return {"type": "reject" if "reject" in allowed else "respond", "message": denial.text}
            else:
                self.approved[tool, call_id] = arguments
                return {"type": "approve"}
        try:
            return await self._ask_decision(tool, prompt, allowed, call_id)
        except Declined:
            if "reject" not in allowed:
                raise
            return {"type": "reject"}

    async def _ask_decision(self, tool: str, prompt: str, allowed: list[str], call_id: str) -> dict[str, Any]:
        if "edit" in allowed:
            prompt = f"{prompt}\n\nWith which arguments should {tool} be called?"
            arguments = await self.turn.ask(prompt, {"type": "object"}, about=call_id)
            self.approved[tool, call_id] = None if tool in self.turn.rules.approvers else arguments
            return {"type": "edit", "edited_action": {"name": tool, "args": arguments}}
        if "respond" in allowed:
            return {"type": "respond", "message": await self.turn.ask(prompt, about=call_id)}
        if "reject" in allowed:
            return {"type": "reject"}
        raise TaskError(f"The call of {tool} was not approved, and the agent cannot go on without it.")

    async def _elicit(self, request: Mapping[str, Any]) -> dict[str, Any]:
        try:
            if request["mode"] == "form":
                content = await self.turn.ask(request["message"], request["requested_schema"], about=request["key"])
                return {"action": "accept", "content": content}
            is_done = await self.turn.ask(f"{request['message']}\n{request['url']}\nHave you done that?", bool)
        except Declined:
            is_done = False
        return {"action": "accept" if is_done else "decline"}


def _prompt(value: Any) -> str:
    if isinstance(value, str):
        return value
    rest = as_json(value)
    keys = ("question", "prompt", "message", "instruction") if isinstance(rest, dict) else ()
    headline = next((rest.pop(key) for key in keys if isinstance(rest.get(key), str)), None)
    details = json.dumps(rest, ensure_ascii=False, indent=2)
    if headline is None:
        return details
    return f"{headline}\n\n{details}" if rest else headline
