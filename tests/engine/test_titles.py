"""What a list shows of a task without reading its content, and searching by that."""

import asyncio
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel, SecretStr

from durabridge import Admission, App, File, Host, Retry, SetupError, State, TaskError
from durabridge.contract import DataPart, FilePart, Message, Preview, Query, TextPart
from durabridge.drivers import Driver
from durabridge.gateway import finding
from tests.support import ANN, BOB, Caller, eventually


class Size(Enum):
    LARGE = "large"


class Order(BaseModel):
    id: str
    size: Size = Size.LARGE


class Login(BaseModel):
    passwords: list[SecretStr]


class Idle(Driver):
    start = observe = cancel = None


async def listed(caller, search="", **query):
    return await caller.gateway.list(caller.identity, Query(**query), search=search)


@pytest.mark.parametrize(
    ("title", "reason"),
    [
        ("Refund {ordr}", "no 'ordr'. There is: order, note, key, login"),
        ("Refund {order.number}", "no 'number'. There is: id, size"),
        ("{note.__class__}", "no '__class__'"),
        ("{ctx}", "no 'ctx'"),
        ("Refund {}", "no ''"),
        ("Refund", "names no parameter"),
        ("Refund {order", "must be a template"),
        (7, "must be a template"),
        ("{note:>{note}}", "only name values"),
        ("{key}", "'key', which holds a secret"),
        ("{login}", "'login', which holds a secret"),
    ],
)
def test_a_bad_template_is_refused_at_once(title, reason):
    async def refund(ctx, order: Order, note: str, key: SecretStr | None, login: Login): ...

    with pytest.raises(SetupError, match="Task 'refund' cannot be served: its title") as refusal:
        App("test").task(title=title)(refund)
    assert reason in str(refusal.value)


async def test_added_work_has_a_title_by_its_schema(make_app, launch):
    app = make_app()
    schema = {"type": "object", "properties": {"city": {"type": "string"}, "pin": {"writeOnly": True}}}
    with pytest.raises(SetupError, match="holds a secret"):
        app.add(Idle(), name="trip", input=schema, title="{pin}")
    app.add(Idle(), name="trip", input=schema, title="Trip to {city}")
    caller = await launch(app, worker=False)
    for arguments, title in ({"city": "Faro"}, "Trip to Faro"), ({}, "Trip to"):
        assert (await caller.get(await caller.start(**arguments))).title == title


async def test_any_arguments_make_one_short_line_with_no_secret(make_app, launch):
    app = make_app()

    @app.task(title="{{{order.id}}} {order.size} {price} {file} {value} {value.inner} {late}")
    async def refund(
        order: Order,
        value: Any = None,
        price: Decimal = Decimal("1.10"),
        file: File | None = None,
        key: SecretStr | None = None,
        late: Annotated[str, AfterValidator(lambda text: SecretStr(text))] | None = None,
    ): ...

    caller = await launch(app, worker=False)
    file = await caller.gateway.upload(ANN, FilePart.of("a.csv", "text/csv", b"a"))
    cases = [
        ({}, ""),
        ({"file": file}, " a.csv"),
        ({"value": "a\r\n\x1b[0m\u202e\u2028b {order}"}, " a [0m b {order}"),
        ({"value": {"inner": [1, None, "é"]}}, ' {"inner": [1, null, "é"]} [1, null, "é"]'),
        ({"value": "x" * 500_000}, f" {'x' * 101}…"),
        ({"value": "is hunter22", "key": "hunter22"}, " is **********"),
        ({"late": "hunter22"}, " **********"),
    ]
    for arguments, rest in cases:
        view = await caller.get(await caller.start(order={"id": "A-77"}, **arguments))
        assert view.title == "{A-77} large 1.10" + rest


async def test_children_retries_and_ticks_have_titles_and_previews_of_their_own(make_app, launch, clock):
    app = make_app()

    @app.task(title="Paint {room}", hidden=True)
    async def paint(room: str):
        return {"room": room, "coats": list(range(10_000))}

    @app.task(hidden=True)
    async def tidy(ctx):
        await ctx.write("Swept ")
        await ctx.sleep("rest", 0)
        await ctx.write("and dusted.")

    @app.task(title="Decorate {house}")
    async def decorate(ctx, house: str):
        await ctx.write("Nearly")
        await asyncio.gather(ctx.run(paint, room="the hall"), ctx.run(tidy))
        raise TaskError("Out of paint.")

    app.schedule(paint, "* * * * *", owner=BOB, arguments={"room": "the shed"})
    caller = await launch(app)
    message = Message("m", "user", (DataPart({"house": "No. 5"}),))
    key = (await caller.gateway.start(ANN, Admission("decorate", {"house": "No. 5"}, message))).key
    assert (await caller.reaches(key, State.FAILED)).preview == Preview()
    children = {it.name: it for it in (await listed(caller)).items if it.parent == key}
    assert sorted(it.key for it in children.values()) == await caller.supervisor.children(key)
    assert children["paint"].title == "Paint the hall"
    assert children["paint"].preview.reply.startswith('{"room": "the hall", "coats": [0, 1, 2')
    assert (children["tidy"].title, children["tidy"].preview) == ("", Preview("", "Swept and dusted."))
    assert (await caller.get(await app.retry(key))).title == "Decorate No. 5"

    async def has_ticked():
        clock.advance(60)
        await app.timetable.reconciler.look()
        return (await listed(Caller(caller.running, BOB), "paint the shed")).items

    await eventually(has_ticked)


async def test_a_search_reads_a_bounded_stretch_and_only_what_the_caller_may(make_app, launch, clock, monkeypatch):
    class Wary(Host):
        async def authorize(self, identity, task, operation):
            return "hidden" not in task.title

    monkeypatch.setattr(finding, "BATCH", 2)
    monkeypatch.setattr(finding, "MOST_BATCHES", 2)
    app = make_app(host=Wary)

    @app.task(title="Straße {order}")
    async def refund(order: str, note: str = "private"): ...

    @app.task
    async def chat(message: Message): ...

    caller = await launch(app, worker=False)
    await Caller(caller.running, BOB).start(order="A-1")
    await caller.supervisor.create(ANN, Admission("refund", {"order": "A-1 hidden"}))
    keys = []
    for number in range(1, 12):
        clock.advance(1)
        keys.append(await caller.start(order=f"A-{number}"))
    message = Message("m", "user", (TextPart("Where is\nmy parcel?"),))
    asked = await caller.gateway.start(ANN, Admission("chat", {"message": message.text}, message))
    assert asked.preview.message == "Where is my parcel?"

    async def found(search, limit=50):
        pages = [await listed(caller, search, limit=limit)]
        while pages[-1].next:
            pages.append(await listed(caller, search, limit=limit, before=pages[-1].next))
        assert all(len(page.items) <= limit for page in pages)
        return [view.key for page in pages for view in page.items]

    first = await listed(caller, "a-2")
    assert first.next
    assert not first.items
    assert await found(" \uff41-1  STRASSE ") == [keys[10], keys[9], keys[0]]
    assert await found("refund", limit=3) == keys[::-1]
    assert await found(keys[3][-8:].upper()) == await found(keys[3]) == [keys[3]]
    assert await found("parcel") == [asked.key]
    assert await found("private") == await found(keys[0][:2] + " parcel") == []


async def test_a_task_says_when_it_wakes_only_if_it_will(make_app, launch, clock):
    app = make_app()

    async def down():
        raise ConnectionError

    async def nothing(): ...

    @app.task(timeout=7200)
    async def wait(ctx, how: str):
        await {
            "sleep": lambda: ctx.sleep("nap", 600),
            "retry": lambda: ctx.step("reach", down, retry=Retry(attempts=3, delay=100)),
            "poll": lambda: ctx.poll("look", nothing, delay=600),
            "signal": lambda: ctx.receive("go", timeout=600),
            "deadline": lambda: ctx.sleep("nap", 9000),
        }[how]()

    caller = await launch(app)
    waking = {}
    for how in ("sleep", "retry", "poll", "signal", "deadline"):
        await caller.reaches(key := await caller.start(how=how), State.SLEEPING)
        await caller.parked(key)
        waking[how] = (await caller.get(key)).wakes_at
    assert 0 < waking.pop("retry") - clock() <= 150
    assert waking == {"sleep": pytest.approx(clock() + 600, abs=1), "poll": None, "signal": None, "deadline": None}
