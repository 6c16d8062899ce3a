import asyncio
import codecs
import csv
import io
import json
import sys
from subprocess import PIPE

import pytest

from durabridge import Settings, StaticTokens
from durabridge.testing import Harness
from durabridge_mcp import MCPBridge
from examples import batch, batch_client
from tests.support import TOKENS, served


def lines(*documents):
    return "".join(json.dumps({"id": id, "text": text}, ensure_ascii=False) + "\n" for id, text in documents).encode()


def rows_of(report):
    assert report.startswith(codecs.BOM_UTF8)
    return list(csv.DictReader(io.StringIO(report.decode("utf-8-sig"), newline="")))


@pytest.fixture
def run(tmp_path):
    async def run(data, **stubs):
        (file := tmp_path / "documents.jsonl").write_bytes(data)
        async with Harness(batch.app, stubs=stubs) as harness:
            return await harness.start(batch.analyse_all, documents=file)

    return run


@pytest.mark.slow
@pytest.mark.timeout(400)
async def test_5000_documents_from_a_client_without_tasks_that_is_killed_and_run_again(
    tmp_path, sqlite_url, monkeypatch, gate, capsys
):
    seen, analyse = [], batch.analyse

    async def watched(text) -> batch.Analysis:
        seen.append(text)
        if text.endswith(" 2500"):
            await gate()
        if text.endswith(" 4000"):
            raise KeyError("a private matter")
        return await analyse(text)

    async def show(progress, total, message):
        calls.append(progress)
        if calls.count(1) == 3:  # each call counts from 1, so the client has asked again twice
            gate.open()

    calls, bridges = [], [MCPBridge(inline_seconds=0.2), "control"]
    monkeypatch.setattr(batch, "analyse", watched)
    monkeypatch.setattr(batch_client, "show", show)
    monkeypatch.setenv("TOKEN", "ann-token")
    for name, value in {"store": sqlite_url, "auth": StaticTokens(TOKENS), "bridges": bridges}.items():
        monkeypatch.setattr(batch.app, name, value)
    documents, report = tmp_path / "documents.jsonl", tmp_path / "report.csv"
    documents.write_bytes(lines(*((f"{n:05}", f"Crème brûlée 東京\nnumber {n}") for n in range(5000))))

    async with served(batch.app.asgi()) as url:
        first = await asyncio.create_subprocess_exec(
            sys.executable, batch_client.__file__, documents, report, url, stderr=PIPE
        )
        try:
            await first.stderr.readuntil(b"4,999 of 5,000 documents")  # any other count may be skipped
        finally:
            first.kill()
            await first.communicate()
        assert await batch_client.main(documents, report, url) is None
        documents.write_bytes(b"\n")
        assert await batch_client.main(documents, report, url) == "The file has no documents."
        monkeypatch.setenv("TOKEN", "wrong")
        assert "refused with 401" in await batch_client.main(documents, report, url)

    assert len(seen) == len(set(seen)) == 5000
    assert "4,999 analysed, 1 failed." in capsys.readouterr().out
    expected = [[str(n + 1), f"'{n:05}", "Crème brûlée 東京", "5", ""] for n in range(5000)]
    expected[4000][2:] = "", "", "The analysis failed."
    assert [list(row.values()) for row in rows_of(report.read_bytes())] == expected


async def test_each_bad_document_gets_a_row_that_says_why(run):
    bad = [b'{"id": "cut', b'{"id": "caf\xe9", "text": "x"}', b'{"id": "a"}', b'{"id": 1.10, "text": "x"}', b"[]", b""]
    task = await run(b"\n".join(bad) + lines(("empty", " "), ("good", "Two words")))
    assert task.result == batch.Totals(analysed=1, failed=6)
    *failed, good = rows_of(task.artifacts["report.csv"])
    reasons = ["Invalid JSON", "not UTF-8", "no text", "id: Input should be", "an object", "no text"]
    assert all(reason in row["error"] for reason, row in zip(reasons, failed, strict=True))
    assert [row["id"] for row in failed if row["id"]] == ["a", "empty"]
    assert good == {"line": "7", "id": "good", "title": "Two words", "words": "2", "error": ""}


async def test_a_file_saved_on_windows_reads_the_same(run):
    data = b"\n" + lines((12345678901234567890123, "One\u2028two"), ("b", "Three"))
    task = await run(codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"))
    assert [list(row.values()) for row in rows_of(task.artifacts["report.csv"])] == [
        ["2", "'12345678901234567890123", "One", "2", ""],
        ["3", "b", "Three", "1", ""],
    ]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (lines(("a", "b")).decode().encode("utf-16"), "Line 1: It is not UTF-8."),
        (b"id,text\na,b\n", "Line 1: It is not a JSON object"),
        (lines(("a", "b")) * 10, "Send fewer than 10"),
    ],
    ids=["UTF-16", "CSV", "too long"],
)
async def test_a_file_that_is_wrong_as_a_whole_fails_before_any_work(run, monkeypatch, data, reason):
    monkeypatch.setattr(batch.app, "settings", Settings(max_steps=10))
    task = await run(data)
    assert (task.state, task.steps) == ("failed", {})
    assert reason in task.status


def test_cells_stay_text():
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\uff1d1"]
    values = [
        "007",
        "4111111111111111",
        "1E5",
        "1/2",
        "2026-01-02",
        "12:30",
        "MAR1",
        "Jan 5",
        "True",
        "#N/A",
        "'quoted",
    ]
    prose = ["Zoë", "東京", 'Say "hi", then go', "True story", "The order of 5 May"]
    rows = rows_of(batch.as_csv([batch.Row(1, cell, cell) for cell in formulas + values + prose]))
    expected = [f"'{cell}" for cell in formulas + values] + prose
    assert [row["id"] for row in rows] == [row["title"] for row in rows] == expected


@pytest.mark.parametrize("delimiter", ",;\t")
def test_no_formula_appears_however_the_spreadsheet_splits_the_lines(delimiter):
    report = batch.as_csv([batch.Row(1, f"a{gap}=A1{gap}") for gap in (";", "; ", ';"', "\t", "\n", "\r", ",")])
    cells = [cell for row in csv.reader(io.StringIO(report.decode(), newline=""), delimiter=delimiter) for cell in row]
    assert not [cell for cell in cells if cell.lstrip(' "').startswith("=")]
