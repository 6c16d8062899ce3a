"""Another agent's questions, put to our own client."""

import asyncio
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, Final

from jsonschema import Draft202012Validator

from durabridge import Approval, Context, Declined, Denied
from durabridge.contract import DataPart, Question, Schema
from durabridge_a2a.remote.results import gist

_PLAIN: Final = (
    *("type", "title", "description", "default", "enum", "const", "format", "required"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength", "minItems", "maxItems"),
)
_DEPTH: Final = 8
_SIZE: Final = 500


class Relay:
    """A question stays open, and an answer is kept, for as long as the agent goes on asking it."""

    def __init__(self, ctx: Context, name: str) -> None:
        self._ctx = ctx
        self._name = name
        self._asks: dict[str, asyncio.Task[Any]] = {}
        self._times: Counter[str] = Counter()

    async def show(self, questions: Sequence[Question] = (), *, auth: bool = False, note: str = "") -> None:
        """Withdraw all but these, and ask those that are new."""
        gone = [self._asks.pop(id) for id in self._asks.keys() - set(map(gist, questions))]
        await stop(*gone)
        for question in questions:
            if gist(question) not in self._asks:
                name = f"{self._name}:{'question' if question.message else question.id}"
                self._times[name] += 1
                name += f"~{self._times[name]}" if self._times[name] > 1 else ""
                self._asks[gist(question)] = asyncio.create_task(self._ask(name, question, auth, note))

    async def answered(self) -> None:
        await asyncio.wait(self._asks.values())

    def answers(self, questions: Sequence[Question]) -> dict[str, Any] | None:
        """None unless these are the very questions that our client has answered."""
        if not questions or set(map(gist, questions)) != self._asks.keys():
            return None
        answers = {it.id: self._asks[gist(it)].result() for it in questions}
        for answer in answers.values():
            if isinstance(answer, Declined):
                raise answer
        return answers

    async def _ask(self, name: str, question: Question, auth: bool, note: str) -> Any:
        parts = question.message.parts if question.message else ()
        data = [json.dumps(it.data, ensure_ascii=False) for it in parts if isinstance(it, DataPart)]
        prompt = "\n".join(filter(None, [question.prompt, *data, note]))
        try:
            if request := question.approval:
                await self._ctx.approve(name, Approval(prompt, request.details, tool=request.tool))
                return {"approved": True}
            return await self._ctx.ask(name, prompt, tame(question.schema), auth=auth)
        except Denied as denial:
            return {"approved": False, "reason": denial.reason}
        except Declined as declined:
            return declined


async def stop(*tasks: asyncio.Task[Any]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def tame(root: Schema) -> Schema:
    """What is safe to validate with: no URL to fetch, no regular expression, no loop. It never asks for more."""
    budget = _SIZE

    def copy(schema: Any, depth: int) -> Schema:
        nonlocal budget
        if not isinstance(schema, dict) or depth > _DEPTH or (budget := budget - 1) < 0:
            return {}
        kept = {word: schema[word] for word in _PLAIN if word in schema}
        if (reference := str(schema.get("$ref"))).startswith("#/$defs/"):
            return copy(root.get("$defs", {}).get(reference.removeprefix("#/$defs/")), depth + 1) | kept
        if union := schema.get("anyOf") or schema.get("oneOf"):
            kept["anyOf"] = [copy(it, depth + 1) for it in union]
        if "items" in schema and "prefixItems" not in schema:
            kept["items"] = copy(schema["items"], depth + 1)
        if "properties" in schema:
            kept["properties"] = {name: copy(it, depth + 1) for name, it in schema["properties"].items()}
        return kept

    return copy(root, 0) if Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(root) else {}
