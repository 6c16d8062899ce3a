"""Each example's workflow runs in a process of its own, and is served by `durabridge serve`."""

import pytest
from a2a import types as a2a

from tests.clients import a2a_client, reply_of, send
from tests.processes import ROOT

pytestmark = pytest.mark.install


async def refunds(folder, processes, programs, **env):
    assert "durabridge" not in (folder / "refunds.py").read_text().partition("\n")[2]
    await programs.spawn(folder / "refunds.py", **env)
    server = await processes.serve(folder / "serve.py", **env)
    async with a2a_client(server.url) as client:
        task = await send(client, {"order": "A-1", "cents": 40})
        assert task.status.message.parts[0].text.startswith("Refund 40 cents for A-1?")
        assert reply_of(await send(client, {"approved": True}, task_id=task.id)) == "Refunded 40 cents for A-1."

        task = await send(client, {"order": "A-2", "cents": 0})
        assert task.status.state == a2a.TaskState.TASK_STATE_FAILED
        assert task.status.message.parts[0].text == "There is nothing to refund."


async def test_temporal(processes, programs, temporal_address):
    await refunds(ROOT / "examples" / "temporal_refunds", processes, programs, TEMPORAL_ADDRESS=temporal_address)


async def test_dbos_on_sqlite(processes, programs, tmp_path):
    url = f"sqlite:///{tmp_path / 'shop.sqlite'}"
    await refunds(ROOT / "examples" / "dbos_refunds", processes, programs, DBOS_SYSTEM_DATABASE_URL=url)
