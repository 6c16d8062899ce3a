"""Google's ADK sends a model's reasoning as ordinary parts with a mark. They are no part of the agent's answer."""

from collections.abc import MutableSequence
from typing import Final, TypeVar

from a2a import types as a2a

MARK: Final = "adk_thought"
Holder = TypeVar("Holder", a2a.Message, a2a.Artifact)


def take_thoughts(source: a2a.Task | a2a.Message | a2a.TaskStatus | a2a.Artifact) -> list[str]:
    """Removes the marked parts, and each message or artifact in `source` that held nothing else. Returns their text."""
    match source:
        case a2a.Task():
            found = [
                *_take_from_each(source.history),
                *_take_from_each(source.artifacts),
                *take_thoughts(source.status),
            ]
            return list(dict.fromkeys(found))  # ADK repeats its last message as the artifact
        case a2a.TaskStatus():
            if not any(map(_is_thought, source.message.parts)):
                return []
            found = take_thoughts(source.message)
            if not source.message.parts:
                source.ClearField("message")
            return found
    text = "".join(part.text for part in source.parts if _is_thought(part))
    for index in reversed(range(len(source.parts))):
        if _is_thought(source.parts[index]):
            del source.parts[index]
    return [text] if text else []


def _take_from_each(holders: MutableSequence[Holder]) -> list[str]:
    emptied = [index for index, it in enumerate(holders) if it.parts and all(map(_is_thought, it.parts))]
    found = [text for holder in holders for text in take_thoughts(holder)]
    for index in reversed(emptied):
        del holders[index]
    return found


def _is_thought(part: a2a.Part) -> bool:
    return MARK in part.metadata and part.metadata[MARK] is True
