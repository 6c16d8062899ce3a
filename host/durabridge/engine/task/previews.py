"""Keeps the start of a task's first message and of its reply in its header, so that a list reads no content."""

from collections.abc import Iterable

from durabridge.contract import REPLY, Chunk, Event, Message, Preview
from durabridge.contract.excerpts import LONGEST, start_of, text_in


def preview_after(preview: Preview, events: Iterable[Event]) -> Preview:
    for event in events:
        body = event.body
        if isinstance(body, Message) and event.id == 1:
            preview = Preview(start_of(text_in(body.parts)))
        elif isinstance(body, Chunk) and body.artifact.name == REPLY:
            earlier = preview.reply if body.append else ""
            if len(earlier) <= LONGEST + 1:
                preview = Preview(preview.message, start_of(earlier + text_in(body.artifact.parts)))
    return preview
