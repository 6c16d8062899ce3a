"""Registering tasks, and checking their arguments."""

import datetime
import os
import random
import subprocess
import sys
import threading
import uuid
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, wraps
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretBytes, SecretStr

from durabridge import Context, File, InvalidInput, SetupError, State
from durabridge.engine.catalogue.definition import Definition
from durabridge.engine.task.records import Input
from durabridge.engine.values import codec_for
from durabridge.engine.values.digests import Copies, Digester, digest
from tests.support import ANN


async def test_schemas_come_from_the_annotations_and_the_description_from_the_docstring(app, launch):
    class Total(BaseModel):
        cents: int

    @app.task
    async def add(ctx: Context, schema: Annotated[int, Field(description="Which one")], _tax: float = 0.2) -> Total:
        """Add it up."""
        return {"cents": schema}

    caller = await launch(app)
    [spec] = caller.gateway.catalogue()
    assert (spec.name, spec.description) == ("add", "Add it up.")
    assert spec.input_schema["required"] == ["schema"]
    assert spec.input_schema["properties"]["schema"]["description"] == "Which one"
    assert spec.input_schema["properties"]["_tax"]["default"] == 0.2
    assert spec.output_schema["properties"]["cents"]["type"] == "integer"
    assert await caller.run(schema="5") == {"cents": 5}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "count: Field required"),
        ({"count": "many"}, "count: Input should be a valid integer"),
        ({"count": True}, "count: Input should be a number, not true or false"),
        ({"count": 1.5}, "count: Input should be a valid integer"),
        ({"count": 1, "cuont": 1}, "cuont: Extra inputs are not permitted"),
        ({"count": 1, "field0": 2}, "field0"),
        ({"count": 1, "tags": ["a", 2]}, "tags.1: Input should be a valid string"),
        ({"count": 1, "rate": float("nan")}, "rate: Input should be a finite number"),
    ],
)
async def test_wrong_arguments_are_named_and_nothing_is_stored(app, launch, arguments, cause):
    @app.task
    async def job(ctx, count: int, tags: tuple[str, ...] = (), rate: float = 1):
        pass

    caller = await launch(app, worker=False)
    with pytest.raises(InvalidInput, match=cause):
        await caller.start(**arguments)
    assert not await caller.store.queues()


async def test_arguments_reach_every_run_alike(app, launch):
    seen = []

    class Request(BaseModel):
        model_config = ConfigDict(strict=True)
        day: datetime.date
        id: uuid.UUID = Field(default_factory=uuid.uuid4)

    @app.task
    async def drawn(ctx, request: Request):
        seen.append(request)
        await ctx.ask("q", "?")

    @app.task
    async def converted(ctx, key: SecretStr, cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]):
        return [key.get_secret_value(), cents]

    caller = await launch(app)
    assert await caller.run("converted", key="hunter2", cents=3) == ["hunter2", 300]
    key = await caller.start("drawn", request={"day": "2026-01-02"})
    await caller.asked(key, "q")
    await caller.answer(key, "q", "")
    await caller.result(key)
    assert seen == [Request(day=datetime.date(2026, 1, 2), id=seen[0].id)] * 2


async def test_a_result_that_breaks_the_annotation_fails_the_task(app, launch):
    @app.task
    async def job(ctx) -> int:
        return "many"

    caller = await launch(app)
    assert (await caller.reaches(await caller.start(), State.FAILED)).status.internal


async def test_the_context_tells_the_task_who_it_runs_for(app, launch):
    @app.task
    async def job(ctx):
        return [ctx.key, ctx.identity == ANN, ctx.grants, ctx.state]

    caller = await launch(app)
    key = await caller.start()
    assert await caller.result(key) == [key, True, [], None]


def bad_tasks():
    def not_async(ctx): ...
    async def two_contexts(ctx: Context, other: Context): ...
    async def star(ctx, *orders): ...
    async def not_data(ctx, thread: threading.Thread): ...
    async def unknown(ctx, order: "Missing"): ...  # noqa: F821
    async def fine(ctx): ...

    yield not_async, {}, "async def"
    yield two_contexts, {}, "only one"
    yield star, {}, "by name"
    yield not_data, {}, "Thread"
    yield unknown, {}, "Missing"
    yield fine, {"name": "a b"}, "task name"
    yield fine, {"version": "a b"}, "version"
    yield fine, {"timeout": -1}, "timeout"


@pytest.mark.parametrize(("fn", "options", "cause"), list(bad_tasks()))
def test_a_task_that_cannot_be_served_is_refused_at_once(app, fn, options, cause):
    with pytest.raises(SetupError, match=cause):
        app.task(**options)(fn)


def test_a_name_and_version_are_registered_once(app):
    async def job(ctx): ...

    app.task(job)
    with pytest.raises(SetupError, match="twice"):
        app.task(job)


def test_annotations_that_differ_only_in_order_each_keep_their_own():
    """Or what a replay returns would depend on which of them its process had met first."""

    class Paid(BaseModel):
        id: int

    class Refunded(BaseModel):
        id: int

    assert codec_for(Paid | Refunded).restore('{"id": 1}') == Paid(id=1)
    assert codec_for(Refunded | Paid).restore('{"id": 1}') == Refunded(id=1)
    assert codec_for(Literal["keep", "drop"]).schema()["enum"] == ["keep", "drop"]
    assert codec_for(Literal["drop", "keep"]).schema()["enum"] == ["drop", "keep"]


def test_a_digest_is_the_same_in_every_process():
    code = (
        "from durabridge.engine.values.digests import digest; print(digest([{'a', 'b', 'c', 'd'}, {'x': 1}, object()]))"
    )
    for seed in "12":
        printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed})
        assert printed.decode().strip() == digest([{"d", "c", "b", "a"}, {"x": 1}, threading.Lock()])


def test_a_digest_tells_data_apart():
    loop = []
    loop.append(loop)
    values = [None, float("nan"), 1, "1", True, b"1", [1, 2], [2, 1], {1: 2}, {2: 1}, datetime.date(2026, 1, 2), loop]
    assert len({digest(value) for value in values}) == len(values)
    assert digest({"a": 1, "b": 2}) == digest({"b": 2, "a": 1})


def test_a_digest_leaves_out_what_equality_does():
    class Order(BaseModel):
        n: int

        @cached_property
        def double(self):
            return self.n * 2

    @dataclass
    class Client:
        url: str
        calls: int = field(compare=False)

    used = Order(n=1)
    assert used.double == 2
    assert digest([used, Client("a", 1)]) == digest([Order(n=1), Client("a", 2)])


def callables():
    class Shop:
        """Sells."""

        async def sell(self, ctx, n: int):
            """Sells."""
            return ctx, n

        async def __call__(self, n: int, ctx: "Context"):
            return ctx, n

    async def bound(pool: "Unresolved", ctx: Context, n: int, *, lock: threading.Thread):  # noqa: F821
        """Sells."""
        return ctx, n

    async def inner(_, /, n: int):
        """Sells."""
        return _, n

    @wraps(inner)
    def wrapper(*args, **keywords):
        return inner(*args, **keywords)

    async def no_context(n):
        """Sells."""
        return "ctx", n

    yield Shop().sell, "sell"
    yield Shop(), "Shop"
    yield partial(bound, None, lock=None), "bound"
    yield wrapper, "inner"
    yield no_context, "no_context"


@pytest.mark.parametrize(("fn", "name"), list(callables()))
async def test_any_async_callable_can_be_a_task(fn, name):
    definition = Definition(fn)
    assert (definition.spec.name, definition.spec.description) == (name, "Sells.")
    assert list(definition.spec.input_schema["properties"]) == ["n"]
    assert await definition.call("ctx", {"n": 1}) == ("ctx", 1)


def test_a_flag_does_not_excuse_a_boolean_beside_it():
    async def job(amount: int, urgent: bool): ...

    assert Definition(job).bind({"amount": 1, "urgent": True}, File) == {"amount": 1, "urgent": True}
    with pytest.raises(InvalidInput, match="amount"):
        Definition(job).bind({"amount": True, "urgent": True}, File)


async def admit(definition, **arguments):
    text, pinned = await definition.admit(definition.check(arguments), File)
    return Input(arguments=text, fingerprint="", pinned=pinned)


async def test_a_default_is_drawn_once_even_beside_a_secret_and_a_file():
    async def job(key: SecretStr, files: list[File], id: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)]): ...

    definition = Definition(job)
    stored = await admit(definition, key="hunter2", files=["f1"])
    first, second = (definition.arguments_for(stored, definition.manifest, partial(File, name="a")) for _ in "12")
    assert first == second == {"key": SecretStr("hunter2"), "files": [File("f1", "a")], "id": first["id"]}


async def test_pinned_arguments_are_validated_again_only_if_the_parameters_changed():
    today = datetime.date(2026, 1, 1)

    def in_future(day):
        assert day > today
        return day

    async def job(day: Annotated[datetime.date, AfterValidator(in_future)], rate: float, note: str): ...

    definition = Definition(job)
    stored = await admit(definition, day="2026-01-02", rate=1, note="a long text")
    assert "a long text" not in stored.pinned
    today = datetime.date(2026, 1, 3)
    arguments = definition.arguments_for(stored, definition.manifest, File)
    assert repr(arguments) == repr({"day": datetime.date(2026, 1, 2), "rate": 1.0, "note": "a long text"})
    with pytest.raises(InvalidInput, match="day"):
        definition.arguments_for(stored, replace(definition.manifest, schema_digest="other"), File)


async def test_an_argument_that_cannot_be_pinned_is_validated_on_each_run():
    async def job(guard: Annotated[str, AfterValidator(lambda name: threading.Thread(name=name))]): ...

    definition = Definition(job)
    stored = await admit(definition, guard="a")
    assert stored.pinned is None
    assert definition.arguments_for(stored, definition.manifest, File)["guard"].name == "a"


@pytest.mark.parametrize("convert", [bytes.fromhex, lambda name: threading.Thread(name=name)])
async def test_a_validator_may_give_a_value_that_has_no_json(app, launch, convert):
    @app.task
    async def job(value: Annotated[str, AfterValidator(convert)]):
        return type(value).__name__

    caller = await launch(app)
    assert await caller.result(await caller.start(value="ff")) == type(convert("ff")).__name__


def test_binary_data_for_a_child_is_refused_with_advice():
    async def job(data: bytes): ...

    with pytest.raises(TypeError, match="job is not UTF-8"):
        Definition(job).input_from({"data": b"\xff"}, {})


async def test_secret_bytes_are_never_changed_by_a_new_parameter():
    async def job(key: SecretBytes): ...

    async def with_more(key: SecretBytes, more: int = 1): ...

    old, new = Definition(job), Definition(with_more)
    from_client = await admit(old, key="abc")
    assert new.arguments_for(from_client, old.manifest, File) == {"key": SecretBytes(b"abc"), "more": 1}
    from_parent, _ = old.input_from({"key": SecretBytes(b"abc")}, {})
    assert old.arguments_for(from_parent, old.manifest, File) == {"key": SecretBytes(b"abc")}
    with pytest.raises(InvalidInput, match="would not come back"):
        new.arguments_for(from_parent, old.manifest, File)


def test_a_digest_has_the_form_that_is_stored():
    """The values are from the first release."""

    @dataclass(slots=True)
    class Line:
        words: tuple

    long = [{"n": n, "text": "é\0", 1.5: Line(tuple(range(n)))} for n in range(40)]
    assert digest((long, {"b": long, "a": None})) == "f45b72fbb1c14d82003e58d6426a4ec2"
    assert digest({(*range(40), n): [b"x"] * 32 for n in range(20)}) == "69380b86f546670fca0919c669b71a54"


def test_what_a_digester_remembers_never_changes_a_digest():
    chance, digester, rows = random.Random(1), Digester(), []
    changes = [
        lambda: rows.extend({"n": [chance.random()]} for _ in range(9)),
        lambda: rows.extend([rows[0]] * 5),
        lambda: chance.choice(rows)["n"].append(1),
        lambda: rows.insert(chance.randrange(len(rows)), {"n": []}),
        lambda: rows.pop(0),
    ]
    changes[0]()
    for _ in range(150):
        chance.choices(changes, [3, 1, 2, 1, 1])[0]()
        value = (chance.choice("ab"), rows)
        assert digester.digest(value, Copies()) == digest(value)


def test_stored_arguments_are_not_refused_for_their_size():
    async def job(days: list[datetime.date]):
        pass

    assert len(Definition(job).bind({"days": ["2026-01-01"] * 140_000}, open_file=None)["days"]) == 140_000
