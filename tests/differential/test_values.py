"""A quick run of the generator in `values.py`, and the cases that 0.1.0 got wrong, by name."""

from dataclasses import dataclass
from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel, Field

from tests.differential.value_oracle import portrait
from tests.differential.values import Case, describe, run, run_batch


@pytest.mark.slow
async def test_generated_values_come_back_the_same_or_are_refused():
    cases = [case async for case in run(200, seed=1)]
    assert not [describe(case) for case in cases if case.verdict == "wrong"]
    assert sum(case.verdict == "refused" for case in cases) <= len(cases) * 0.1


class Approve(BaseModel):
    reason: str


class Reject(BaseModel):
    reason: str


@dataclass
class Payment:
    amount: int


@dataclass
class CardPayment(Payment):
    card: str


class BaseMessage(BaseModel):
    content: str


class AIMessage(BaseMessage):
    tool_calls: list[dict[str, Any]]


class Price(BaseModel):
    cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


class Account(BaseModel):
    limit: int = Field(default=0, exclude=True)


NAMED = {
    "a union member keeps its class": (Approve | Reject, Reject(reason="fraud")),
    "a dataclass's subclass is whole": (Payment, CardPayment(5, "0042")),
    "a model's subclass is whole": (BaseMessage, AIMessage(content="", tool_calls=[{"name": "pay"}])),
    "a validator does not run again": (Price, Price(cents=3)),
    "an excluded field keeps its value": (Account, Account(limit=7)),
    "keys keep their type": (dict, {17: 5}),
}


@pytest.mark.parametrize("route", ["step", "action", "signal"])
@pytest.mark.parametrize("name", NAMED)
async def test_named_case(name, route):
    case = Case(name, route, *NAMED[name])
    case.expected = case.portray(case.value)
    await run_batch([case])
    assert case.verdict == "same", describe(case)


def test_the_oracle_tells_look_alikes_apart():
    values = [1, 1.0, True, "1", [1], (1,), {1: 1}, {"1": 1}, 0.0, -0.0, Approve(reason=""), Reject(reason="")]
    values += [Account(), Account(limit=0)]
    portraits = [portrait(value) for value in values]
    assert all(portraits.count(it) == 1 for it in portraits)
