"""A task's public title, made from its arguments by a template such as "Refund {order}".

All that can be wrong with a template is found when the task is defined. It is filled in from the arguments as they
are stored, so none of the user's code runs, and no value can make that fail.
"""

import json
from collections.abc import Collection, Mapping
from string import Formatter
from typing import Any

from pydantic import BaseModel

from durabridge.contract import Schema
from durabridge.contract.excerpts import as_text, one_line
from durabridge.engine.catalogue.secret_arguments import scrubber_for
from durabridge.engine.files.parameter import File
from durabridge.engine.task.records import Input
from durabridge.engine.values.annotations import hints_of
from durabridge.engine.values.classes import field_names
from durabridge.engine.values.forms import form_in
from durabridge.engine.values.plain_data import json_data
from durabridge.gateway.checking import by_size
from durabridge.gateway.secrecy import secret_properties
from durabridge.stores import Records


class Title:
    """A parsed template. A bad one raises `TypeError`, whose text completes "Task ... cannot be served:"."""

    def __init__(self, template: str, schema: Schema, types: Mapping[str, Any], secret_names: Collection[str]) -> None:
        try:
            pieces = list(Formatter().parse(template))
        except (TypeError, ValueError) as error:
            raise TypeError(f'its title must be a template such as "Refund {{order}}": {error}.') from None
        self._pieces = [(words, [] if field is None else field.split(".")) for words, field, _, _ in pieces]
        paths = [path for _, path in self._pieces if path]
        if not paths:
            raise TypeError('its title names no parameter, as "Refund {order}" does. A fixed one is Hints(title=...).')
        if any(spec or conversion for _, _, spec, conversion in pieces):
            raise TypeError("its title can only name values, with no `:` or `!` after a name.")
        parameters = {name: types.get(name, Any) for name in schema.get("properties", ())}
        for path in paths:
            _check(path, parameters)
            if path[0] in secret_names or path[0] in secret_properties(schema):
                raise TypeError(f"its title is public, and cannot name {path[0]!r}, which holds a secret.")

    async def soon(self, input: Input, secrets: Records) -> str:
        """Like `of`, but large arguments do not block the event loop."""
        return await by_size([input.arguments, input.pinned], lambda: self.of(input, secrets))

    def of(self, input: Input, secrets: Records) -> str:
        """Fill in the template. A copy of one of the task's `secrets` in another argument is masked."""
        arguments = json.loads(input.arguments)
        if input.pinned:  # it adds the defaults, and masks any value that a validator has turned into a secret
            arguments |= json_data(form_in(input.pinned))
        scrub = scrubber_for(secrets)

        def shown(path: list[str]) -> str:
            value = arguments
            for name in path:
                value = value.get(name) if isinstance(value, dict) else None
            if isinstance(value, str) and value in input.files:
                value = input.files[value].filename
            return "" if value is None else as_text(value, scrub)

        return one_line("".join(words + (shown(path) if path else "") for words, path in self._pieces))


def _check(path: list[str], parameters: Mapping[str, Any]) -> None:
    known: Mapping[str, Any] | None = parameters
    for name in path:
        if known is None:
            return
        if name not in known:
            choices = ", ".join(known) or "nothing"
            raise TypeError(f"its title has {{{'.'.join(path)}}}, but there is no {name!r}. There is: {choices}.")
        known = _fields_of(known[name])


def _fields_of(annotation: Any) -> Mapping[str, Any] | None:
    """Return the types of its fields, or None if they depend on the value, as with a dict or a union."""
    if annotation is Any or not isinstance(annotation, type) or issubclass(annotation, dict):
        return None
    if issubclass(annotation, BaseModel):
        return {name: field.annotation for name, field in annotation.model_fields.items()}
    is_record = field_names(annotation) and annotation is not File  # a file stands for its name
    return hints_of(annotation) if is_record else {}
