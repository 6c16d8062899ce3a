"""`durabridge migrate`, there and back."""

import pytest

from durabridge import Admission, App, Approval, File, FilePart, InvalidInput, Settings, State
from durabridge.contract import Answer, Query, Subscription
from tests.support import ANN, BOB, all_keys, said


def build(url, clock, ran):
    app = App("moving", store=url, clock=clock, settings=Settings(poll_seconds=0.01))

    def pay(amount):
        ran.append(amount)

    @app.task
    async def job(ctx, wait: str, file: File | None = None):
        await ctx.action("first", pay, 1)
        await ctx.attach("notes", b"\xff")
        if wait == "question":
            await ctx.ask("q", "?")
        if wait == "timer":
            await ctx.sleep("nap", 3600)
        if wait == "approval":
            await ctx.action("second", pay, 2, approval=Approval("?", approvers=["bob"]))
        return (await file.read()).decode() if file else wait

    return app


async def migrate(processes, source, target):
    process = await processes.spawn("migrate", source, target)
    output = (await process.process.stdout.read()).decode()
    assert await process.exit_code() == 0, process.log.read_text()
    return output


async def test_a_stopped_deployment_moves_whole(processes, launch, clock, sqlite_url, redis_url):
    ran, hook = [], Subscription("hook", "nowhere", "nowhere", {"url": "x"})
    caller = await launch(build(sqlite_url, clock, ran))
    requests = {
        wait: Admission("job", {"wait": wait}, said(wait, wait), "chat", wait, subscriptions=(hook,))
        for wait in ("nothing", "question", "timer", "approval")
    }
    keys = {wait: (await caller.gateway.start(ANN, request)).key for wait, request in requests.items()}
    states = (State.COMPLETED, State.INPUT_REQUIRED, State.SLEEPING, State.SLEEPING)
    views = [await caller.reaches(key, state) for key, state in zip(keys.values(), states, strict=True)]
    upload = await caller.gateway.upload(ANN, FilePart.of("a.txt", "text/plain", b"uploaded"))
    dumps = [await caller.store.admin.dump(key) for key in sorted(await all_keys(caller.store))]
    assert "Stop every server" in await processes.refusal("migrate", sqlite_url, redis_url)
    await caller.stop()

    back = sqlite_url.replace("tasks.db", "back.db")
    for source, target in ((sqlite_url, redis_url), (sqlite_url, redis_url), (redis_url, back)):
        assert "10/10" in await migrate(processes, source, target)
    for url in (redis_url, back):
        clock.time, ran[:] = views[0].created_at + 1, []
        caller = await launch(build(url, clock, ran))
        assert [await caller.store.admin.dump(key) for key in sorted(await all_keys(caller.store))] == dumps
        assert [await caller.get(key) for key in keys.values()] == views
        assert (await caller.gateway.list(ANN, Query(count=True))).total == 4
        assert (await caller.gateway.start(ANN, requests["timer"])).key == keys["timer"]
        with pytest.raises(InvalidInput, match="conversation"):
            await caller.gateway.start(BOB, requests["timer"])
        [waiting] = (await caller.gateway.inbox(BOB, Query())).items
        await caller.gateway.answer(BOB, waiting.key, {"second": Answer({"approved": True})})
        await caller.answer(keys["question"], "q", "")
        clock.advance(3600)
        assert {wait: await caller.result(key) for wait, key in keys.items()} == {wait: wait for wait in keys}
        assert ran == [2]
        assert await caller.download(keys["nothing"], "notes") == b"\xff"
        assert await caller.run(wait="", file=upload) == "uploaded"
        await caller.stop()
    assert "another state" in await processes.refusal("migrate", sqlite_url, redis_url)


async def test_a_source_that_is_mistyped_is_refused(processes, redis_url, sqlite_url, tmp_path):
    assert "There is no store at" in await processes.refusal("migrate", sqlite_url, redis_url)
    assert not list(tmp_path.glob("*.db*"))
    assert "no tasks" in await processes.refusal("migrate", redis_url, sqlite_url)
    assert "same store" in await processes.refusal("migrate", redis_url, redis_url)
