"""Secrets on their way to other work, and tasks that only a JSON Schema describes."""

from datetime import date

import pytest
from pydantic import BaseModel, Field, Secret, SecretBytes, SecretStr

from durabridge import InvalidInput
from durabridge.contract import DataPart, Message
from durabridge.drivers import as_json
from durabridge.engine.catalogue.definition import Definition
from durabridge.engine.task.records import Input
from durabridge_a2a.client.agent import to_part

SCHEMA = {
    "type": "object",
    "properties": {"count": {"type": "integer"}, "pin": {"format": "password"}, "login": {"$ref": "#/$defs/login"}},
    "$defs": {"login": {"properties": {"next": {"$ref": "#/$defs/login"}, "key": {"writeOnly": True}}}},
}


class Login(BaseModel):
    key: SecretStr = Field(alias="Key")
    on: date


async def work(ctx, **arguments): ...


def test_secrets_go_out_as_their_values():
    login = Login(Key="k", on=date(2027, 1, 2))
    value = {"login": login, "more": (SecretBytes(b"b"), Secret[int](3)), "stars": "**********"}
    sent = {"login": {"Key": "k", "on": "2027-01-02"}, "more": ["b", 3], "stars": "**********"}
    assert as_json(value) == as_json(as_json(value, keep_secrets=True)) == to_part(value).data == sent


async def test_a_schemas_secrets_are_masked_whoever_starts_the_task():
    task = Definition(work, input_schema=SCHEMA)
    arguments = {"count": 1234, "pin": "hush-1", "login": {"key": "hush-2"}}
    text, pinned = await task.admit(arguments, None)
    message = Message("m", "user", (DataPart(arguments),))
    records, shown = await task.mask(Input(arguments=text, fingerprint="", pinned=pinned), message)
    assert "hush" not in repr(shown)
    assert shown.parts[0].data["count"] == 1234
    assert records
    assert task.input_from(arguments, {})[1] == records


def test_a_schema_holds_for_parents_and_schedules():
    task = Definition(work, input_schema=SCHEMA)
    with pytest.raises(TypeError, match="count"):
        task.input_from({"count": "many"}, {})
    with pytest.raises(InvalidInput, match="count"):
        task.check({"count": "many"})
    assert task.input_from({"count": "3"}, {}) == task.input_from({"count": 3}, {})
