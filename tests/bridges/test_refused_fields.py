"""Refusals name their fields as data, and a Decimal keeps its digits."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import AnyUrl, BaseModel, Field, field_validator, model_validator

from durabridge import InvalidInput
from tests.clients import http_client

pytestmark = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)


class Line(BaseModel):
    kind: Literal["line"] = "line"
    sku: str = Field(alias="SKU")
    count: int | None = Field(None, gt=0)

    @field_validator("sku")
    @classmethod
    def _is_known(cls, sku):
        if sku != "A":
            raise ValueError("We do not sell that")
        return sku


class Gift(BaseModel):
    kind: Literal["gift"]


class Order(BaseModel):
    lines: list[Annotated[Line | Gift, Field(discriminator="kind")]]
    day: date | None = None
    at: datetime | None = None
    hour: time | None = None
    within: timedelta | None = None
    id: UUID | None = None
    link: AnyUrl | None = None
    price: Decimal | None = None

    @model_validator(mode="after")
    def _has_lines(self):
        if not self.lines:
            raise ValueError("An order needs a line")
        return self


class Prices(BaseModel):
    exact: list[Decimal]
    rough: float | str


@pytest.fixture(autouse=True)
def may_start(monkeypatch):
    monkeypatch.setenv("DURABRIDGE_CONTROL_START", "true")


@pytest.fixture
async def api(site, stack):
    return await stack.enter_async_context(http_client(base_url=f"{site.url}/tasks"))


async def asking(site, type):
    @site.app.task
    async def asks(ctx) -> str:
        return repr(await ctx.ask("it", "What?", type))

    await site.asked(key := await site.start("asks"), "it")
    return key


async def refusals(api, key, value):
    response = await api.post(f"{key}/questions/it", json={"value": value})
    assert response.status_code == 400
    return {tuple(it["path"]): it["message"] for it in response.json()["problems"]}


async def test_every_problem_of_an_answer_is_listed_with_its_path(site, api):
    key = await asking(site, Order)
    wrong = {"day": "2027-02-30", "at": "2027-01-01T25:00", "hour": "14:", "within": "soon", "id": "12"}
    wrong |= {"link": "example.com", "price": "ten"}
    found = await refusals(api, key, wrong | {"lines": [{"kind": "gift"}, {"kind": "line", "count": -5}]})
    assert found.pop(("lines", 1, "count")) == "Input should be greater than 0"
    assert found.pop(("lines", 1, "SKU")) == "Field required"
    assert found[("day",)] == "Input should be a valid date, as YYYY-MM-DD"
    assert found.keys() == {(name,) for name in wrong}


async def test_a_raw_schema_has_its_formats_checked_and_its_unions_explained(site, api):
    count = {"type": ["integer", "null"], "anyOf": [{"type": "integer", "minimum": 1}, {"type": "null"}]}
    key = await asking(site, {"properties": {"a": count, "b": count, "mail": {"type": "string", "format": "email"}}})
    assert await refusals(api, key, {"mail": "ann"}) == {("mail",): "Input should be a valid email address"}
    too_low = "Input should be greater than or equal to 1"
    assert await refusals(api, key, {"a": -5, "b": 0, "mail": "åse@例.no"}) == {("a",): too_low, ("b",): too_low}


async def test_a_question_that_comes_back_says_what_a_validator_refused(site, api):
    key = await asking(site, Order)

    async def comes_back(id, value, next_id):
        await site.answer(key, id, value)
        await site.asked(key, next_id)
        [question] = (await api.get("questions")).json()["questions"]
        assert (question["refused"]["questionId"], question["refused"]["prompt"]) == ("it", "What?")
        return question["refused"]["problems"]

    lines = [{"kind": "line", "SKU": "A"}, {"kind": "line", "SKU": "B"}]
    assert await comes_back("it", {"lines": lines}, "it#2") == [
        {"path": ["lines", 1, "SKU"], "message": "We do not sell that"}
    ]
    assert await comes_back("it#2", {"lines": []}, "it#3") == [{"path": [], "message": "An order needs a line"}]


async def test_refused_arguments_have_their_paths(site):
    @site.app.task
    async def place(order: Order, copies: int | Literal["all"]):
        pass

    with pytest.raises(InvalidInput) as caught:
        await site.start("place", order={"lines": [{"kind": "line", "count": 0}], "day": "x"}, copies="some")
    paths = {("order", "lines", 0, "SKU"), ("order", "lines", 0, "count"), ("order", "day"), ("copies",)}
    assert {it.path for it in caught.value.problems} == paths


async def test_a_json_number_reaches_a_decimal_digit_for_digit(site, api):
    digits = ["0.12345678901234567890123", "1.10", "12345678901234567890123456789012", "1E-30"]
    prices = f'{{"exact": [{", ".join(digits)}], "rough": 1.10}}'
    wanted = repr(Prices(exact=digits, rough=1.1))
    key = await asking(site, Prices)
    assert (await api.post(f"{key}/questions/it", content=f'{{"value": {prices}}}')).status_code == 204
    assert await site.result(key) == wanted

    @site.app.task
    async def takes(prices: Prices, times: int = 1) -> str:
        return repr(prices)

    start = f'{{"name": "takes", "arguments": {{"prices": {prices}, "times": null}}}}'
    started = await api.post("", content=start, headers={"Content-Type": "application/json"})
    assert await site.result(started.json()["taskId"]) == wanted
