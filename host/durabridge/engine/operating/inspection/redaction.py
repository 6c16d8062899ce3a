"""Masks a task's secrets in all that an operator is shown, also where its code has unwrapped one into an error."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Final, TypeVar

from pydantic import BaseModel

from durabridge.contract import Answer, TaskKey
from durabridge.engine.approvals.history import PastApproval
from durabridge.engine.catalogue.secret_arguments import SECRETS, Secrets
from durabridge.engine.family.records import RESULT, ending_name
from durabridge.engine.task.header import Header, read_header
from durabridge.engine.task.mail import answer_name
from durabridge.engine.task.records import CallRecord, in_slices
from durabridge.engine.values.secrets import Masking, form_with_secrets, scrubber, secrets_in, texts_of
from durabridge.logs import MASK
from durabridge.stores import Store

T = TypeVar("T")

_FREE_TEXT: Final = {
    *("arguments", "value", "text", "error", "traceback", "problem", "failure", "reason", "prompt", "details"),
    *("name", "title", "questions", "signals", "last_error", "last_refusal", "goes_on_from", "undone"),
}
"""The fields of reports that hold users' words. The others hold ids and our own words, which must stay as they are."""


@dataclass(frozen=True, slots=True)
class Redaction:
    """Masks secrets in reports. `arguments` has the task's masked arguments, if any of them is a secret."""

    scrub: Callable[[str], str]
    arguments: str | None = None

    def of(self, report: T) -> T:
        redacted: T = self._redacted(report, is_free_text=False)
        return redacted

    def _redacted(self, value: Any, *, is_free_text: bool) -> Any:
        if isinstance(value, str):
            return self.scrub(value) if is_free_text else value
        if isinstance(value, list | tuple):
            return type(value)(self._redacted(item, is_free_text=is_free_text) for item in value)
        if isinstance(value, dict) and is_free_text:
            return {self.scrub(name): self._redacted(item, is_free_text=True) for name, item in value.items()}
        if isinstance(value, int | float) and is_free_text:
            return value if self.scrub(str(value)) == str(value) else MASK
        if isinstance(value, BaseModel):
            return value.model_copy(update=self._fields(dict(value)))
        if is_dataclass(value) and not isinstance(value, type):
            return replace(value, **self._fields({it.name: getattr(value, it.name) for it in fields(value)}))
        return value

    def _fields(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._redacted(value, is_free_text=name in _FREE_TEXT) for name, value in values.items()}


async def read_redaction(store: Store, key: TaskKey) -> Redaction:
    """Collect a task's secrets. Call this after reading the data to mask, so that no newer secret is missed."""
    header = await read_header(store, key)
    given = await _given(store, key)
    texts = await _with_askers(store, key, header)
    for ancestor in header.task.lineage if header else ():
        texts |= await secrets_of(store, ancestor)
    return Redaction(scrubber(texts), given.arguments if given else None)


async def without_secrets(store: Store, key: TaskKey, approvals: Sequence[PastApproval]) -> list[PastApproval]:
    """Mask the task's own secrets in its approvals, and those of the child that asked each."""
    redactions: dict[TaskKey, Redaction] = {}
    masked = []
    for approval in approvals:
        for holder in {key, approval.asker}:
            if holder not in redactions:
                redactions[holder] = await read_redaction(store, holder)
            approval = replace(redactions[holder].of(approval), id=redactions[holder].scrub(approval.id))
        masked.append(approval)
    return masked


async def _with_askers(store: Store, key: TaskKey, header: Header | None) -> set[str]:
    """Collect the secrets of a task, and of the children whose questions it shows."""
    texts = await secrets_of(store, key)
    for child in {it.child for it in header.relayed} if header else ():
        texts |= await _with_askers(store, child, await read_header(store, child))
    return texts


async def _given(store: Store, key: TaskKey) -> Secrets | None:
    about = await store.records(key, "about", SECRETS)
    return Secrets.model_validate_json(about[SECRETS]) if about else None


async def secrets_of(store: Store, key: TaskKey) -> set[str]:
    """Collect the texts of a task's own secrets, and of those of its children that have ended."""
    given = await _given(store, key)
    texts = set(given.texts if given else ())
    texts |= _recorded_texts((await store.records(key, "about", RESULT)).get(RESULT, b"").decode())
    mail = await store.records(key, "mail")
    for name, letter in mail.items():
        is_ending = name.startswith(ending_name(""))
        texts.update(CallRecord.model_validate_json(letter).secrets if is_ending else _recorded_texts(letter.decode()))
    for section in ("calls", "actions"):
        stored = {name: data for name, data in (await store.records(key, section)).items() if b"secret" in data}
        for name, call in zip(stored, await in_slices(CallRecord.model_validate_json, stored.values()), strict=True):
            texts |= _recorded_texts(call.value)
            texts.update(_answered_texts(call, mail.get(answer_name(name))))
    return texts


def masking_of_answer(call: CallRecord) -> Masking | None:
    """Return None if the question took no secret. An answer that is refused, or not yet read, is masked whole."""
    form = form_with_secrets(call.value)
    return Masking(form) if form or call.is_secret else None


def _recorded_texts(recorded: str | None) -> set[str]:
    return texts_of(list(secrets_in(form_with_secrets(recorded))))


def _answered_texts(call: CallRecord, letter: bytes | None) -> Iterator[str]:
    masking = masking_of_answer(call)
    if masking and letter:
        masking.mask(Answer(**json.loads(letter)).value)
        yield from masking.texts
