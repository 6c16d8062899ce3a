"""Recording and restoring values. `tests/differential` does the same through a running app."""

import datetime as dt
import enum
import ipaddress
import json
import math
import re
import sys
import threading
import uuid
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field, make_dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypeVar

import attrs
import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    Json,
    JsonValue,
    PlainSerializer,
    PlainValidator,
    RootModel,
    SecretStr,
    ValidationError,
    create_model,
    model_validator,
)
from typing_extensions import TypedDict

from durabridge import Settings
from durabridge.engine.values import Codec, NoLongerFits, as_json, record_signal

T = TypeVar("T")
DAY = dt.date(2026, 1, 2)
Cents = Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


class Approve(BaseModel):
    reason: str


class Reject(BaseModel):
    reason: str


class Doubling(BaseModel):
    total: int

    @model_validator(mode="after")
    def double(self):
        self.total *= 2
        return self


class Order(BaseModel):
    day: dt.date = DAY
    verdict: Approve | Reject | None = None
    line: Doubling | None = None
    note: Any = Field(default=None, exclude=True)


class Page(BaseModel, Generic[T]):
    items: list[T]


class Level(enum.IntEnum):
    LOW = 1


class Point(NamedTuple):
    x: int
    y: int = 0


class Row(TypedDict):
    day: dt.date
    cents: NotRequired[Cents]


class Money:
    def __init__(self, cents):
        self.cents = cents


def money(written):
    return Annotated[Money, PlainValidator(Money), PlainSerializer(written)]


@attrs.frozen
class Slim:
    size: int


def again(annotation, value):
    text = Codec(annotation).record(value)
    json.loads(as_json(text).encode())
    return Codec(annotation).restore(text.encode().decode())


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (float, 1),
        (int, True),
        (Cents, 3),
        (dt.date | str, "2026-01-02"),
        (dt.date, dt.datetime(2026, 1, 2, 3)),
        (dt.datetime, Codec(dt.datetime).accept("2026-01-02T03:04:05+02:00")),
        (str, "\ud83d\ude00"),
        (dict, {"$": "tuple", "v": [1], "\udc80": math.nan}),
        (HttpUrl, HttpUrl("http://127.0.0.1/a?b")),
        (list, [Fraction(1, 3), 1j, range(3), bytearray(b"a"), Path("a"), re.compile("a", re.I), Slim(1)]),
        (list, [ipaddress.ip_interface("127.0.0.1/8"), deque([1], 2), defaultdict(set, a={1})]),
        (Page, Page[Reject](items=[Reject(reason="")])),
        (RootModel[list[int]], RootModel[list[int]]([1])),
        (NewType("Id", Cents), 3),
        (JsonValue, {"a": [1, 1.0, None]}),
        (Row, {"day": DAY, "cents": 3, "more": (1,)}),
        (Doubling, Doubling(total=1)),
    ],
)
def test_what_fits_comes_back_as_it_is(annotation, value):
    restored = again(annotation, value)
    assert (type(restored), repr(restored)) == (type(value), repr(value))


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (dt.date, "2026-01-02", DAY),
        (str, uuid.UUID(int=0), str(uuid.UUID(int=0))),
        (Cents, "3", 300),
        (list[int], (it for it in (1, "2")), [1, 2]),
        (Iterable[int], iter([1]), [1]),
        (dict[int, tuple[int, int]], {"1": [2, 3]}, {1: (2, 3)}),
        (Row, {"day": "2026-01-02", "cents": 3}, {"day": DAY, "cents": 3}),
        (list[Doubling] | None, [Doubling(total=1), {"total": 1}], [Doubling(total=1)] * 2),
        (Order, {"day": "2026-01-02", "verdict": Reject(reason="")}, Order(verdict=Reject(reason=""))),
        (Json[list[int]], "[1]", [1]),
        (Annotated[str, AfterValidator(len)], DAY, 10),
    ],
)
def test_only_what_does_not_fit_is_converted(annotation, value, expected):
    assert again(annotation, value) == expected


def loop():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (list[Order], [Order(), {"day": "soon"}], "1.day: Input should be a valid date"),
        (Annotated[int, Field(gt=0)], 0, "greater than 0"),
        (dict[int, int], {1: 1, "1": 2}, "the same key"),
        (list[Order], [Order(note=threading.Lock())], "0.note: Unable to serialize a lock"),
        (dict, {"a": defaultdict(lambda: 1)}, "a: The factory"),
        (Order, {"line": Doubling(total=1)}, "validate a Doubling twice"),
        (money(lambda it: it.cents // 100), Money(250), "Unable to serialize a Money"),
        (list, loop(), "contains itself"),
        (Any, loop(), "contains itself"),
        (Any, {"a": [b""]}, "a.0: bytes would come back as text"),
        (Any, Order(note=SecretStr("hunter2")), "note: A pydantic secret"),
    ],
)
def test_what_would_change_is_refused_by_its_path(annotation, value, message):
    with pytest.raises(TypeError, match=message):
        Codec(annotation).record(value)


def test_a_type_that_only_pydantic_knows_goes_through_its_json():
    annotation = money(lambda it: it.cents)
    assert again(annotation, Money(250)).cents == 250
    assert again(Any, create_model("Bill", due=(annotation, ...))(due=250)) == {"due": 250}


def test_plain_data_is_recorded_as_plain_json():
    assert Codec(Any).record({"a": (1, "é")}) == '{"a":[1,"é"]}'
    assert Codec(dict[str, list[float] | None]).record({"a": [1.5]}) == '{"a":[1.5]}'


def test_an_unannotated_result_is_plain_and_whole():
    value = {17: Order(note=(1, Level.LOW)), (1, DAY): -(7**6000)}
    order = {"day": "2026-01-02", "verdict": None, "line": None, "note": [1, 1]}
    assert again(Any, value) == {17: order, (1, DAY): -(7**6000)}


def test_a_record_can_be_read_under_another_annotation():
    assert Codec(Any).restore(Codec(Reject).record(Reject(reason="a"))) == {"reason": "a"}
    assert Codec(dict[int, dt.date]).restore(Codec(Any).record({1: DAY})) == {1: DAY}
    for text in ('"private"', Codec(tuple).record(("private",))):
        with pytest.raises(NoLongerFits, match="valid integer") as caught:
            Codec(int).restore(text)
        assert "private" not in str(caught.value)


def model(**fields):
    return create_model("Changing", **fields)


def data(**fields):
    declared = [(name, cls) if it is ... else (name, cls, field(default=it)) for name, (cls, it) in fields.items()]
    return make_dataclass("Changing", declared)


@pytest.mark.parametrize("make", [model, data])
def test_a_class_may_gain_a_default_and_lose_a_field(make):
    before = make(a=(int, ...), gone=(int, ...))
    text = Codec(list[before]).record([before(a=1, gone=2)])
    after = make(a=(int, ...), b=(int, 5))
    assert Codec(list[after]).restore(text) == [after(a=1, b=5)]
    with pytest.raises(NoLongerFits, match=r"0\.b: Field required"):
        Codec(list[make(a=(int, ...), b=(int, ...))]).restore(text)


@pytest.mark.parametrize("module", ["__main__", "moved.away"])
def test_a_class_is_found_by_its_annotation_wherever_it_was(module):
    codec = Codec(Approve | Reject)
    assert codec.restore(codec.record(Reject(reason="")).replace(__name__, module)) == Reject(reason="")


def test_classes_with_one_name_in_two_modules_are_told_apart():
    other = create_model("Reject", __module__="elsewhere", reason=(str, ...))
    assert type(again(Reject | other, other(reason=""))) is other


@pytest.mark.parametrize("name", ["tabnanny:NannyNag", "threading:Thread", "os:getcwd"])
def test_a_stored_name_imports_and_calls_nothing(name):
    @dataclass
    class Local:
        pass

    text = re.sub('"class":"[^"]*"', f'"class":"{name}"', Codec(list).record([Local()]))
    with pytest.raises(NoLongerFits, match=r"^0: "):
        Codec(list).restore(text)
    assert "tabnanny" not in sys.modules


def test_publishing_validates_no_model_twice():
    assert Codec(list[Doubling]).publish([Doubling(total=1), {"total": 1}], Settings()) == [{"total": 2}] * 2


def test_a_pinned_answer_keeps_its_defaults_and_secrets_which_operators_do_not_see():
    class Login(BaseModel):
        password: SecretStr
        id: uuid.UUID = Field(default_factory=uuid.uuid4)

    codec = Codec(Login)
    answer = codec.accept({"password": "hunter2"})
    text = codec.pin(answer)
    assert codec.restore(text) == answer
    assert json.loads(as_json(text)) == {"password": "**********", "id": str(answer.id)}
    assert codec.pin(threading.Lock()) is None


def test_a_signal_has_one_text_for_one_value():
    assert record_signal({"b": [1.0], "a": "é", "$": None}) == '{"$": null, "a": "\\u00e9", "b": [1.0]}'
    assert record_signal({2: {8, 0}, 1: DAY}) == record_signal({1: DAY, 2: {0, 8}})
    assert record_signal(Approve(reason="")) != record_signal(Reject(reason=""))


def test_a_signal_arrives_as_its_annotation_says():
    sent = record_signal(Reject(reason="fraud"))
    assert Codec(Approve | Reject).accept_signal(sent) == Reject(reason="fraud")
    assert Codec(Approve).accept_signal(sent.replace(":Reject", ":OnlyTheSenders")) == Approve(reason="fraud")
    assert Codec(dict[str, str]).accept_signal(sent) == {"reason": "fraud"}
    assert Codec(Any).accept_signal(record_signal({17: Reject(reason="")})) == {17: {"reason": ""}}
    assert Codec(Cents).accept_signal(record_signal(3)) == 300
    with pytest.raises(ValidationError):
        Codec(int).accept_signal(sent)


class Aliased(BaseModel):
    model_config = ConfigDict(extra="allow")
    amount: int = Field(default=0, validation_alias=AliasChoices("sum", "total", AliasPath("lines", 0)))


class Flagged(BaseModel):
    kind: Literal["flag"]
    value: bool


class Counted(BaseModel):
    kind: Literal["count"]
    value: int


@pytest.mark.parametrize(
    ("annotation", "given", "path"),
    [
        *((number, True, ()) for number in (int, float, Decimal, Level, Literal[1], int | str | None)),
        (dict[str, list[int]], {"a": [1, False]}, ("a", 1)),
        (Point, [1, True], (1,)),
        (Point, {"x": True}, ("x",)),
        (Order, {"line": {"total": True}}, ("line", "total")),
        *((Aliased, {name: True}, (name,)) for name in ("amount", "sum", "total")),
        (Aliased, {"lines": [True]}, ("lines", 0)),
        (Flagged | Counted, {"kind": "count", "value": True}, ("value",)),
        (tuple[bool, int], (True, True), (1,)),
    ],
)
def test_a_boolean_is_not_a_number(annotation, given, path):
    codec = Codec(annotation)
    for accept in (codec.accept, lambda it: codec.accept_signal(record_signal(it))):
        with pytest.raises(ValidationError, match="not true or false") as caught:
            accept(given)
        assert caught.value.errors()[0]["loc"][1:] == path


def test_a_boolean_is_taken_where_there_is_room_for_one():
    assert Codec(int | bool).accept(True) is True
    assert Codec(Flagged | Counted).accept({"kind": "flag", "value": True}).value is True
    assert Codec(Aliased).accept({"other": True}).other is True
    assert Codec(list[JsonValue]).accept([True]) == [True]
