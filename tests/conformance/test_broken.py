"""Every check can fail, and fails for the fault that it is meant for."""

import asyncio
import os
import re
from collections import Counter
from dataclasses import replace

import pytest

from durabridge_conformance import runner
from durabridge_conformance.bindings import MAIN, PROTOCOL_OF
from durabridge_conformance.checks import CHECKS
from durabridge_conformance.jobs import ECHO, Job
from tests.conformance import broken_engine  # noqa: F401 (it adds its faults)
from tests.conformance.broken import FAULTS
from tests.conformance.deployment import Deployment
from tests.support import PATIENCE

# A fault that shows as a wait in vain must be waited out.
TIMES_OUT = {
    "another process",
    "completes",
    "canceled",
    "ends or asks",
    "asks",
    "two open",
    "expires",
    "approver's list",
    "ending",
}


@pytest.fixture
def deployment(tmp_path, monkeypatch):
    return Deployment(tmp_path, monkeypatch)


def tried_with(name):
    """A fault's checks on the main bindings, and on one more that differs from fault to fault."""
    checks = FAULTS[name][1]
    others = sorted({it.binding for it in checks} - set(MAIN))
    if others and not os.environ.get("ALL_BINDINGS"):
        others = [others[list(FAULTS).index(name) % len(others)]]
    return {check: words for check, words in checks.items() if check.binding in (*MAIN, *others)}


def test_every_check_has_a_fault_that_it_catches():
    assert {check.id for _, checks in FAULTS.values() for check in checks} == {check.id for check in CHECKS}


def test_every_binding_meets_several_faults():
    met = Counter(binding for name in FAULTS for binding in {it.binding for it in tried_with(name)})
    assert min(met[binding] for binding in PROTOCOL_OF) >= 2, met


@pytest.mark.install
@pytest.mark.parametrize("name", FAULTS)
async def test_a_fault_is_caught(name, deployment, stack):
    checks = tried_with(name)
    deployment.has_grpc = any("grpc" in it.binding for it in checks)
    FAULTS[name][0](deployment)
    is_waited_out = TIMES_OUT & set(checks.values()) or name == "always_blocks"
    timeout = float(os.environ.get("FAULT_SECONDS", 2)) if is_waited_out else PATIENCE
    results = await runner.run(await deployment.start(stack, timeout), list(checks))
    assert len(results) == len(checks)
    missed = [it for it in results if it.outcome != "failed" or not re.search(checks[it.check], it.expected)]
    assert not [f"{it.check.id} {it.outcome} {it.needs}{it.expected}: {it.got}" for it in missed]
    assert all(it.exchanges for it in results)


@pytest.mark.install
@pytest.mark.parametrize(
    ("reply", "binding"),
    [
        (None, "tasks-2025"),
        (b"[]", "rest"),
        (b'{"result":7}', "jsonrpc-03"),
        (b'{"result":{"task":{"id":1}}}', "no-tasks"),
        (b"\xff\x1b[2J", "rest-03"),
    ],
)
async def test_a_server_that_hangs_or_answers_rubbish_fails_checks_and_ends_no_run(
    deployment, stack, monkeypatch, reply, binding
):
    """It is sound until it has been discovered, so that every check meets the rubbish."""
    is_sound, serve = True, deployment.serve

    async def misbehave(replica, scope, receive, send):
        if is_sound:
            return await serve(replica, scope, receive, send)
        while reply is None and (await receive())["type"] != "http.disconnect":
            pass
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"application/json")]})
        return await send({"type": "http.response.body", "body": reply or b""})

    async def discover(found, wanted, original=runner.discover_all):
        nonlocal is_sound
        await original(found, wanted)
        is_sound = False
        found.target = replace(found.target, timeout=0.02)

    monkeypatch.setattr(deployment, "serve", misbehave)
    checks = runner.select(skip=["restart", "webhooks", "expires", "named", "undone"], bindings=[*MAIN, binding])
    monkeypatch.setattr(runner, "discover_all", discover)
    results = await runner.run(await deployment.start(stack, PATIENCE), checks)
    assert [it.check.id for it in results if it.outcome != "failed"] == []
    assert all(text.isprintable() for it in results for text in (it.expected, it.got, *sum(it.exchanges, ())))


async def test_given_a_task_it_starts_no_other_and_leaves_none_unfinished(deployment, stack):
    target = replace(await deployment.start(stack, PATIENCE), job=Job("conformance_ask", {"questions": 2}))
    results = await runner.run(target, runner.select(skip=["restart"], bindings=MAIN))
    assert not [(it.check.id, it.expected, it.got, it.left) for it in results if it.outcome == "failed" or it.left]
    jobs = deployment.openers[0].jobs
    await asyncio.gather(*jobs.running.values(), return_exceptions=True)
    assert jobs.db.execute("SELECT DISTINCT task ->> '$.manifest.name', state FROM jobs").fetchall() == [
        ("conformance_ask", "canceled")
    ]
    assert sum(it.outcome == "passed" for it in results) > 60
    assert all(it.needs for it in results if it.outcome == "skipped")


async def test_a_restart_that_restarts_nothing_is_no_pass(deployment, stack):
    target = replace(await deployment.start(stack, PATIENCE), restart=lambda: asyncio.sleep(0), restart_timeout=0.5)
    [result] = await runner.run(target, runner.select(["a2a.restart.running"], bindings=MAIN))
    assert "must restart the workers too" in result.expected


async def test_a_token_that_a_server_echoes_is_not_shown(deployment, stack):
    deployment.rewrite("(?s).+", r'{"error":"ann-token, bob\\u002dtoken and ann%2Dtoken"}')
    target = replace(await deployment.start(stack, PATIENCE), job=Job(ECHO))
    *_, result = await runner.run(target, runner.select(["discovery"], bindings=MAIN))
    assert result.exchanges[-1][1] == '200 {"error":"<token>, <token> and <token>"}'
