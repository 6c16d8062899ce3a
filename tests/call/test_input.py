"""What is typed: on the command line, and at a prompt."""

import asyncio
import socket
from importlib import metadata

import pytest

from durabridge.cli.call.inputs import read_arguments
from durabridge.cli.call.prompts import Prompter
from durabridge.contract import Question
from tests.call.peers import stock_agent


@pytest.fixture
def closed_url():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unheard.getsockname()[1]}"


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ([], "Cannot reach the server"),
        (["--protocol", "mcp"], "Cannot reach the server"),
        (["--protocol", "grpc"], "There are: a2a, mcp"),
        (["t", "-a", "{count: 1}"], "line 1 column 2"),
        (["t", "-a", "args.json"], "write @args.json"),
        (["t", "-a", "@/no/such.json"], "Cannot read /no/such.json"),
        (["t", "-a", "[1]"], "must be a JSON object"),
        (["t", "-a", '{"a": 1, "a": 2}'], "'a' is given twice"),
        (["t", "-a", '{"a": 1e999}'], "1e999 is not a finite number"),
        (["t", "-a", '{"a": "\\ud800"}'], "not valid Unicode"),
        (["t", "-", "-a", "-"], "not both"),
        (["-H", "SECRET"], "must look like 'Name: value'"),
        (["--token", "Bearer SECRET"], "Leave out the word Bearer"),
        (["--cancel"], "--attach ID --cancel"),
        (["t", "--attach", "id"], "nothing to send"),
    ],
)
async def test_a_mistake_is_named(call, closed_url, words, reason):
    done = await call(closed_url, *words)
    assert (done.code, done.out) == (2, "")
    assert reason in done.err
    assert "SECRET" not in done.err


async def test_a_wrong_url_is_named(call, closed_url):
    for url in (closed_url.removeprefix("http://"), f"{closed_url}x", closed_url.replace("//", "//ann:SECRET@")):
        assert (await call(url, "--json")).json["error"].startswith("The URL")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_arguments_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "a.json").write_bytes('{"city":\r\n "Tromsø"}\r\n'.encode(encoding))
    assert read_arguments(f"@{tmp_path / 'a.json'}") == {"city": "Tromsø"}


def test_a_large_integer_with_a_point_is_not_rounded():
    assert read_arguments(f'{{"id": {2**64 + 1}.0}}') == {"id": 2**64 + 1}


async def test_one_extra_is_enough_and_a_missing_one_is_named(stack, call, monkeypatch):
    stock, version = await stock_agent(stack), metadata.version

    def without(package):
        monkeypatch.setattr(metadata, "version", lambda name: version("absent" if name == package else name))

    without("mcp")
    assert (await call(stock.url, "hi")).out == "You said hi"
    without("a2a-sdk")
    assert "needs the extra [a2a]" in (await call(stock.url, "hi")).err


class Typist:
    def __init__(self, lines):
        self.lines = lines

    def say(self, text):
        pass

    async def ask(self, prompt):
        return self.lines.pop(0)


INTEGER = {"type": "integer"}
NODE = {
    "properties": {"n": INTEGER, "next": {"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}]}},
    "required": ["n"],
}


@pytest.mark.parametrize(
    ("schema", "lines", "value"),
    [
        ({"type": "string"}, ["", "42"], "42"),
        ({"type": "string"}, ['""'], ""),
        ({"type": "boolean"}, ["", "1", " Y "], True),
        (INTEGER | {"minimum": 2}, ["1", "2.5", "1,000", str(2**70)], 2**70),
        ({"type": "number"}, ["NaN", "1,5", "1.5"], 1.5),
        ({"type": ["integer", "null"]}, [""], None),
        (INTEGER | {"default": 7}, [""], 7),
        ({"enum": [1, 2]}, ["3", "2"], 2),
        ({"type": "string", "oneOf": [{"const": "s", "title": "Small"}, {"const": "l"}]}, ["small"], "s"),
        ({"type": "array", "items": INTEGER}, ["1, x", "1, 2"], [1, 2]),
        ({"type": "array", "items": {"type": "string"}}, ['["a, b"]'], ["a, b"]),
        ({"$ref": "#/$defs/Node", "$defs": {"Node": NODE}}, ["1", "y", "2", "n"], {"n": 1, "next": {"n": 2}}),
        ({"$ref": "#/$defs/Loop", "$defs": {"Loop": {"$ref": "#/$defs/Loop"}}}, ["1"], 1),
    ],
)
async def test_a_line_is_read_by_its_schema(schema, lines, value):
    assert (await Prompter(typist := Typist(list(lines))).ask(Question("q", "?", schema))).value == value
    assert not typist.lines


async def test_a_schema_cannot_have_a_url_fetched(stack):
    stock = await stock_agent(stack)
    asking = Prompter(Typist(["1"])).ask(Question("q", "?", {"$ref": f"{stock.url}/far.txt"}))
    assert (await asyncio.to_thread(asyncio.run, asking)).value == 1
    assert not stock.tokens
