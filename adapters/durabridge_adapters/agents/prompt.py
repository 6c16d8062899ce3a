"""A client's message, as the text and the files that every framework can take."""

import json
from dataclasses import dataclass, field
from typing import Final, TypeAlias

from durabridge import Context, DataPart, FilePart, Message, TextPart

_TEXT_TYPES: Final = ("application/json", "application/xml", "application/yaml", "application/x-ndjson")


@dataclass(frozen=True, slots=True)
class Attachment:
    """An image, a PDF or another file that is not text."""

    id: str
    name: str
    media_type: str
    data: bytes = field(repr=False)


Prompt: TypeAlias = list[str | Attachment]


async def prompt_of(ctx: Context, message: Message) -> Prompt:
    prompt: Prompt = []
    for part in message.parts:
        if isinstance(part, TextPart):
            prompt.append(part.text)
        elif isinstance(part, DataPart):
            prompt.append(json.dumps(part.data, ensure_ascii=False))
        else:
            prompt.append(await _file(ctx, part))
    return prompt


async def _file(ctx: Context, file: FilePart) -> str | Attachment:
    if file.url:  # a framework would fetch it, from inside the network and with the server's credentials
        return f"The file {file.filename!r} is at {file.url}"
    data = file.data if file.data is not None else await ctx.read(file)
    media_type = file.media_type.partition(";")[0].strip().lower()
    if media_type.startswith("text/") or media_type in _TEXT_TYPES:  # most providers refuse these as files
        return f"The file {file.filename!r}:\n{data.decode('utf-8-sig', errors='replace')}"
    return Attachment(file.id, file.filename, media_type, data)
