"""A task gets its pydantic secrets, and nobody else sees them."""

import json
import logging
import threading
from dataclasses import dataclass, replace
from typing import Annotated

import httpx
import pytest
from pydantic import AfterValidator, BaseModel, Field, PrivateAttr, Secret, SecretBytes, SecretStr, field_serializer

from durabridge import Approval, Message, State, StaticTokens
from durabridge.engine.task.records import INPUT, Input
from durabridge.stores.encryption import VARIABLE, new_key_text
from durabridge_a2a import A2ABridge
from tests.clients import a2a_rpc, mcp_client, message
from tests.support import TOKENS

MASK = "**********"
WORD = 'hunter"2 é'
"""Spelled in other ways in JSON and in a URL, which all keep its first six letters."""


class Login(BaseModel):
    user: str
    password: SecretStr = Field(alias="pass")

    @field_serializer("password", when_used="json")
    def reveal(self, password):
        return password.get_secret_value()


@dataclass
class Card:
    holder: str
    pin: Secret[int]


class Unkeepable(BaseModel):
    token: SecretStr
    _lock: object = PrivateAttr(default_factory=threading.Lock)


def unwrapped(value):
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return repr(value.get_secret_value())
    if isinstance(value, list | tuple | dict):
        return " ".join(map(unwrapped, value.values() if isinstance(value, dict) else value))
    return unwrapped(vars(value)) if isinstance(value, BaseModel | Card) else ""


@pytest.fixture
def app(make_app):
    return make_app(auth=StaticTokens(TOKENS))


@pytest.fixture
def send(http):
    async def send(site, *parts, configuration=None, **fields):
        params = {"message": message(*parts, **fields), "configuration": configuration or {}}
        reply = (await a2a_rpc(http, site.url, "SendMessage", params)).json()
        return reply.get("error") or reply["result"]["task"]

    return send


async def seen_by_operators(operator, key, *, has_ended=True):
    commands = [["list"], ["show", key, "--values", "--all"], *([["watch", key, "--values"]] if has_ended else [])]
    return "\n".join([await operator("tasks", *it, *form) for it in commands for form in ([], ["--json"])])


@pytest.mark.parametrize(
    ("annotation", "sent", "shown"),
    [
        (SecretStr, WORD, MASK),
        (SecretStr, "abc", MASK),
        (SecretBytes, WORD, MASK),
        (Secret[int], 987654, MASK),
        (Secret[dict[str, int]], {"hunter": 987654}, MASK),
        (Annotated[SecretStr, AfterValidator(lambda it: SecretStr(it.get_secret_value().upper()))], WORD, MASK),
        (list[SecretStr | None], [WORD, None], [MASK, None]),
        (
            dict[str, Login | int],
            {"a": {"user": "ann", "pass": WORD}, "b": 7},
            {"a": {"user": "ann", "pass": MASK}, "b": 7},
        ),
        (Card | None, {"holder": "ann", "pin": 987654}, {"holder": "ann", "pin": MASK}),
        (Unkeepable, {"token": WORD}, MASK),
    ],
)
async def test_an_argument_is_masked_in_its_place_and_reaches_the_task_after_a_restart(
    make_app, serve, launch, send, operator, annotation, sent, shown
):
    got = []

    def with_task(app):
        @app.task
        async def job(ctx, it: annotation, plain: str):
            got.append(unwrapped(it))
            await ctx.ask("go", "Go on?")

        return app

    site = await serve(with_task(make_app(auth=StaticTokens(TOKENS))), worker=False)
    task = await send(site, {"it": sent, "plain": "text"}, configuration={"returnImmediately": True})
    assert task["history"][0]["parts"] == [{"data": {"it": shown, "plain": "text"}}]
    first = await launch(with_task(make_app()))
    await first.asked(task["id"], "go")
    await first.stop()
    await site.answer(task["id"], "go", "yes")
    await (await launch(with_task(make_app()))).result(task["id"])
    assert got[0] == got[1]
    assert any(it in got[0].lower() for it in ("hunter", "987654", "abc"))
    report = await operator.json("tasks", "show", task["id"], "--values")
    assert json.loads(report["arguments"]) == {"it": shown, "plain": "text"}


@pytest.mark.parametrize(
    ("skill", "parts", "shown"),
    [
        ("one", [WORD], [MASK]),
        ("one", ["hun", "ter"], [MASK, MASK]),
        ("two", ['{"key": "abc",', '"n": 1}'], [f'{{"key": "{MASK}", "n": 1}}', ""]),
        ("two", [f"Use {WORD}.", {"key": WORD}, {"n": 1}], [f"Use {MASK}.", {"key": MASK}, {"n": 1}]),
        ("chat", ["Hello", {"key": WORD}], ["Hello", {"key": MASK}]),
    ],
)
async def test_a_secret_is_masked_however_a_message_carries_it(app, serve, send, skill, parts, shown):
    @app.task
    async def one(key: SecretStr):
        return len(key)

    @app.task
    async def two(key: SecretStr, n: int):
        return len(key)

    @app.task
    async def chat(message: Message, key: SecretStr):
        return len(key)

    task = await send(await serve(app), *parts, skill=skill)
    assert task["status"]["state"] == "TASK_STATE_COMPLETED"
    assert [it.get("data", it.get("text")) for it in task["history"][0]["parts"]] == shown


async def test_a_retry_matches_only_with_the_same_secret(app, serve, send):
    @app.task
    async def job(key: SecretStr): ...

    site = await serve(app)
    first, again, other = [await send(site, {"key": it}, messageId="once") for it in (WORD, WORD, "hunter3")]
    assert first["id"] == again["id"]
    assert "other content" in other["message"]


@pytest.mark.parametrize("is_encrypted", [False, True])
async def test_secrets_from_every_source_reach_no_operator_and_no_client(
    make_app, serve, send, http, receiver, operator, caplog, monkeypatch, is_encrypted
):
    if is_encrypted:
        monkeypatch.setenv(VARIABLE, new_key_text())
    caplog.set_level(logging.DEBUG, "durabridge")
    bridges = [A2ABridge(webhook_networks=["127.0.0.1/32"]), "mcp", "control"]
    app, got = make_app(auth=StaticTokens(TOKENS), bridges=bridges), []

    def sign_in(key: SecretStr) -> Login:
        return Login(user="ann", **{"pass": "hunter-step"})

    def call_api(*secrets):
        raise OSError(f"401 for {httpx.URL('https://api.test', params={'key': secrets[0].get_secret_value()})}")

    @app.task
    async def job(ctx, key: SecretStr, default: SecretStr = Field(default_factory=lambda: SecretStr("hunter-own"))):  # noqa: B008
        login = await ctx.step("sign in", sign_in, key)
        await ctx.action("pay", repr, key, approval=Approval("Pay?", {"key": key}))
        pin = await ctx.ask("pin", "Your PIN?", Secret[int])
        signals = [await ctx.receive("typed", SecretStr), await ctx.receive("wrapped")]
        got.append(unwrapped([key, default, login, pin, *signals]))
        ctx.log.info("Using %s", got[-1])
        await ctx.step("log", ctx.log.info, "A step has %s", got[-1])
        try:
            await ctx.step("call", call_api, key)
        except OSError as error:
            ctx.log.exception("It failed.")
            raise RuntimeError(got[-1]) from error

    @app.task
    async def recall(ctx):
        return repr(await ctx.history())

    site, hook = await serve(app), await receiver()
    configuration = {"taskPushNotificationConfig": {"url": hook.url}}
    replies = [await send(site, {"key": WORD}, skill="job", contextId="chat", configuration=configuration)]
    key = replies[0]["id"]
    await site.answer_later(key, "pay", {"approved": True})
    await site.asked(key, "pin")
    replies.append(await send(site, "987654", taskId=key, configuration={"returnImmediately": True}))
    await app.send(key, "typed", "hunter-typed")
    await app.send(key, "wrapped", SecretStr("hunter-wrapped"))
    await site.reaches(key, State.FAILED)
    await hook.until("failed")
    assert got[-1] == f"{WORD!r} 'hunter-own'  'hunter-step' 987654 'hunter-typed' 'hunter-wrapped'"

    history = await send(site, "Hi", skill="recall", contextId="chat")
    control = [(await http.get(f"{site.url}/tasks/{key}{it}")).raise_for_status().text for it in ("", "/events")]
    operators = await seen_by_operators(operator, key)
    assert f"401 for https://api.test?key={MASK}" in operators
    for seen in (operators, history, control, replies, hook.got, await site.events(key)):
        assert MASK in str(seen)
        assert "hunter" not in str(seen)
        assert "987654" not in str(seen)
    assert f"A step has '{MASK}'" in caplog.text
    assert "hunter" not in caplog.text
    assert "987654" not in caplog.text


async def test_an_answer_is_masked_before_the_task_has_read_it_and_may_be_repeated(app, serve, send, operator):
    @app.task
    async def job(ctx):
        await ctx.ask("login", "Who?", Login)

    site = await serve(app, worker=False)
    key = await site.start()
    await site.supervisor.run(key)
    for _ in range(2):
        answer = {"user": "ann", "pass": WORD}
        task = await send(site, answer, taskId=key, messageId="m", configuration={"returnImmediately": True})
        assert task["history"][-1]["parts"] == [{"text": MASK}]
    assert "hunter" not in await seen_by_operators(operator, key, has_ended=False)
    await site.supervisor.run(key)
    [step] = (await operator.json("tasks", "show", key, "--values"))["steps"]
    assert json.loads(step["value"]) == {"user": "ann", "pass": MASK}


async def test_over_mcp_a_secret_is_in_no_refusal_and_no_report(app, serve, operator):
    def check(key):
        if key.get_secret_value().endswith("!"):
            raise ValueError(f"{key.get_secret_value()} is not a key")
        return key

    @app.task
    async def job(key: Annotated[SecretStr, AfterValidator(check)]):
        return len(key)

    site = await serve(app)
    async with mcp_client(site.url) as client:
        refusal = await client.call_tool("job", {"key": "hunter2!"})
        await client.call_tool("job", {"key": WORD})
    assert "is not a key" in str(refusal)
    [task] = await operator.json("tasks", "list")
    assert "hunter" not in str(refusal) + await seen_by_operators(operator, task["id"])


async def test_a_validator_that_crashes_is_logged_without_its_text(app, serve, send, caplog):
    @app.task
    async def job(key: Annotated[SecretStr, AfterValidator(lambda it: {}[it.get_secret_value()])]): ...

    assert "message" in await send(await serve(app), WORD)
    assert "KeyError at" in caplog.text
    assert "hunter" not in caplog.text


async def test_a_task_of_format_1_has_its_secrets_masked_from_its_next_run(app, launch, operator):
    @app.task
    async def job(ctx, key: SecretStr):
        await ctx.ask("go", "Go on?")

    caller = await launch(app, worker=False)
    commit, origin = await caller.store.admin.dump(await caller.start(key=WORD))
    old = Input(arguments=json.dumps({"key": WORD}), fingerprint="")
    await caller.store.remove(commit.key, commit.version)
    await caller.store.create(replace(commit, records={("about", INPUT): old.encode()}), origin)
    assert "hunter" in await operator.show(commit.key, "--values")
    await caller.supervisor.run(commit.key)
    assert "hunter" not in await seen_by_operators(operator, commit.key, has_ended=False)


async def test_json_that_names_a_secret_is_never_taken_for_the_text_of_another_argument(app, serve, http):
    @app.task
    async def sign_in(account: str, token: SecretStr | None = None) -> str:
        return f"{account} {len(token or '')}"

    site = await serve(app)

    async def said(text):
        return (await a2a_rpc(http, site.url, "SendMessage", {"message": message(text)})).text

    assert "is not valid JSON" in await said('{"account": "ann", "token": "hunter2",}')
    reply = await said('{"account": "ann", "token": "hunter2"}')
    assert "ann 7" in reply
    assert "hunter2" not in reply
