"""Keeps the pydantic secrets among a task's arguments out of its history, and tells operators' commands of them.

The history is public, so the client's message is masked before it is stored. The arguments are private and stay whole.
An operator's command has none of the app's types, so a record beside them says what it must not show.
"""

import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Final

from durabridge.contract import DataPart, Message, Part, TextPart
from durabridge.engine.task.records import Record
from durabridge.engine.values.classes import Classes
from durabridge.engine.values.forms import Form, form_in
from durabridge.engine.values.secrets import Masking, scrubber, secrets_in
from durabridge.engine.values.writer import FormWriter
from durabridge.gateway.checking import to_text
from durabridge.logs import MASK
from durabridge.stores import Records

SECRETS: Final = "secrets"
"""The name of that record. Only a task with secrets has it."""

MOST_SEARCHED: Final = 16
"""How many secrets a message is searched for. Each costs a pass over it, and a client chooses how many there are."""


class Secrets(Record, frozen=True):
    """`arguments` is the task's arguments as masked JSON. `texts` are masked wherever else they turn up."""

    arguments: str
    texts: tuple[str, ...] = ()


class SecretArguments:
    """One task's arguments, with a `Masking` for each that holds a secret.

    `declared` names the parameters whose types may hold a secret. If nothing was `pinned`, those are masked completely.
    So are those in `whole`, which only a JSON Schema describes.
    """

    def __init__(
        self, arguments: str, pinned: str | None, declared: Collection[str], whole: Collection[str] = ()
    ) -> None:
        self._admitted: dict[str, Any] = json.loads(arguments)
        forms = form_in(pinned) if pinned else {}
        names = {*declared, *whole, *(name for name, form in forms.items() if list(secrets_in(form)))}
        # An argument that was not pinned still has the value that it was admitted with.
        self._maskings = {name: Masking(forms.get(name) or (pinned and self._form_of(name))) for name in names}
        self._maskings |= {name: Masking(None) for name in whole}
        self._masked = self._mask(self._admitted)
        sent = (self._admitted.get(name) for name in names)
        self._secret_lines = {line for it in sent if isinstance(it, str) for line in it.split("\n")}

    def records(self) -> Records:
        secrets = Secrets(arguments=to_text(self._masked), texts=tuple(self._texts()))
        return {("about", SECRETS): secrets.encode()}

    def mask_message(self, message: Message) -> Message:
        """Mask the arguments wherever they may be: in a data part, as the whole text, or in the text as JSON."""
        as_json = self._masked_json(message.text)
        parts = [self._mask_part(part) for part in message.parts]
        if as_json is not None:  # the JSON may span several parts, and all of it goes into the first
            rest = iter([as_json])
            parts = [replace(it, text=next(rest, "")) if isinstance(it, TextPart) else it for it in parts]
        scrub = _scrubber_of_longest(self._texts())
        scrubbed = tuple(_scrub_part(part, scrub) for part in parts)
        return replace(message, parts=scrubbed, extra=_scrub_data(message.extra, scrub))

    def _form_of(self, name: str) -> Form:
        return FormWriter(Classes()).write(self._admitted.get(name))

    def _mask(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        maskings = self._maskings
        return {name: maskings[name].mask(it) if name in maskings else it for name, it in arguments.items()}

    def _texts(self) -> list[str]:
        return sorted({text for masking in self._maskings.values() for text in masking.texts})

    def _mask_part(self, part: Part) -> Part:
        if isinstance(part, DataPart) and isinstance(part.data, dict):
            return replace(part, data=self._mask(part.data))
        if isinstance(part, TextPart):
            text = MASK if self._is_piece_of_a_secret(part.text) else self._masked_json(part.text)
            return part if text is None else replace(part, text=text)
        return part

    def _is_piece_of_a_secret(self, text: str) -> bool:
        """Whether this part is some lines of a secret. An argument is made by joining text parts with line breaks."""
        return bool(text) and self._secret_lines.issuperset(text.split("\n"))

    def _masked_json(self, text: str) -> str | None:
        """Mask text that is a JSON object with a secret argument in it. Return None for any other text."""
        with suppress(ValueError, RecursionError):
            data = json.loads(text) if text.lstrip().startswith("{") else {}
            if data.keys() & self._maskings.keys():
                return to_text(self._mask(data))
        return None


def scrubber_for(records: Records) -> Callable[[str], str]:
    """Make a function that masks the secrets named in a task's records."""
    record = records.get(("about", SECRETS))
    return _scrubber_of_longest(Secrets.model_validate_json(record).texts if record else ())


def _scrubber_of_longest(texts: Collection[str]) -> Callable[[str], str]:
    return scrubber(sorted(texts, key=len)[-MOST_SEARCHED:])


def contents_of(message: Message | None) -> list[Any]:
    """Return everything in the message that masking would look at, so that its size can be judged."""
    if message is None:
        return []
    data = [it.data for it in message.parts if isinstance(it, DataPart)]
    return [message.text, data, message.extra, [it.extra for it in message.parts]]


def _scrub_part(part: Part, scrub: Callable[[str], str]) -> Part:
    part = replace(part, extra=_scrub_data(part.extra, scrub))
    if isinstance(part, TextPart):
        return replace(part, text=scrub(part.text))
    return replace(part, data=_scrub_data(part.data, scrub)) if isinstance(part, DataPart) else part


def _scrub_data(data: Any, scrub: Callable[[str], str]) -> Any:
    if isinstance(data, dict):
        return {name: _scrub_data(item, scrub) for name, item in data.items()}
    if isinstance(data, list):
        return [_scrub_data(item, scrub) for item in data]
    return scrub(data) if isinstance(data, str) else data
