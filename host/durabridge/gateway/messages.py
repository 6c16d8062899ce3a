"""The first message of a task that is started with arguments, over a protocol that has no messages."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from durabridge.contract import DataPart, FilePart, Message, Part, TaskSpec, TextPart, message_parameter


def first_message(spec: TaskSpec, arguments: Mapping[str, Any], files: Sequence[FilePart]) -> Message:
    """It is the text of the `Message` parameter, or else the one argument that is text, or else all the arguments."""
    name = message_parameter(spec.input_schema)
    said = [arguments.get(name)] if name else list(arguments.values())
    parts: list[Part] = [DataPart(dict(arguments))]
    if len(said) == 1 and isinstance(said[0], str):
        parts = [TextPart(said[0])] if said[0] or not files else []
    return Message(secrets.token_hex(16), "user", (*parts, *files))
