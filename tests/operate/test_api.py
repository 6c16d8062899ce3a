"""The operator API, on a store with a task in every state."""

import csv
import io
import time

import jwt
import pytest
from pydantic import SecretStr

from durabridge import AnyOf, ApiKeys, Identity, JWTAuth, Limit, Retry, SetupError, State, StaticTokens, Unavailable
from durabridge.engine.operating import operator as operating
from durabridge.stores.encryption import new_key_text
from tests.operate.conftest import on_sqlite
from tests.operate.raw import raw_contents
from tests.shop import add_tasks
from tests.stored.app import make_app as stored_app
from tests.support import ANN, OTHER_ANN, TOKENS, Caller, Outage

OLGA = Identity("staff", "olga")
OPERATORS = StaticTokens({"olga-token": OLGA})
KEY = "a shared secret of thirty-two bytes or more"
WHY = {"reason": "Ticket 7"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture
def operate(serve, http):
    """Serves an app. `site.api(path)` is an operator's GET, or with a body a POST."""

    async def operate(app, worker=True):
        app.auth, app.operators, app.bridges = StaticTokens(TOKENS), OPERATORS, ["control"]
        site = await serve(app, worker)

        async def api(path, body=None, status=200, **query):
            method, url = "GET" if body is None else "POST", f"{site.url}/operator/api{path}"
            reply = await http.request(method, url, json=body, params=query, headers=bearer("olga-token"))
            assert reply.status_code == status, reply.text
            return reply.json() if "json" in reply.headers["content-type"] else reply.text

        site.api = api
        return site

    return operate


@pytest.fixture
async def desk(keys, operate, store_url, clock, world):
    return await operate(stored_app(store_url, clock, world), worker=False)


async def deeds(site, **query):
    return [(it["what"], it["outcome"]) for it in reversed((await site.api("/audit", **query))["entries"])]


async def test_it_shows_what_the_commands_show_and_records_each_look(desk, keys, operator, monkeypatch):
    api, crashed = desk.api, keys["crashed"]
    listed = await operator.json("tasks", "list")
    assert (await api("/tasks"))["tasks"] == listed
    monkeypatch.setattr(operating, "MOST_READ", 3)
    for filters, expected in (({"limit": 2}, listed), ({"name": "order"}, listed), ({"name": "other"}, [])):
        pages = [await api("/tasks", **filters)]
        while cursor := pages[-1]["next_cursor"]:
            pages.append(await api("/tasks", cursor=cursor, **filters))
        assert [it for page in pages for it in page["tasks"]] == expected
        assert len(pages) > 5
    assert [it["id"] for it in (await api("/tasks", search=f" {crashed[-8:].upper()}"))["tasks"]] == [crashed]
    assert [it["id"] for it in (await api("/tasks", state="blocked", owner="acme/ann"))["tasks"]] == [keys["blocked"]]
    assert not (await api("/tasks", tenant="globex"))["tasks"]
    for search, expected in (
        ("ORD", listed),
        ("other", []),
        (crashed[-8:], [it for it in listed if it["id"] == crashed]),
    ):
        assert await operator.json("tasks", "list", "--search", search) == expected
    assert (await api("/tasks", status=400, state="stuck"))["error"].count("Input should be") == 1

    hidden = await api(f"/tasks/{crashed[-8:]}")
    assert hidden | {"now": 0} == await operator.json("tasks", "show", crashed) | {"now": 0}
    assert "KeyError: 'secret'" in hidden["failure"]
    assert {hidden["arguments"], *(it["value"] for it in hidden["steps"])} == {None}
    assert not await deeds(desk)

    shown = await api(f"/tasks/{crashed}/values", WHY)
    by_command = await operator.json("tasks", "show", crashed, "--values", "--by", "pat", "--reason", "Ticket 8")
    assert shown | {"now": 0} == by_command | {"now": 0}
    assert "crashed" in shown["arguments"]
    await operator("tasks", "watch", crashed, "--values", "--by", "pat")
    [row] = csv.DictReader(io.StringIO(await api("/approvals", WHY | {"tenant": "acme", "since": "2020-01-01"})))
    assert (row["prompt"], row["requester"]) == ("Pay 40?", "ann")
    await operator("tasks", "approvals", "--by", "pat")
    assert (
        "period is empty" in (await api("/approvals", WHY | {"since": "20270301", "until": "2027-02-01"}, 400))["error"]
    )
    assert "ISO 8601" in (await api("/approvals", WHY | {"until": "2027"}, 400))["error"]

    entries = await operator.json("tasks", "audit")
    assert entries == (await api("/audit"))["entries"]
    assert [(it["by"], it["via"], it["what"], it["task"], it["reason"]) for it in reversed(entries)] == [
        ("staff/olga", "api", "values", crashed, "Ticket 7"),
        ("pat", "command", "values", crashed, "Ticket 8"),
        ("pat", "command", "values", crashed, ""),
        ("staff/olga", "api", "export", None, "Ticket 7"),
        ("pat", "command", "export", None, ""),
    ]
    first = await api("/audit", task=crashed[-8:], limit=2)
    rest = await api("/audit", task=crashed, cursor=first["next_cursor"])
    assert (first["entries"] + rest["entries"], rest["next_cursor"]) == (entries[2:], None)
    assert "Ticket 8" in await operator("tasks", "audit", crashed)


async def test_resolve_cancel_and_retry(desk, keys, operator, launch, store_url, clock, world):
    api, blocked, failed = desk.api, keys["blocked"], keys["failed"]
    done = WHY | {"outcome": "done", "action": "pay", "result": "paid"}
    for wrong in ({"reason": " "}, {"action": None}, {"outcome": "failed"}, {"outcome": "resume"}, {"by": "pat"}):
        await api(f"/tasks/{blocked}/resolve", done | wrong, 400)
    for unknown in ("0" * 34, "0" * 8, "app", "%00"):
        await api(f"/tasks/{unknown}/cancel", WHY, 404)
    assert "not an action in doubt" in (await api(f"/tasks/{blocked}/resolve", done | {"action": "x"}, 409))["error"]
    await api(f"/tasks/{blocked}/resolve", done)
    assert (await api(f"/tasks/{keys['queued']}/cancel", WHY))["state"] == "canceled"
    await api(f"/tasks/{failed}/cancel", WHY, 409)
    forecast = await api(f"/tasks/{failed}/retry")
    assert forecast == await api(f"/tasks/{failed}/retry", WHY)
    await operator("tasks", "cancel", keys["timer"], "--reason", "Too late")

    assert await deeds(desk) == [
        ("done", "refused"),
        ("done", "done"),
        ("cancel", "done"),
        ("cancel", "refused"),
        ("retry", "done"),
        ("cancel", "done"),
    ]
    worker = await launch(stored_app(store_url, clock, world))
    assert await worker.result(blocked) == "blocked: paid"
    await worker.reaches(forecast["retry"], State.FAILED)
    assert (await api(f"/tasks/{blocked}"))["interventions"][-1]["by"] == "staff/olga"


async def test_nothing_happens_without_its_entry(desk, keys):
    api, key = desk.api, keys["timer"]
    outage = Outage(desk.store, ["create"])
    for path in (f"/tasks/{key}/values", f"/tasks/{key}/cancel", f"/tasks/{keys['failed']}/retry", "/approvals"):
        await api(path, WHY, 503)
    outage.end()
    assert not (await api(f"/tasks/{key}"))["task"]["cancel_requested"]

    commit = desk.store.commit

    async def store_it_and_fail(change):
        await commit(change)
        raise Unavailable

    desk.store.commit = store_it_and_fail
    await api(f"/tasks/{key}/cancel", WHY, 503)
    assert (await api(f"/tasks/{key}"))["task"]["cancel_requested"]
    assert await deeds(desk) == [("cancel", "unknown")]


async def test_the_log_outlives_retention_and_goes_with_an_erasure(make_app, operate, operator, gate, clock):
    site = await operate(add_tasks(make_app(), gate))
    callers = [site, site, Caller(site.running, OTHER_ANN)]
    keys = [await it.start("echo", text="hi") for it in callers]
    for caller, key in zip(callers, keys, strict=True):
        await caller.result(key)
        await site.api(f"/tasks/{key}/values", WHY)
    clock.advance(100)
    await operator("tasks", "prune", "--older-than", "1s")

    async def logged():
        return [it["task"] or it["what"] for it in reversed((await site.api("/audit"))["entries"])]

    assert not (await site.api("/tasks"))["tasks"]
    assert await logged() == [*keys, "prune"]
    await site.app.erase(task=keys[0])
    assert await logged() == [*keys[1:], "prune"]
    await operator("tasks", "erase", "--owner", "globex/ann", "--yes")
    assert await logged() == [keys[1], "prune", "erase"]
    assert "globex" not in str(await site.api("/audit"))


async def test_secrets_stay_masked_and_the_log_is_encrypted(make_app, operate, store_url):
    app = make_app(encryption_key=new_key_text())

    @app.task
    async def leak(password: SecretStr):
        raise ValueError(password.get_secret_value())

    site = await operate(app)
    key = await site.start(password="hunter2-hunter2")
    await site.reaches(key, State.FAILED)
    shown = await site.api(f"/tasks/{key}/values", {"reason": "MARKER: is it hunter2-hunter2?"})
    [entry] = (await site.api("/audit"))["entries"]
    assert "hunter2" not in str([shown, await site.api("/tasks")])
    assert entry["reason"] == "MARKER: is it **********?"
    raw = (await raw_contents(store_url)).data
    assert not [it for it in (b"MARKER", b"olga") if it in raw]


async def test_durations_queues_limits_and_schedules(make_app, operate, clock, gate):
    app, tries = make_app(), iter([2, 3])

    async def flaky():
        seconds = next(tries)
        clock.advance(seconds)
        if seconds == 2:
            raise ConnectionError

    @app.task
    async def job(ctx, is_first: bool = False):
        if is_first:
            await ctx.step("flaky", flaky, retry=Retry(delay=0))
        await ctx.step("hold", gate, limit=Limit("bank", at_once=1))

    app.schedule(job, "0 0 1 1 *", owner=ANN)
    site = await operate(app)
    key = await site.start(is_first=True)
    await gate.reached.wait()
    await site.parked(await site.start())
    [step] = (await site.api(f"/tasks/{key}"))["steps"]
    assert [took for _, took in step["spans"]] == pytest.approx([2, 3], abs=0.01)

    seen = await site.api("/overview")
    [limit], [schedule] = seen["limits"], seen["schedules"]
    assert (seen["states"]["running"], seen["states"]["sleeping"], seen["queues"]) == (1, 1, [])
    assert (limit["name"], limit["held"], limit["at_once"], limit["waiting"]) == ("bank", 1, 1, 1)
    assert (schedule["task"], schedule["cron"]) == ("job", "0 0 1 1 *")
    assert [it["per"] for it in await site.api("/usage", tenant="acme")] == ["day", "week", "month"]


@on_sqlite
async def test_it_is_off_by_default(site, http):
    for path in ("/operator", "/operator/api/tasks", "/console/operator/main.js"):
        assert (await http.get(site.url + path)).status_code == 404


@on_sqlite
async def test_users_and_operators_are_kept_apart_and_guarded_alike(make_app, operate, http, gate):
    site = await operate(add_tasks(make_app(max_body_bytes=2000), gate), worker=False)
    key, olga = await site.start("echo", text="hi"), bearer("olga-token")
    assert (await site.api("/overview"))["queues"][0].items() >= {"name": "echo", "due": 1}.items()
    for method, path in (("GET", "/tasks"), ("GET", f"/tasks/{key}"), ("POST", f"/tasks/{key}/cancel")):
        as_user = await http.request(method, f"{site.url}/operator/api{path}", headers=bearer("ann-token"), json=WHY)
        as_operator = await http.request(method, site.url + path, headers=olga)
        assert (as_user.status_code, as_operator.status_code) == (401, 401)
    values = f"{site.url}/operator/api/tasks/{key}/values"
    assert (await http.post(values, json=WHY, headers=olga | {"Origin": "https://evil.example"})).status_code == 403
    assert (await http.post(values, json={"reason": "x" * 3000}, headers=olga)).status_code == 413
    assert (await http.post(values, json=WHY, headers=olga)).headers["Cache-Control"] == "no-store"
    pages = [await http.get(site.url + path) for path in ("/console", "/operator", "/console/operator/main.js")]
    assert len({it.headers["Content-Security-Policy"] for it in pages}) == 1


def jwts(audience):
    return JWTAuth(issuer="https://id.example", audience=audience, key=KEY, algorithms=["HS256"])


def signed(*audiences):
    return bearer(
        jwt.encode({"iss": "https://id.example", "aud": audiences, "sub": "x", "exp": time.time() + 600}, KEY)
    )


def opaque(auth, only_for=None):
    """As a function of the app's own, into which nothing can look."""

    async def authenticate(credentials, audience):
        return await auth(credentials, audience) if only_for in (None, audience) else None

    return authenticate


def by_header(name):
    async def authenticate(credentials, audience):
        return Identity("acme", credentials.headers[name]) if name in credentials.headers else None

    return authenticate


def raising(error):
    async def authenticate(credentials, audience):
        raise error

    return authenticate


@on_sqlite
async def test_authenticators_that_plainly_overlap_are_refused(make_app):
    own = by_header("x-user")
    for users, operators in (
        (own, own),
        (AnyOf(StaticTokens(TOKENS), own), AnyOf(own)),
        (ApiKeys(TOKENS), StaticTokens({"ann-token": OLGA})),
        (jwts(["shop", "staff"]), jwts("staff")),
    ):
        with pytest.raises(SetupError, match="tokens of their own"):
            await make_app(auth=users, operators=operators).running().__aenter__()


ANNS, OLGAS = bearer("ann-token"), bearer("olga-token")
SHARED, PROXY = (403, "token of their own"), (403, "a route that does not add it")
WELCOME, UNKNOWN = (200, "name"), (401, "missing or not valid")
SET_UPS = {
    "the same tokens": (StaticTokens(TOKENS), opaque(StaticTokens(TOKENS)), ANNS, SHARED),
    "a user's key as a bearer token": (ApiKeys(TOKENS), opaque(StaticTokens(TOKENS)), ANNS, SHARED),
    "a key of an undeclared header": (opaque(ApiKeys(TOKENS)), StaticTokens(TOKENS), ANNS, SHARED),
    "the same, and a proxy": (AnyOf(by_header("x-user"), opaque(ApiKeys(TOKENS))), StaticTokens(TOKENS), ANNS, SHARED),
    "a user of one bridge": (opaque(StaticTokens(TOKENS), "mcp"), StaticTokens(TOKENS), ANNS, SHARED),
    "a JWT for both": (jwts("shop"), jwts("staff"), lambda: signed("shop", "staff"), SHARED),
    "a JWT for operators": (jwts("shop"), jwts("staff"), lambda: signed("staff"), WELCOME),
    "a proxy's header": (by_header("x-user"), by_header("x-user"), {"X-User": "ann"}, PROXY),
    "a token through that proxy": (by_header("x-user"), OPERATORS, OLGAS | {"X-User": "ann"}, PROXY),
    "a token beside that proxy": (by_header("x-user"), OPERATORS, OLGAS, WELCOME),
    "a user through that proxy": (by_header("x-user"), OPERATORS, ANNS | {"X-User": "ann"}, UNKNOWN),
    "the users' is down": (raising(Unavailable()), OPERATORS, OLGAS, (503, "error")),
    "the users' is broken": (raising(OSError()), OPERATORS, OLGAS, (403, "raised OSError")),
    "loopback, and nothing": (None, OPERATORS, {}, UNKNOWN),
    "loopback, and a header": (None, by_header("x-user"), {"X-User": "ann"}, (403, "made-up secret")),
    "loopback, through a proxy": (None, OPERATORS, OLGAS | {"Via": "1.1 proxy"}, (403, "proxy")),
    "loopback, and a token": (None, OPERATORS, OLGAS, WELCOME),
}


@on_sqlite
@pytest.mark.parametrize(("users", "operators", "headers", "answer"), SET_UPS.values(), ids=SET_UPS)
async def test_what_a_user_can_send_makes_no_operator(make_app, serve, http, users, operators, headers, answer):
    site = await serve(make_app(auth=users, operators=operators, bridges=["control"]), worker=False)
    http.headers.pop("Authorization", None)
    reply = await http.get(f"{site.url}/operator/api/me", headers=headers() if callable(headers) else headers)
    status, words = answer
    assert (reply.status_code, words in reply.text) == (status, True)


async def test_serve_turns_it_on(processes, tmp_path, http):
    (tmp_path / "operators.toml").write_text('[[callers]]\ntoken = "olga-token"\nactor = "olga"\n')
    (tmp_path / "shop.py").write_text("from durabridge import App\napp = App('shop')\n")
    issuer = ["--jwks-url", "http://127.0.0.1/never-fetched", "--jwt-issuer", "id", "--operator-jwt-audience", "staff"]
    server = await processes.serve("shop.py:app", "--bridge", "control", "--operator-tokens", "operators.toml", *issuer)
    assert (await http.get(f"{server.url}/operator/api/me", headers=OLGAS)).json() == {"name": "operators/olga"}


@on_sqlite
async def test_operators_without_the_control_bridge_are_told_so(make_app, serve, caplog):
    for bridge in ("control", "a2a"):
        await serve(add_tasks(make_app(auth=StaticTokens(TOKENS), operators=OPERATORS, bridges=[bridge]), None))
        assert ("It needs the control bridge" in caplog.text) == (bridge == "a2a")
