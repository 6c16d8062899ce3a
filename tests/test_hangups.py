"""What is logged of an admission that fails after its client has gone."""

import asyncio
import gc

import pytest

from durabridge import Host, Unavailable


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(("error", "logged"), [(Unavailable, []), (KeyError, ["durabridge"])])
async def test_only_a_fault_is_logged(make_app, launch, gate, caplog, error, logged):
    admitting = []

    class Failing(Host):
        async def admit(self, identity, request):
            admitting.append(asyncio.current_task())
            await gate()
            raise error

    app = make_app(host=Failing)

    @app.task
    async def job():
        pass

    client = asyncio.create_task((await launch(app)).start())
    await gate.reached.wait()
    client.cancel()
    await asyncio.wait([client])
    gate.open()
    await asyncio.wait([admitting.pop()])
    del client
    gc.collect()
    assert [it.name for it in caplog.records if it.exc_info] == logged
