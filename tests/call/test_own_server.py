"""Against a durabridge server, over both protocols."""

import json
import re
from typing import Annotated

import pytest

from durabridge import Ask, StaticTokens
from tests.call.peers import Wire
from tests.shop import add_tasks
from tests.support import TOKENS, served


@pytest.fixture
async def shop(make_app, serve, gate, monkeypatch):
    app = add_tasks(make_app(auth=StaticTokens(TOKENS), description="A shop."), gate)
    runs = []

    @app.task
    async def book(ctx, city: str, nights: Annotated[int, Ask("How many nights?")]) -> str:
        return f"{nights} in {city}"

    @app.task
    async def search(ctx, query: str = "", limit: int = 10) -> str:
        await ctx.step("note", runs.append, query)
        return f"{query}/{limit}, after {len(await ctx.history())}"

    @app.task(background=False)
    async def quick(ctx) -> str:
        return await ctx.ask("word", "A word?")

    monkeypatch.setenv("DURABRIDGE_TOKEN", "ann-token")
    site = await serve(app)
    site.runs = runs
    return site


@pytest.fixture
def url(shop, protocol):
    return f"{shop.url}/{protocol}"


def task_in(done):
    return re.search(r"Task (\w+)", done.err)[1]


async def test_every_form_of_url_lists_what_is_there(shop, call):
    assert "echo\n  Say it back.\n    text: string\n\norder\n    count: integer\n" in (await call(shop.url)).out
    everything = [it.name for it in shop.gateway.catalogue()]
    for words, protocol, names in [
        (["/a2a/"], "a2a", everything),
        (["/.well-known/agent-card.json"], "a2a", everything),
        (["/a2a/echo"], "a2a", ["echo"]),
        (["/mcp"], "mcp", everything),
        (["", "--protocol", "mcp"], "mcp", everything),
    ]:
        listed = (await call(shop.url + words[0], *words[1:], "--json")).json
        assert (listed["protocol"], [it["name"] for it in listed["tasks"]]) == (protocol, names)
        assert list(listed["tasks"][0]["input"]["properties"]) == ["text"]
    wrong = await call(f"{shop.url}/a2a/ecoh", "hi")
    assert wrong.code == 2
    assert "A2A: HTTP 404" in wrong.err


async def test_a_pipe_gets_the_exact_reply_and_a_screen_an_inert_one(url, call):
    text = "[red]é\x1b]0;title\x07\r\nnext"
    piped = await call(url, "echo", text)
    assert (piped.code, piped.out) == (0, text)
    assert (await call(url, "echo", text, screen=True)).out == "[red]é\\x1b]0;title\\x07\nnext\n"
    large = "é" * 200_000
    assert (await call(url, "echo", "-", typed=large)).out == large


async def test_text_finds_its_parameter(url, call):
    assert (await call(url, "search", "tea", "-a", '{"limit": 3}')).out == "tea/3, after 0"
    booked = await call(url, "book", "Oslo", typed="many\n2\n")
    assert booked.out == "2 in Oslo"
    assert "How many nights?" in booked.err


async def test_a_mistyped_name_is_never_sent_as_text(shop, call):
    assert (await call(f"{shop.url}/a2a/search", "green tea")).code == 0
    for path, words, reason in [
        ("/a2a/search", ["serach"], "Did you mean search? To send it as text, put search before it."),
        ("/a2a/search", ["green", "tea"], "one pair of quotes"),
        ("/a2a", ["green tea"], "There are: echo, order"),
        ("/mcp", ["Search", "tea"], "Did you mean search?"),
        ("/mcp", ["order", "3"], "order has no parameter for text"),
        ("/a2a", ["order"], "order needs count"),
        ("/mcp", ["search", "--conversation", "c"], "MCP cannot carry --conversation"),
    ]:
        done = await call(shop.url + path, *words)
        assert (done.code, done.out) == (2, "")
        assert reason in done.err
    assert shop.runs == ["green tea"]


async def test_large_integers_stay_exact_and_files_are_never_overwritten(url, call, tmp_path):
    (tmp_path / "receipt.bin").write_text("mine")
    done = (await call(url, "order", "-a", json.dumps({"count": 2**64 + 1}), "--json", "--output", tmp_path)).json
    assert (done["state"], str(done["reply"]["count"])) == ("completed", str(2**64 + 1))
    assert [it["path"] for it in done["files"]] == [str(tmp_path / "receipt-2.bin")]
    assert [(tmp_path / it).read_bytes() for it in ("receipt.bin", "receipt-2.bin")] == [b"mine", b"\xff\x00"]


async def test_a_file_is_sent_and_a_conversation_goes_on(shop, call, tmp_path):
    (tmp_path / "a.csv").write_text("1,2")
    sent = (await call(shop.url, "measure", "--file", tmp_path / "a.csv", "--json")).json
    assert sent["reply"] == ["a.csv", "text/csv", 3]
    assert (await call(shop.url, "search", "--conversation", sent["conversationId"])).out == "/10, after 2"


async def test_questions_are_asked_from_their_schemas(url, call):
    done = await call(url, "pack", typed="tiny\nLarge\n\n\nperhaps\nno\n")
    assert done.json == [{"size": "large", "weight": None, "labels": []}, False]
    assert "size [small | large] >" in done.err
    assert done.err.count("That does not fit") == 2


async def test_only_yes_approves(url, call):
    done = await call(url, "pay", typed="\nyes, but less\nyes\nno, too much\n")
    assert done.json == ["paid 5", "ann: too much"]
    assert done.err.count("Answer yes or no.") == 2


async def test_the_end_of_input_leaves_the_task_to_attach_to(url, call):
    left = await call(url, "pay", typed="no\n")
    assert (left.code, left.out) == (4, "")
    assert f"durabridge call {url} --attach {task_in(left)}\n" in left.err
    assert (await call(url, "--attach", task_in(left), typed="yes\n")).json[1] == "paid 500"
    left = await call(url, "quick", "--json")
    assert (left.json["state"], left.json["questions"][0]["prompt"]) == ("input_required", "A word?")
    assert (await call(url, "--attach", left.json["taskId"], typed="late\n")).out == "late"


async def test_exit_codes_tell_the_endings_apart(url, call):
    failed = await call(url, "fail", "public")
    assert (failed.code, failed.out) == (1, "")
    assert "Out of stock." in failed.err
    assert (await call(url, "--attach", task_in(failed), "--cancel")).code == 1
    assert (await call(url, "--attach", "unknown")).code == 2
    key = task_in(await call(url, "interview"))
    assert (await call(url, "--attach", key, "--cancel")).code == 0
    assert (await call(url, "--attach", key)).code == 3


async def test_credentials(url, call, monkeypatch):
    monkeypatch.delenv("DURABRIDGE_TOKEN")
    refused = await call(url, "echo", "hi")
    assert refused.code == 2
    assert re.search("HTTP 401 .* --token", refused.err)
    assert (await call(url, "echo", "hi", "-H", "Authorization: Bearer bob-token")).out == "hi"


async def test_a_lost_reply_starts_one_task_and_answers_one_question(shop, protocol, stack, call):
    wire = Wire(shop.app.asgi())
    url = f"{await stack.enter_async_context(served(wire, lifespan='off'))}/{protocol}"
    wire.lose = b"oolong"
    done = await call(url, "search", "oolong")
    assert (done.out, shop.runs) == ("oolong/10, after 0", ["oolong"])
    assert "Reconnected." in done.err
    wire.lose = b'"41"'
    assert (await call(url, "interview", typed="41\n30\n")).out == "41 is 30"


async def test_a_key_picks_up_the_work_of_a_call_that_gave_up(shop, protocol, stack, call):
    wire = Wire(shop.app.asgi())
    url = f"{await stack.enter_async_context(served(wire, lifespan='off'))}/{protocol}"
    wire.lose = b"oolong"
    left = await call(url, "search", "oolong", "--patience", 0)
    assert left.code == 4
    assert (await call(url, "search", "oolong", "--key", re.search(r"--key (\S+)", left.err)[1])).code == 0
    assert shop.runs == ["oolong"]


async def test_a_request_over_a_quota_is_said_to_be_refused(make_app, serve, protocol, call):
    app = make_app(max_unfinished_tasks=1)

    @app.task
    async def wait(ctx) -> str:
        return await ctx.ask("word", "A word?")

    words = (f"{(await serve(app)).url}/{protocol}", "wait", "--patience", "0")
    assert "left waiting" in (await call(*words)).err
    done = await call(*words)
    assert done.err.startswith("The server refused the request (")
    assert "may have started" not in done.err
