"""Faults that users of similar systems have reported. Those that are not here are tested with their own parts."""

import asyncio
import gc
from collections import Counter

import pytest
from a2a import types as a2a

from durabridge import Host, Identity, State, StaticTokens, Unavailable
from durabridge.contract import Event
from durabridge.engine.task.following import EVENT_BATCH
from durabridge.engine.task.header import read_header
from durabridge.stores import open_store
from durabridge.stores.redis import hints
from tests.clients import a2a_client, assemble, reply_of, request, send
from tests.shop import add_tasks
from tests.support import ANN, TOKENS, Gate, Outage, all_keys, eventually


@pytest.fixture
async def replica(make_app, serve, gate):
    """Another server beside `site`."""
    return await serve(add_tasks(make_app(auth=StaticTokens(TOKENS)), gate))


async def crash(caller):
    """Stop with nothing handed back."""
    Outage(caller.store)
    await caller.stop()


def race(operation, *stores):
    """Each store's first such write waits for the others', so that all have decided before any writes."""
    barrier = asyncio.Barrier(len(stores))

    def hold(store, write):
        async def held(*arguments):
            setattr(store, operation, write)
            await barrier.wait()
            return await write(*arguments)

        setattr(store, operation, held)

    for store in stores:
        hold(store, getattr(store, operation))


class TestWithAServerOfItsOwn:
    """These kill or reconfigure the server."""

    @pytest.fixture
    def server(self, redises):
        return redises.server()

    @pytest.fixture
    def redis_url(self, server):
        return server.url

    @pytest.fixture
    def postgres(self, postgreses):
        return postgreses.server()

    @pytest.fixture
    def postgres_url(self, postgres):
        return postgres.url

    async def test_the_store_restarts_while_250_tasks_are_being_recovered(
        self, request, store_url, make_app, launch, clock, caplog
    ):
        prepared, working = Counter(), Counter()

        async def prepare(key):
            prepared[key] += 1

        def deploy(gate, **settings):
            app = make_app(lease_seconds=0.5, **settings)

            async def work(key):
                working[gate] += 1
                await gate()

            @app.task
            async def job(ctx):
                await ctx.step("prepare", prepare, ctx.key)
                await ctx.step("work", work, ctx.key)
                return ctx.key

            return launch(app)

        before, after = Gate(), Gate()
        caller = await deploy(before)
        keys = await asyncio.gather(*(caller.start() for _ in range(250)))
        await eventually(lambda: working[before] == 250)
        await crash(caller)
        caplog.clear()
        clock.advance(1)
        caller = await deploy(after, concurrency=100)
        await after.reached.wait()  # some are running, some are being claimed, and the rest wait their turn
        if not store_url.startswith("sqlite"):
            server = request.getfixturevalue("server" if store_url.startswith("redis") else "postgres")
            server.kill()
            restart = server.start
        else:  # SQLite has no server, so the nearest thing is a file that can be neither read nor written
            restart = Outage(caller.store, ("commit", "renew", "get", "records", "events", "queues", "due")).end
        after.open()
        await eventually(lambda: "The store is failing" in caplog.text)
        await asyncio.to_thread(restart)
        await eventually(lambda: working[after] >= 250)  # sooner, a read could still meet the dead connection
        assert [await caller.result(key) for key in keys] == keys
        assert (prepared, working[after]) == (dict.fromkeys(keys, 1), 250)

    @pytest.mark.parametrize("store_url", ["redis"], indirect=True)
    async def test_redis_refuses_writes_for_longer_than_a_lease(self, server, make_app, launch, gate, clock, caplog):
        app, ran = make_app(), []

        @app.task
        async def job(ctx):
            ran.append(ctx.key)
            await ctx.step("hold", gate)
            return "done"

        caller = await launch(app, worker=False)
        running, queued = await caller.start(), await caller.start()
        run = asyncio.create_task(caller.supervisor.run(running))
        await gate.reached.wait()
        server.client.config_set("min-replicas-to-write", 1)
        with pytest.raises(Unavailable):
            await caller.start()
        gate.open()
        other = make_app()
        other.task(job)
        await launch(other)
        await eventually(lambda: caplog.text.count("The store is failing") == 2)  # once by each
        assert "NOREPLICAS" in caplog.text
        clock.advance(30)
        server.client.config_set("min-replicas-to-write", 0)
        assert [await caller.result(running), await caller.result(queued), await caller.run()] == ["done"] * 3
        assert await run
        assert len(ran) == len(set(ran)) == 3


async def test_two_workers_recover_the_same_task(make_app, launch, gate, clock):
    runs = []

    async def job(ctx):
        runs.append(ctx.key)
        await ctx.step("hold", gate)

    apps = [make_app() for _ in range(3)]
    for app in apps:
        app.task(job)
    first = await launch(apps[0])
    key = await first.start()
    await gate.reached.wait()
    await crash(first)
    clock.advance(11)
    gate.open()
    rivals = [await launch(app, worker=False) for app in apps[1:]]
    race("commit", *(it.store for it in rivals))
    assert sorted(await asyncio.gather(*(it.supervisor.run(key) for it in rivals))) == [False, True]
    header = await read_header(rivals[0].store, key)
    assert (header.task.status.state, header.fence, len(runs)) == (State.COMPLETED, 2, 2)


async def test_one_message_id_goes_to_two_replicas_and_another_tenant_uses_it_too(site, replica):
    race("create", site.store, replica.store)
    async with (
        a2a_client(site.url) as one,
        a2a_client(replica.url) as two,
        a2a_client(replica.url, "other-ann-token") as stranger,
    ):
        first, second = await asyncio.gather(*(send(it, "mine", messageId="once") for it in (one, two)))
        theirs = await send(stranger, "theirs", messageId="once")
    assert (first, reply_of(first), reply_of(theirs)) == (second, "mine", "theirs")
    assert sorted(await all_keys(site.store)) == sorted([first.id, theirs.id])


async def test_the_client_resubscribes_on_another_replica(site, replica, gate):
    async with a2a_client(site.url, streaming=True) as one, a2a_client(replica.url, streaming=True) as two:
        stream, seen = one.send_message(request("go", skill="slow")), []
        while assemble(seen) != "Hello, ":
            seen.append(await anext(stream))
        await stream.aclose()
        resumed = []
        async for response in two.subscribe(a2a.SubscribeToTaskRequest(id=seen[0].task.id)):
            resumed.append(response)
            gate.open()
    assert assemble(resumed) == assemble(seen + resumed) == "Hello, world"


async def test_one_reader_stalls_through_5000_events(app, launch, gate):
    def events_in_memory():
        gc.collect()
        return sum(type(it) is Event for it in gc.get_objects())

    async def count(stream):
        return len([event.id async for event in stream])

    @app.task
    async def job(ctx):
        async def attach(batch):
            for i in range(batch, batch + 100):
                await ctx.attach(f"a{i}", i)

        await ctx.step("hold", gate)
        await ctx.map("attach", attach, range(0, 5000, 100))

    caller, before = await launch(app), events_in_memory()
    key = await caller.start()
    stalled, *others = (caller.gateway.follow(ANN, key, 0) for _ in range(3))
    await anext(stalled)
    gate.open()
    assert await asyncio.gather(*map(count, others)) == [5003, 5003]
    assert events_in_memory() - before <= EVENT_BATCH
    assert [event.id async for event in stalled] == list(range(2, 5004))


async def test_the_user_reconnects_after_a_restart_and_the_task_runs_as_it_was_admitted(make_app, serve, launch):
    def deployment(release):
        class Policy(Host):
            async def admit(self, identity, request):
                return await self.supervisor.create(identity, request, grants=[release])

        app = make_app(host=Policy, auth=StaticTokens({release: Identity("acme", "ann", scopes=[release])}))

        @app.task
        async def job(ctx):
            await ctx.ask("q", "Go on?")
            return [ctx.identity.tenant_id, ctx.identity.actor_id, *ctx.identity.scopes, *ctx.grants]

        return app

    old = await launch(deployment("old"))
    old.identity = Identity("acme", "ann", scopes=["old"])
    key = await old.start()
    await old.asked(key, "q")
    await crash(old)
    server = await serve(deployment("new"), worker=False)
    await launch(deployment("new"))
    async with a2a_client(server.url, "new") as again:
        assert [task.id for task in (await again.list_tasks(a2a.ListTasksRequest())).tasks] == [key]
        assert reply_of(await send(again, "yes", taskId=key)) == ["acme", "ann", "old", "old"]


async def test_other_processes_are_counted_however_late_our_own_subscription_is(redis_url, monkeypatch, gate):
    async def subscribe_late(connection, *command, ask=hints.ask):
        await gate()
        return await ask(connection, *command)

    async with open_store(redis_url) as first:
        assert await first.admin.other_processes() == 0
        monkeypatch.setattr(hints, "ask", subscribe_late)
        async with open_store(redis_url) as second:
            await gate.reached.wait()
            with monkeypatch.context() as patch:
                patch.setattr(hints, "TIMEOUT_SECONDS", 0)
                with pytest.raises(Unavailable):  # and not "none", which would let a migration start
                    await second.admin.other_processes()
            gate.open()
            assert await second.admin.other_processes() == 1
