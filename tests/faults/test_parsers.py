"""Whatever we parse ourselves reads back what was written, and refuses anything else with its documented error."""

import base64
import json
from contextlib import suppress
from datetime import date
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal
from urllib.parse import quote

import pytest
from a2a.utils.errors import ContentTypeNotSupportedError
from hypothesis import HealthCheck, assume, example, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel
from starlette.requests import Request

from durabridge import Admission, Identity, Settings, State
from durabridge.contract import (
    ApprovalRequest,
    CursorOutOfRange,
    DataPart,
    FilePart,
    InvalidInput,
    Message,
    NotFound,
    Query,
    Question,
    SetupError,
    Status,
    TextPart,
)
from durabridge.engine.ctx.approvals import DECISION
from durabridge.engine.task.header import owner_of
from durabridge.engine.values import codec_for
from durabridge.gateway import decode_cursor, encode_cursor, fit
from durabridge.stores import describe_store
from durabridge.stores.redis import url as redis_url
from durabridge_a2a.numbers import from_wire, to_wire
from durabridge_a2a.questions import APPROVAL_RESPONSE, read_answers
from durabridge_control.api.events import last_event_id
from durabridge_mcp.server.calls.forms import elicitation, read_response
from tests.support import ANN, said

on_one_store = settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])

# JSON can carry half of a surrogate pair, which UTF-8 cannot.
any_text = st.text(st.characters() | st.sampled_from("\0\ud800\udfff .|{}%\n"), max_size=12)
finite = st.floats(allow_nan=False, allow_infinity=False)


def pieced(*pieces):
    """Text that is nearly right gets further into a parser than text at random."""
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=12).map("".join)


def documents(scalars, names=any_text):
    return st.recursive(
        st.none() | st.booleans() | scalars,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
        max_leaves=8,
    )


# Cursors and page tokens.

positions = st.tuples(st.floats(0, 1e11), st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1))
tokens = any_text | pieced("1", "1.5", "9" * 12, "e", "-", "inf", "nan", " ", "|", "ab").map(
    lambda text: base64.urlsafe_b64encode(text.encode()).decode()
)


@given(positions)
@example((6e-07, "a"))
def test_a_cursor_reads_back_exactly_and_is_safe_in_a_url(position):
    token = encode_cursor(position)
    assert decode_cursor(token) == position
    assert quote(token, safe="") == token


@given(tokens)
def test_any_token_is_a_position_or_is_refused(token):
    with suppress(InvalidInput):
        position = decode_cursor(token)
        assert (position is None) == (token == "")
        assert decode_cursor(encode_cursor(position)) == position


@pytest.fixture
async def caller(app, launch):
    @app.task
    async def job(ctx):
        pass

    return await launch(app, worker=False)


@on_one_store
@given(st.data())
async def test_a_page_holds_what_is_before_its_token_whoever_made_it(caller, data):
    while len(views := (await caller.gateway.list(ANN, Query())).items) < 5:
        await caller.start()
    all_positions = [(view.updated_at, view.key) for view in views]
    at, key = data.draw(positions)
    position = data.draw(st.sampled_from([at, *(at for at, _ in all_positions)])), key
    page = await caller.gateway.list(ANN, Query(before=decode_cursor(encode_cursor(position)), limit=3))
    assert [view.key for view in page.items] == [it[1] for it in all_positions if it < position][:3]


# Ids.


@on_one_store
@given(any_text, st.sampled_from(["{1}", "{0}{1}", "{1}{0}"]))
async def test_any_other_task_id_is_not_found(caller, text, form):
    key = (await caller.gateway.start(ANN, Admission("job", {}, idempotency_key="the one"))).key
    with pytest.raises(NotFound):
        await caller.get(form.format(key, text or "."))


@on_one_store
@given(any_text, st.sampled_from(["conversation_id", "idempotency_key", "message"]))
@example("\ud800", "conversation_id")
@example("\ud800", "idempotency_key")
@example("\ud800", "message")
async def test_a_clients_id_is_kept_exactly_or_refused(caller, text, field):
    admission = Admission("job", {}, **{field: said("hi", id=text) if field == "message" else text})
    with suppress(InvalidInput):
        first, second = [await caller.gateway.start(ANN, admission) for _ in range(2)]
        assert (first.key == second.key) == (field == "idempotency_key")
        assert field != "message" or first.content.messages[0].id == text
        if field == "conversation_id" and text:
            assert first.conversation_id == text
    with suppress(InvalidInput):
        page = await caller.gateway.list(ANN, Query(conversation_id=text))
        assert {view.conversation_id for view in page.items} <= {text}


@given(st.text(st.sampled_from('a", \\|:'), min_size=3))
def test_owners_differ_wherever_the_tenant_ends_and_the_actor_begins(text):
    owners = {owner_of(Identity(text[:cut], text[cut:])) for cut in range(1, len(text))}
    assert len(owners) == len(text) - 1


def id_in_header(value):
    return last_event_id(Request({"type": "http", "headers": [(b"last-event-id", value)]}))


@given(st.binary(max_size=4) | pieced("0", "7", "9" * 3000, "-", "+", "_", " ", "\n", "²", "٩").map(str.encode))
def test_last_event_id_is_plain_digits_or_is_refused(value):
    if value.isdigit() and len(value) <= 64:
        assert id_in_header(value) == int(value)
    else:
        with pytest.raises(InvalidInput):
            id_in_header(value)


@on_one_store
@given(st.integers(0, 3) | st.integers(0, 10**64 - 1) | st.integers(-300, 300).map(lambda it: 2**62 + it))
async def test_any_event_id_gives_the_events_after_it_or_is_out_of_range(caller, number):
    key = (await caller.gateway.start(ANN, Admission("job", {}, said("hi"), idempotency_key="the one"))).key
    reading = caller.gateway.events(ANN, key, id_in_header(b"%d" % number))
    if number <= 2:
        assert [event.id for event in await reading] == [1, 2][number:]
    else:
        with pytest.raises(CursorOutOfRange):
            await reading


# Answers.


class Parcel(BaseModel):
    size: Literal["small", "large"]
    weight: int | None = None
    labels: list[str] = []


class Tree(BaseModel):
    value: int
    branches: list["Tree"] = []


FITTING = {
    str: st.text(),
    int: st.integers(),
    float: finite,
    bool: st.booleans(),
    int | None: st.none() | st.integers(),
    Literal["a", "A", "1"]: st.sampled_from(["a", "A", "1"]),
    list[int]: st.lists(st.integers()),
    dict[str, int]: st.dictionaries(st.text(), st.integers()),
    Parcel: st.builds(Parcel, weight=st.none() | st.integers(), labels=st.lists(st.text())).map(Parcel.model_dump),
    Tree: st.builds(Tree, branches=st.lists(st.builds(Tree), max_size=2)).map(Tree.model_dump),
}
APPROVAL = Question("pay", "?", DECISION, approval=ApprovalRequest("pay", {}))
QUESTIONS = {it: Question("q", "?", codec_for(it).schema()) for it in (*FITTING, Any, date, set[int], tuple[int, str])}

questions = st.sampled_from([APPROVAL, *QUESTIONS.values()])
fitting = st.sampled_from(list(FITTING)).flatmap(lambda it: st.tuples(st.just(QUESTIONS[it]), FITTING[it]))
words = any_text | pieced("yes", "no", ".", "1", "9" * 5000, "1e999", "NaN", "[", "]", "null", '"\\ud800"', "small")
names = st.sampled_from(["value", "size", "weight", "labels", "branches", "approved", "reason", "q", "pay"])
values = documents(st.integers() | st.floats() | words, names | any_text)


def asking(*questions):
    return SimpleNamespace(key="k", status=Status(State.INPUT_REQUIRED, questions=questions))


@given(fitting)
def test_an_answer_that_fits_is_unchanged_and_may_come_as_json_text(case):
    question, value = case
    assert json.dumps(fit(question, value)) == json.dumps(value)
    assert isinstance(value, str) or fit(question, json.dumps(value)) == value


@settings(max_examples=300)
@given(questions, values)
@example(QUESTIONS[float], float("nan"))
@example(QUESTIONS[str], "\ud800")
def test_any_answer_is_made_into_plain_json_or_refused(question, value):
    with suppress(InvalidInput):
        fitted = fit(question, value)
        assert fit(question, fitted) == fitted
        assert json.loads(json.dumps(fitted, allow_nan=False, ensure_ascii=False).encode()) == fitted


def test_the_depth_of_json_inside_a_string_is_limited():
    def tree(height):
        return '{"value": 1, "branches": [' * height + "]}" * height

    assert depth(fit(QUESTIONS[Tree], tree(50))) == 100
    for height in (300, 51, 5000):
        with pytest.raises(InvalidInput):
            fit(QUESTIONS[Tree], tree(height))


@given(fitting)
def test_an_mcp_form_that_is_filled_in_gives_the_value(case):
    question, value = case
    fields = elicitation(question)["params"]["requestedSchema"]["properties"]
    filled = value if "properties" in question.schema else {"value": value}
    content = {
        name: json.dumps(it) if "JSON" in fields[name].get("description", "") else it for name, it in filled.items()
    }
    assert fit(question, read_response(question, {"action": "accept", "content": content}).value) == value


@given(questions, values | st.fixed_dictionaries({"action": st.sampled_from(["accept", "cancel"]), "content": values}))
def test_any_mcp_response_is_an_answer_or_is_refused(question, response):
    with suppress(InvalidInput):
        assert read_response(question, response).declined == (response["action"] != "accept")


@given(fitting)
@example((QUESTIONS[list[int]], [2**53 + 1]))
@example((QUESTIONS[dict[str, int]], {"a": 2**53 + 1}))
@example((QUESTIONS[tuple[int, str]], [2**53 + 1, "7"]))
def test_an_a2a_answer_is_exact_although_its_numbers_travel_as_doubles(case):
    question, value = case
    data = from_wire(json.loads(json.dumps(to_wire({"kind": "answers", "answers": {"q": value}})), parse_int=float))
    answers = read_answers(Message("m", "user", (DataPart(data),)), asking(question, APPROVAL))
    assert answers.keys() == {"q"}
    assert fit(question, answers["q"].value) == value


a2a_data = values | st.fixed_dictionaries(
    {"kind": st.sampled_from(["answers", APPROVAL_RESPONSE])},
    optional=dict.fromkeys(["answers", "decisions", "defaultDecision"], values | st.dictionaries(names, values)),
)
parts = st.builds(TextPart, words) | st.builds(DataPart, a2a_data) | st.just(FilePart("f", "text/plain"))


@given(st.lists(questions, min_size=1, max_size=2, unique_by=lambda it: it.id), st.lists(parts, max_size=3))
def test_any_a2a_message_answers_an_open_question_or_is_refused(questions, parts):
    with suppress(InvalidInput, ContentTypeNotSupportedError):
        answers = read_answers(Message("m", "user", tuple(parts)), asking(*questions))
        assert answers.keys() & {question.id for question in questions}


@given(words)
def test_words_over_a2a_never_approve(text):
    assert read_answers(said(text), asking(APPROVAL))["pay"].value["approved"] is False


# Store URLs.

SECRET = "hunter2"
schemes = st.sampled_from(["redis", "REDISS", "redis+sentinel", "rediss+cluster", "sqlite", "postgres", ""])
url_text = pieced(*"/:@?&=,#%~\0", "\ud800", "h", "0", "6379", "[::1]", "main", "prefix=", "%40", "x" * 300)


@settings(max_examples=300)
@given(schemes, url_text)
@example("postgres", "\ud800@")
def test_any_store_url_is_described_or_refused(scheme, rest):
    with suppress(SetupError):
        shown = describe_store(f"{scheme}://{rest}")
        assert describe_store(shown) == shown


@settings(max_examples=300)
@given(
    schemes,
    st.sampled_from(
        [
            "://ann:{}@host/0",
            "://:{}@host/main",
            "://{}@host:99999",
            ":/:{}@host",
            "://host/main?sentinel_password={}",
            "://ann:other@host/main?prefix=p&sentinel_password={}",
            "://host?password={}",
            "://host/main?Sentinel_Password={}",
        ]
    ),
    url_text,
    url_text,
)
@example("redis", "://host?password={}", "p@", "")
def test_no_password_shows_in_a_description_or_an_error(scheme, form, before, after):
    assume(not (scheme.lower().startswith("postgres") and form.startswith("://{}@")))  # there, that is the user
    url = scheme + form.format(before + SECRET + after)
    try:
        shown = describe_store(url)
        if "redis" in scheme.lower():
            shown += repr(redis_url.parse(url))
    except SetupError as error:
        shown = str(error)
    assert SECRET not in shown


@given(
    st.lists(st.tuples(st.sampled_from(["a", "b.example", "10.0.0.1", "::1"]), st.integers(1, 65535)), min_size=1),
    st.lists(st.text(min_size=1), min_size=4, max_size=4),
    st.integers(0, 9999),
)
def test_a_redis_url_reads_back_as_it_was_written(addresses, texts, db):
    hosts = ",".join(f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in addresses)
    user, password, service, other = (quote(text, safe="") for text in texts)
    url = redis_url.parse(f"redis+sentinel://{user}:{password}@{hosts}/{service}/{db}?sentinel_password={other}")
    assert (list(url.addresses), url.db) == (addresses, db)
    assert [*url.login.values(), url.service, url.sentinel_login["password"]] == texts


@given(st.text(st.characters(codec="utf-8", exclude_characters="/?\0"), min_size=1, max_size=20))
def test_a_sqlite_url_names_its_file_as_it_was_written(name):
    assert describe_store(f"sqlite:///{name}.db") == f"sqlite:///{Path.cwd() / name}.db"


# The depth of JSON.


def depth(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


LIMITS = {limit: Settings(max_json_depth=limit) for limit in (1, 2, 3)}
brackets = st.text(st.sampled_from('[]{}"\\\n∀≛'))


@given(documents(brackets, brackets), st.sampled_from(list(LIMITS)), st.booleans(), st.sampled_from([None, 1]))
def test_depth_is_the_same_however_a_document_is_spelled(value, limit, escaped, indent):
    document = json.dumps(value, ensure_ascii=escaped, indent=indent).encode()
    assert LIMITS[limit].is_too_deep(document) == (depth(value) > limit)


@given(st.binary())
def test_what_follows_cannot_hide_that_a_document_is_too_deep(rest):
    assert LIMITS[2].is_too_deep(b'[{"]": [' + rest)
