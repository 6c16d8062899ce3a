"""Every check can fail, and fails for the fault that it is meant for."""

import asyncio
from dataclasses import replace

import pytest

from durabridge_conformance import runner
from durabridge_conformance.checks import CHECKS
from durabridge_conformance.jobs import ECHO, Job
from tests.conformance.broken import FAULTS, Deployment
from tests.support import PATIENCE

# A fault that shows as a wait in vain must be waited out.
TIMES_OUT = {"another process", "completes", "canceled", "ends or asks", "asks", "two open"}


@pytest.fixture
def deployment(tmp_path, monkeypatch):
    return Deployment(tmp_path, monkeypatch)


def named(name):
    return [check for check in CHECKS if name in (check.name, check.id)]


def test_every_check_has_a_fault_that_it_catches():
    caught = {check.id for _, checks in FAULTS.values() for name in checks for check in named(name)}
    assert caught == {check.id for check in CHECKS}


@pytest.mark.install
@pytest.mark.parametrize("name", FAULTS)
async def test_a_fault_is_caught(name, deployment, stack):
    fault, wanted = FAULTS[name]
    fault(deployment)
    timeout = 2 if TIMES_OUT & set(wanted.values()) or name == "always_blocks" else PATIENCE
    checks = {check: words for name, words in wanted.items() for check in named(name)}
    for result in await runner.run(await deployment.start(stack, timeout), list(checks)):
        assert result.outcome == "failed", result
        assert checks[result.check] in result.expected, result
        assert result.exchanges


@pytest.mark.install
@pytest.mark.parametrize("reply", [None, b"[]", b'{"result":7}', b'{"result":{"task":{"id":1}}}', b"\xff\x1b[2J"])
async def test_a_server_that_hangs_or_answers_rubbish_fails_checks_and_ends_no_run(
    deployment, stack, monkeypatch, reply
):
    """It is sound until it has been discovered, so that every check meets the rubbish."""
    is_sound, serve = True, deployment._serve

    async def misbehave(replica, scope, receive, send):
        if is_sound:
            return await serve(replica, scope, receive, send)
        while reply is None and (await receive())["type"] != "http.disconnect":
            pass
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"application/json")]})
        return await send({"type": "http.response.body", "body": reply or b""})

    async def discover(found, original=runner.discover_all):
        nonlocal is_sound
        await original(found)
        is_sound = False
        found.target = replace(found.target, timeout=0.02)

    monkeypatch.setattr(deployment, "_serve", misbehave)
    monkeypatch.setattr(runner, "discover_all", discover)
    results = await runner.run(await deployment.start(stack, PATIENCE), runner.select(skip=["restart"]))
    assert [it.check.id for it in results if it.outcome != "failed"] == []
    assert all(text.isprintable() for it in results for text in (it.expected, it.got, *sum(it.exchanges, ())))


async def test_given_a_task_it_starts_no_other_and_leaves_none_unfinished(deployment, stack):
    target = replace(await deployment.start(stack, PATIENCE), job=Job("conformance_ask", {"questions": 2}))
    results = await runner.run(target, runner.select(skip=["restart"]))
    assert not [(it.check.id, it.expected, it.got, it.left) for it in results if it.outcome == "failed" or it.left]
    jobs = deployment.apps[0].site.gateway._supervisor
    await asyncio.gather(*jobs.running.values(), return_exceptions=True)
    assert jobs.db.execute("SELECT DISTINCT task ->> '$.manifest.name', state FROM jobs").fetchall() == [
        ("conformance_ask", "canceled")
    ]
    assert sum(it.outcome == "passed" for it in results) > 60
    assert all(it.needs for it in results if it.outcome == "skipped")


async def test_a_restart_that_restarts_nothing_is_no_pass(deployment, stack):
    target = replace(await deployment.start(stack, PATIENCE), restart=lambda: asyncio.sleep(0), restart_timeout=0.5)
    [result] = await runner.run(target, runner.select(["a2a.restart.running"]))
    assert "must restart the workers too" in result.expected


async def test_a_token_that_a_server_echoes_is_not_shown(deployment, stack):
    deployment.rewrite("(?s).+", r'{"error":"ann-token, bob\\u002dtoken and ann%2Dtoken"}')
    target = replace(await deployment.start(stack, PATIENCE), job=Job(ECHO))
    *_, result = await runner.run(target, runner.select(["discovery"]))
    assert result.exchanges[-1][1] == '200 {"error":"<token>, <token> and <token>"}'
