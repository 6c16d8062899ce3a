"""Arguments and answers: what hosts and models really send, what would be costly to check, and what a refusal says."""

import json
import re
import threading
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from enum import IntEnum
from typing import Annotated, Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, Json, StrictInt, ValidationError

from durabridge import InvalidInput
from durabridge.contract import Question
from durabridge.engine.catalogue.definition import Definition
from durabridge.engine.files.parameter import File
from durabridge.engine.values import codec_for, signal_text
from durabridge.gateway import checked_answer
from durabridge.gateway.arguments import checked_arguments
from durabridge.gateway.checking import InputBudget, Reading, Rules

WORDS = r"^(\w+\s?)+$"
NEAR_MISS = "a" * 60 + "!"  # an engine that backtracks would never finish
SECRET = "hunter2-s3cret"


class Parcel(BaseModel, frozen=True):
    grams: int
    copies: int = 1
    note: str | None = "none"


class Shipment(BaseModel):
    parcels: list[Parcel]
    labels: list[str] = Field(default_factory=list)


class Level(IntEnum):
    LOW = 1


class Sum(BaseModel):
    op: Literal["sum"]
    of: "Sum | Product | int"


class Product(BaseModel):
    op: Literal["product"]
    of: "Sum | Product | int"


class Not(BaseModel):
    op: Literal["not"]
    of: "Annotated[Not | Same, Field(discriminator='op')] | None"


class Same(BaseModel):
    op: Literal["same"]
    of: "Annotated[Not | Same, Field(discriminator='op')] | None"


def nested(op, leaf, depth):
    return {"op": op, "of": nested(op, leaf, depth - 1)} if depth else leaf


def matching(pattern):
    return Annotated[str, Field(pattern=pattern)]


def task_taking(kind):
    async def job(value):
        pass

    job.__annotations__["value"] = kind
    return Definition(job)


async def as_argument(kind, value):
    definition = task_taking(kind)
    return definition.bind(await checked_arguments(definition.spec, {"value": value}), File)["value"]


async def as_unchecked_argument(kind, value):
    """For a host's own task, which has only a schema."""
    definition = task_taking(kind)
    return definition.bind(await checked_arguments(replace(definition.spec, check=None), {"value": value}), File)[
        "value"
    ]


async def as_answer(kind, value):
    codec = codec_for(kind)
    return codec.accept(await answer_to(codec.schema(), value))


async def answer_to(schema, value, max_steps=20_000):
    return await checked_answer(Question("q", "?", schema), value, max_steps)


every_way = pytest.mark.parametrize("take", [as_argument, as_unchecked_argument, as_answer])


# What is plainly meant.


@every_way
@pytest.mark.parametrize(
    ("kind", "sent", "meant"),
    [
        (Parcel, '{"grams": 5}', Parcel(grams=5)),
        (list[str] | None, ' ["a"]\n', ["a"]),
        (Shipment, {"parcels": json.dumps(['{"grams": 5}'])}, Shipment(parcels=[Parcel(grams=5)])),
        (dict[str, tuple[int, int]], {"a": "[1, 2]"}, {"a": (1, 2)}),
        (Literal["all"] | list[str], '["a"]', ["a"]),
        (date | list[date], '["2026-01-31"]', [date(2026, 1, 31)]),
        (date, " 2026-01-31\n", date(2026, 1, 31)),
        (Level, "1", Level.LOW),
        (str, '["a"]', '["a"]'),
        (str | list[str], '["a"]', '["a"]'),
        (str | None, "null", "null"),
        (Any, "{}", "{}"),
        (Parcel, {"grams": 5, "copies": None, "note": None}, Parcel(grams=5, copies=1, note=None)),
        (Shipment, '{"parcels": [{"grams": 5, "copies": null}], "labels": null}', Shipment(parcels=[Parcel(grams=5)])),
        (date | None, "null", None),
        (timedelta | None, "PT1M", timedelta(minutes=1)),
        (matching(r"^\p{L}+$"), "Ann", "Ann"),
        (matching(r"^\w+$"), "Zoë", "Zoë"),
    ],
)
async def test_what_is_sent_is_taken_as_it_is_meant(take, kind, sent, meant):
    assert await take(kind, sent) == meant


async def test_null_for_a_parameter_with_a_default_is_the_default(app, launch):
    @app.task
    async def job(limit: int = 10, after: int | None = 3):
        return [limit, after]

    assert await (await launch(app)).run(limit=None, after=None) == [10, None]


@every_way
@pytest.mark.parametrize(
    ("kind", "sent", "why"),
    [
        (int, None, "valid integer"),
        (Parcel, {"grams": None}, "grams: Input should be a valid integer"),
        (Parcel, '{"grams": true}', "grams: Input should be a number, not true or false"),
        (Parcel, "{'grams': 5}", "object"),
        (list[str], "a, b", "array"),
        (dict[str, Any], {"a": float("nan")}, "a: Input should be a finite number"),
        (list[float], "[NaN]", "array"),
        (list[str], '["\\ud800"]', "array"),
        *((date, it, "YYYY-MM-DD") for it in (86_400, "86400", "20260131", True)),
        (list[datetime | None], [1_700_000_000.5], "0: .*YYYY-MM-DDTHH:MM:SS"),
        (time, 930, "HH:MM"),
        (Annotated[Not | Same, Field(discriminator="op")], {"op": "or"}, "one of .not., .same."),
        (list[int], "[9007199254740993.0]", "rounded"),
        (dict[date, int], {"1700006400": 1}, "YYYY-MM-DD"),
    ],
)
async def test_what_would_take_a_guess_is_refused(take, kind, sent, why):
    with pytest.raises(InvalidInput, match=why):
        await take(kind, sent)


@pytest.mark.parametrize(
    ("kind", "sent", "form"),
    [
        (date, "01/02/2026", "YYYY-MM-DD"),
        (datetime, "noon", "THH:MM"),
        (time, "3pm", "24-hour"),
        (timedelta, "x", "PT1H"),
    ],
)
async def test_a_refused_date_says_which_form_is_wanted(kind, sent, form):
    with pytest.raises(InvalidInput, match=form):
        await as_argument(kind, sent)


async def test_a_tasks_own_rules_for_text_come_first():
    assert await as_argument(Annotated[list[int], BeforeValidator(json.loads)], "[1]") == [1]
    assert await as_argument(Annotated[int, BeforeValidator(lambda it: int(it, 16))], "10") == 16
    with pytest.raises(InvalidInput, match="valid integer"):
        await as_argument(StrictInt, "42")


# What would be costly. Without its guard, each of these runs for minutes or for ever.


@every_way
@pytest.mark.parametrize(
    ("kind", "sent", "why"),
    [
        (matching(WORDS), NEAR_MISS, "should match"),
        (matching(re.compile(WORDS)), NEAR_MISS, "pattern"),
        (list[int], ["x"] * 100_000, r"0: Input should be a valid integer|steps to check"),
        (list[int], [1] * 300_000, "steps to check"),
        (list[Any], "[" + "[]," * 1_000_000 + "[]]", "steps to check"),
        (Json[list[Any]], "[" + "[]," * 1_000_000 + "[]]", "steps to check"),
        (list[int], [10**4000] * 1000, "steps to check"),
        (int, 10**5000, "digits"),
        (set[int], [it * (2**61 - 1) for it in range(3000)], "steps to check"),
        (dict[int, None], {str(it * (2**61 - 1)): None for it in range(3000)}, "steps to check"),
        (re.Pattern, "a|" * 100_000, "steps to check"),
    ],
    ids=lambda it: it if isinstance(it, str) and len(it) < 30 else "",
)
async def test_costly_input_gets_a_verdict(take, kind, sent, why):
    with pytest.raises(InvalidInput, match=why):
        await take(kind, sent)


async def test_a_flood_of_wrong_items_is_refused_by_its_first():
    with pytest.raises(InvalidInput, match=r"job: value\.0: Input should be a valid integer"):
        await as_argument(list[int] | None, ["x"] * 100_000)
    with pytest.raises(ValidationError, match="1 validation error"):
        codec_for(list[int]).accept_signal(json.dumps(["x"] * 2000))


@every_way
async def test_a_large_set_of_models_is_taken(take):
    assert len(await take(set[Parcel], [{"grams": it} for it in range(2000)])) == 2000


async def test_nested_unions_are_refused_when_deep_unless_they_have_a_discriminator():
    schema = codec_for(Sum | Product).schema()
    assert await answer_to(schema, nested("sum", 1, 6))
    with pytest.raises(InvalidInput, match="20,000 steps"):
        await answer_to(schema, nested("sum", 1, 60))
    assert isinstance(await as_argument(Not, nested("not", None, 60)), Not)


class Legacy(BaseModel):
    model_config = ConfigDict(regex_engine="python-re")
    name: matching(r"^(?=(a+)+$)|!")


@pytest.mark.parametrize(
    ("kind", "wrap"),
    [
        (Legacy, lambda it: {"name": it}),
        (matching(re.compile(r"^(A+)+$|!", re.IGNORECASE)), str),
        (Annotated[str, AfterValidator(str.strip), Field(pattern=re.compile(WORDS))], str),
        (dict[matching(re.compile(WORDS)), int], lambda it: {it: 1}),
    ],
)
async def test_pythons_re_is_given_no_text_that_would_keep_it(kind, wrap):
    assert await as_argument(kind, wrap("aaa"))
    with pytest.raises(InvalidInput, match="too long to match"):
        await as_argument(kind, wrap(NEAR_MISS))
    with pytest.raises(ValidationError, match="too long to match"):
        codec_for(kind).accept_signal(await signal_text(wrap(NEAR_MISS)))


async def test_a_signal_is_bounded_too():
    with pytest.raises(InvalidInput, match="signal is too large"):
        await signal_text(Shipment(parcels=[], labels=[""] * 2000), max_steps=1000)
    with pytest.raises(ValidationError, match="steps to check"):
        codec_for(dict[int, None]).accept_signal(await signal_text({str(it * (2**61 - 1)): None for it in range(9000)}))


@pytest.mark.parametrize(
    ("schema", "fitting", "costly"),
    [
        ({"patternProperties": {WORDS: {}}, "additionalProperties": False}, {"a b": 1}, {NEAR_MISS: 1}),
        ({"propertyNames": {"pattern": WORDS}}, {"a b": 1}, {NEAR_MISS: 1}),
        ({"pattern": r"^(\w+\s?)+\1\Z"}, "abab", NEAR_MISS),
        ({"not": {"pattern": r"^(?:(?=.*!)a)*!$"}}, "b", "a" * 1_000_000 + "!"),
        ({"pattern": r"^\w{1,255}$"}, "Zoë", "a" * 256),
        ({"allOf": [{"uniqueItems": True}, {}]}, [*range(2**70, 2**70 + 3000)], [1, 1.0]),
        ({"allOf": [{"items": {"$ref": "#"}}] * 2}, [[[]]], json.loads("[" * 60 + "]" * 60)),
    ],
    ids=lambda it: "",
)
async def test_a_questions_own_schema_is_checked_at_a_bounded_cost(schema, fitting, costly):
    assert await answer_to(schema, fitting) == fitting
    with pytest.raises(InvalidInput):
        await answer_to(schema, costly)


@pytest.mark.parametrize("schema", [{"pattern": "("}, {"minimum": "1"}, {"properties": 5}, {"$ref": "#/$defs/gone"}])
async def test_a_schema_that_cannot_be_used_is_named_as_the_cause(schema):
    with pytest.raises(InvalidInput, match="schema cannot be used"):
        await answer_to(schema, "a")


async def test_a_reference_to_another_document_is_not_followed(tmp_path):
    (tmp_path / "any.json").write_text("{}")
    with pytest.raises(InvalidInput, match="schema cannot be used"):
        await answer_to({"$ref": (tmp_path / "any.json").as_uri()}, "a")


@pytest.mark.parametrize(("size", "is_on_the_loop"), [(10, True), (1000, False)])
async def test_only_small_arguments_are_validated_on_the_event_loop(size, is_on_the_loop):
    threads = set()
    definition = task_taking(Annotated[list[int], AfterValidator(lambda it: threads.add(threading.get_ident()) or it)])
    arguments = {"value": [1] * size}
    text, _ = await definition.admit(await checked_arguments(definition.spec, arguments), File)
    assert text == json.dumps(arguments)
    assert (threading.get_ident() in threads) == is_on_the_loop


# The walk judges as a validator does.

names = st.sampled_from(["a", "b", "ab"])
leaves = st.sampled_from([None, True, 0, 1, 1.0, 1.5, 4, "a", "ab"])
documents = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3), max_leaves=5
)
plain_schemas = st.sampled_from(
    [
        *({"type": it} for it in ("null", "boolean", "integer", "number", "string", "array", ["object", "null"])),
        *({it: 1} for it in ("const", "minimum", "exclusiveMaximum", "maxLength", "minItems", "maxProperties")),
        *({"multipleOf": 2}, {"enum": [True, "a", [0]]}, {"pattern": "b$"}, {"uniqueItems": True}),
        *({"required": ["a"]}, {"dependentRequired": {"a": ["b"]}}, {}),
    ]
)


def schemas_around(inner):
    single = st.sampled_from(["items", "additionalProperties", "propertyNames", "not", "contains"])
    several = st.sampled_from(["anyOf", "oneOf", "allOf", "prefixItems"])
    return st.one_of(
        st.dictionaries(single, inner | st.booleans(), max_size=1),
        st.dictionaries(several, st.lists(inner, min_size=1, max_size=2), max_size=1),
        st.dictionaries(st.sampled_from(["properties", "patternProperties"]), st.dictionaries(names, inner)),
        st.builds(dict.__or__, inner, inner),
    )


@settings(max_examples=100)
@given(st.recursive(plain_schemas, schemas_around, max_leaves=4), st.lists(documents, min_size=4, max_size=4))
def test_what_fits_is_unchanged_and_what_is_taken_fits(schema, values):
    reference = Draft202012Validator(schema)
    for value in values:
        reading = Reading(Rules(schema), InputBudget())
        read = reading.strictly(value)
        if reference.is_valid(value):
            assert (reading.misfits, json.dumps(read)) == ([], json.dumps(value))
        else:
            assert reading.misfits or reference.is_valid(read)


# What a refusal says.


def quoting(value):
    raise ValueError(f"{value!r} is not allowed")


@every_way
@pytest.mark.parametrize(
    ("kind", "sent"),
    [
        *((it, SECRET) for it in (int, Literal["a"], Parcel, matching("^a"), Annotated[str, Field(max_length=2)])),
        (str, {"password": SECRET}),
        (list[int], json.dumps([SECRET])),
        (Annotated[list[str], Field(max_length=1)], [SECRET, SECRET]),
        (Annotated[Not | Same, Field(discriminator="op")], {"op": SECRET}),
    ],
)
async def test_a_refusal_does_not_quote_the_value(take, kind, sent):
    with pytest.raises(InvalidInput) as refusal:
        await take(kind, sent)
    assert "hunter" not in str(refusal.value)


@pytest.mark.parametrize(
    ("kind", "sent", "why"),
    [
        (ZoneInfo, SECRET, "invalid timezone: ***"),
        (UUID, SECRET, "Input should be a valid UUID"),
        (Annotated[str, AfterValidator(quoting)], SECRET + "\n" * 900, "'***' is not allowed"),
        (Annotated[Parcel, AfterValidator(quoting)], {"grams": 1, "note": SECRET}, "note='***') is not allowed"),
    ],
    ids=lambda it: "",
)
async def test_nor_does_a_validators_message(kind, sent, why):
    with pytest.raises(InvalidInput) as refusal:
        await as_argument(kind, sent)
    assert str(refusal.value).endswith(why)
