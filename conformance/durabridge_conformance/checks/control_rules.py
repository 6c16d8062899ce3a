"""The cursors that only the control bridge has."""

from datetime import datetime

from durabridge_conformance.checks.registry import check, promise
from durabridge_conformance.drivers import Assembly, Control
from durabridge_conformance.jobs import COUNT
from durabridge_conformance.outcomes import expect, expect_equal
from durabridge_conformance.probe import Probe


@check("cursor.resumes", control=promise(10))
async def resumes(p: Probe[Control]) -> None:
    """Event ids have no gaps, and `Last-Event-ID` gives exactly the events after it."""
    whole, rest = Assembly(), Assembly()
    task = await whole.read(p.me.stream(p.any_job(COUNT, to=8, pause=0.2)))
    revision = (await p.me.call("GET", task.id)).result["revision"]
    expect_equal([it.number for it in whole.updates], list(range(1, revision + 1)), "the event ids")
    await rest.read(p.me.follow(task.id, after=revision // 2))
    expect_equal(rest.updates, whole.updates[revision // 2 :], "the events after the cursor")


@check("cursor.invalid", control=promise(10))
async def invalid(p: Probe[Control]) -> None:
    """A malformed cursor gives 400, and one from the future 409."""
    id = await p.start_any()
    for cursor, status in (("abc", 400), ("999999999", 409)):
        expect_equal((await p.me.attempt("stream", id, **{"Last-Event-ID": cursor})).status, status, "the status")
    expect_equal((await p.me.call("GET", params={"cursor": "no such cursor"})).status, 400, "the status")


@check("list.pages", control=promise(8))
async def pages(p: Probe[Control]) -> None:
    """Pages list each task once, newest status first."""
    ids = [(await p.finished_task()).id for _ in range(3)]
    listed: list[str] = []
    query: dict[str, str | int] = {"limit": 2}
    while ids[0] not in listed:
        page = (await p.me.call("GET", params=query)).result
        times = [datetime.fromisoformat(task["updatedAt"]) for task in page["tasks"]]
        expect(times == sorted(times, reverse=True), "the tasks in the order of their newest status")
        listed += [task["taskId"] for task in page["tasks"] if task["taskId"] in ids]
        expect(ids[0] in listed or page["nextCursor"] not in (None, query.get("cursor")), f"a page with {ids[0]}")
        query["cursor"] = page["nextCursor"]
    expect_equal(listed, ids[::-1], "the tasks")
