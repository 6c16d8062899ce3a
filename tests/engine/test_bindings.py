"""An approval binds all that its action will act on, whatever holds it, and leaves clients usable."""

import asyncio
import io
import threading
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

import attrs
import httpx2
import numpy
import pytest
from google.protobuf.struct_pb2 import Struct
from pydantic import BaseModel, PrivateAttr, SecretStr

from durabridge import Approval, State
from tests.engine.stand_ins import YES

PAID = []


class Plain:
    def __init__(self, payee):
        self._payee, self._lock = payee, threading.Lock()

    async def send(self, *_):
        PAID.append(1)

    __call__ = send


class Slotted:
    __slots__ = ("payee",)

    def __init__(self, payee):
        self.payee = payee


@attrs.frozen
class Transfer:
    payee: str


@dataclass
class Uncompared:
    payee: str = field(compare=False)


class Hidden(BaseModel):
    _payee: str = PrivateAttr()

    def __init__(self, payee):
        super().__init__()
        self._payee = payee


async def pay(*_):
    PAID.append(1)


def closure(payee):
    async def pay_them():
        await pay(payee)

    return pay_them


def by_default(payee):
    async def pay_them(payee=payee):
        await pay(payee)

    return pay_them


def as_message(payee):
    message = Struct()
    message.update({"payee": payee, **dict.fromkeys("abcdefg", 1)})
    return message


HOLDERS = {
    "a plain object": lambda payee: partial(pay, Plain(payee)),
    "slots": lambda payee: partial(pay, Slotted(payee)),
    "attrs": lambda payee: partial(pay, Transfer(payee)),
    "protobuf": lambda payee: partial(pay, as_message(payee)),
    "numpy": lambda payee: partial(pay, numpy.array([*[0] * 5000, ord(payee[0]), *[0] * 5000])),
    "a closure": closure,
    "a default": by_default,
    "self": lambda payee: Plain(payee).send,
    "a callable": Plain,
    "a callback": lambda payee: partial(pay, closure(payee)),
    "a namespace in a list": lambda payee: partial(pay, [{"to": SimpleNamespace(payee=payee)}]),
    "a private attribute": lambda payee: partial(pay, Hidden(payee)),
    "an uncompared field": lambda payee: partial(pay, Uncompared(payee)),
    "a secret": lambda payee: partial(pay, SecretStr(payee)),
    "a buffer": lambda payee: partial(pay, io.StringIO(payee)),
    "a library's request": lambda payee: partial(pay, httpx2.Request("POST", "http://bank.test", json=payee)),
}


@pytest.fixture(autouse=True)
def nothing_paid():
    PAID.clear()


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("holder", HOLDERS)
async def test_a_payment_that_has_changed_never_goes_out(app, launch, holder):
    payee = "Cy"

    @app.task
    async def job(ctx):
        await ctx.action("pay", HOLDERS[holder](payee), approval=Approval("Pay?"))

    caller = await launch(app)
    key = await caller.start()
    await caller.parked(key)
    await caller.stop()
    payee = "Mallory"
    caller = await launch(app)
    await caller.answer(key, "pay", YES)
    assert "is not what it was when it was put up for approval" in await caller.problem(key)
    assert not PAID
    payee = "Cy"
    await app.resume(key)
    await caller.result(key)
    assert PAID == [1]


async def test_nor_does_one_that_another_branch_changes_in_memory(app, launch):
    @app.task
    async def job(ctx):
        payment = Slotted("Cy")

        async def meddle():
            payment.payee = await ctx.ask("who", "Who?")

        await asyncio.gather(ctx.action("pay", pay, payment, approval=Approval("Pay Cy?")), meddle())

    caller = await launch(app)
    key = await caller.start()
    await caller.answer_later(key, "who", "Mallory")
    await caller.answer_later(key, "pay", YES)
    assert "not what was approved" in await caller.problem(key, State.FAILED)
    assert not PAID


class Client:
    def __init__(self):
        self.requests, self.token = 0, "first"
        self.payments = SimpleNamespace(client=self)

    def use(self):
        self.requests, self.token = self.requests + 1, f"{self.token}, refreshed"

    async def pay(self, *_):
        PAID.append(1)


MODULE_CLIENT = Client()


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("how", ["argument", "self", "closure", "inside a payment"])
@pytest.mark.parametrize("source", ["ctx.state", "a module"])
async def test_a_shared_client_stays_usable(make_app, launch, source, how):
    @asynccontextmanager
    async def lifespan():
        yield SimpleNamespace(clients=SimpleNamespace(bank=Client()))

    app = make_app(lifespan=lifespan)

    @app.task
    async def job(ctx):
        client = ctx.state.clients.bank if source == "ctx.state" else MODULE_CLIENT
        client.use()
        ways = {"argument": partial(pay, client), "self": client.pay, "closure": closure(client)}
        await ctx.action("pay", ways.get(how) or Plain(client).send, approval=Approval("Pay?"))

    caller = await launch(app)
    key = await caller.start()
    await caller.answer_later(key, "pay", YES)
    await caller.result(key)
    assert PAID == [1]


async def test_so_does_a_librarys_client_that_the_function_opens(app, launch):
    @app.task
    async def job(ctx):
        async with httpx2.AsyncClient() as http:
            await ctx.step("log in", lambda: http.cookies.set("session", "1"))
            await ctx.action("pay", pay, http, asyncio.Lock(), ctx, approval=Approval("Pay?"))

    caller = await launch(app)
    key = await caller.start()
    await caller.answer_later(key, "pay", YES)
    await caller.result(key)
    assert PAID == [1]
