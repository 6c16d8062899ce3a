"""Values that were altered or moved behind the wrapper's back."""

from contextlib import closing

import apsw
import pytest
from cryptography.exceptions import InvalidTag

from durabridge import Admission, State
from durabridge.contract import Query
from durabridge.stores import Damaged
from durabridge.stores.encryption import VARIABLE, new_key_text
from durabridge.stores.encryption.cipher import Cipher
from durabridge.stores.encryption.quarantine import QUARANTINE_SECONDS
from tests.support import ANN, OTHER_ANN

ROW = "(SELECT id FROM rows WHERE key = ?)"
CALLS = f"row_id = {ROW} AND section = 'calls'"


@pytest.fixture
def sql(tmp_path):
    def sql(statement, *parameters):
        with closing(apsw.Connection(str(tmp_path / "tasks.db"))) as db:
            db.set_busy_timeout(10_000)
            return db.execute(statement, parameters).fetchall()

    return sql


@pytest.fixture
async def caller(make_app, launch, monkeypatch):
    """With one slot, so that a damaged task that kept it would stop all others."""
    monkeypatch.setenv(VARIABLE, new_key_text())
    app = make_app(concurrency=1)

    @app.task
    async def add(ctx, seconds: int):
        first, second = await ctx.step("first", lambda: 1), await ctx.step("second", lambda: 20)
        await ctx.sleep("wait", seconds)
        return first + second

    return await launch(app)


async def asleep(caller, seconds):
    key = await caller.start(seconds=seconds)
    await caller.reaches(key, State.SLEEPING)
    await caller.parked(key)
    return key


def test_every_bit_and_the_place_of_a_value_are_checked():
    cipher = Cipher(bytes(32))
    stored = cipher.encrypt(b"value", ("a", "b"))
    assert stored != cipher.encrypt(b"value", ("a", "b"))
    assert cipher.decrypt(stored, ("a", "b")) == b"value"
    flipped = [(int.from_bytes(stored) ^ 1 << bit).to_bytes(len(stored)) for bit in range(8 * len(stored))]
    cut = [stored[:length] for length in range(len(stored))]
    for data, place in [*((it, ("a", "b")) for it in flipped + cut), (stored, ("ab",)), (stored, ("ab", ""))]:
        with pytest.raises(InvalidTag):
            cipher.decrypt(data, place)


@pytest.mark.parametrize(
    "damage",
    [
        f"UPDATE records SET data = (SELECT max(data) FROM records WHERE {CALLS}) WHERE {CALLS}",
        f"UPDATE records SET name = 'x' || name WHERE {CALLS} AND {CALLS}",
        f"UPDATE records SET data = CAST('{{}}' AS BLOB) WHERE {CALLS} AND {CALLS}",
    ],
    ids=["swapped", "renamed", "replaced by plain text"],
)
async def test_a_damaged_record_blocks_its_task_until_it_is_restored(caller, sql, clock, operator, damage):
    damaged, other = await asleep(caller, 10), await asleep(caller, 20)
    saved = sql(f"SELECT name, data, rowid FROM records WHERE {CALLS}", damaged)
    sql(damage, damaged, damaged)
    clock.advance(20)
    assert f"section 'calls' of {damaged} has been altered or damaged" in await caller.problem(damaged)
    assert await caller.result(other) == 21
    assert "altered or damaged" in await operator("tasks", "show", damaged, code=1)
    assert other in await operator("tasks", "list")
    for row in saved:
        sql("UPDATE records SET name = ?, data = ? WHERE rowid = ?", *row)
    await caller.supervisor.resume(damaged)
    clock.advance(QUARANTINE_SECONDS)
    assert await caller.result(damaged) == 21


async def test_another_tasks_header_is_an_error_and_holds_up_nothing(caller, sql, clock, operator, caplog):
    other, damaged = await asleep(caller, 20), await asleep(caller, 10)
    [(saved,)] = sql("SELECT header FROM rows WHERE key = ?", damaged)
    sql("UPDATE rows SET header = (SELECT header FROM rows WHERE key = ?) WHERE key = ?", other, damaged)
    assert [it.key for it in (await caller.gateway.list(ANN, Query(limit=1))).items] == [other]
    clock.advance(QUARANTINE_SECONDS)
    assert await caller.result(other) == 21
    with pytest.raises(Damaged, match=f"header of {damaged}"):
        await caller.get(damaged)
    assert other in await operator("tasks", "list")
    sql("UPDATE rows SET due_at = 0 WHERE key = ?", damaged)  # on the command's own clock too
    assert f"header of {damaged}" in await operator("doctor", code=1)
    assert f"header of {damaged}" in caplog.text
    assert f"header of {damaged}" in await operator("tasks", "approvals", code=1)  # an export leaves nothing out
    assert "The store is failing" not in caplog.text
    sql("UPDATE rows SET header = ? WHERE key = ?", saved, damaged)
    clock.advance(QUARANTINE_SECONDS)
    assert await caller.result(damaged) == 21


@pytest.mark.parametrize("subject", ["task", "tenant"])
async def test_a_damaged_header_can_be_erased_and_the_rest_migrated(caller, sql, operator, tmp_path, subject):
    damaged = await asleep(caller, 10)
    kept = (await caller.gateway.start(OTHER_ANN, Admission("add", {"seconds": 10}))).key
    await caller.stop()
    sql("UPDATE rows SET header = x'00' WHERE key = ?", damaged)
    migrate = ("migrate", operator.url, f"sqlite:///{tmp_path / 'copy.db'}")
    assert f"tasks erase {damaged}" in await operator(*migrate, code=1)
    erase = ("tasks", "erase", *([damaged] if subject == "task" else ["--tenant", "acme"]))
    assert "1 damaged task" in await operator(*erase, "--dry-run")
    assert "1 damaged task" in await operator(*erase, "--yes")
    assert sql("SELECT key FROM rows WHERE kind = 'task'") == [(kept,)]
    assert "now has all the tasks" in await operator(*migrate)


async def test_an_event_cannot_take_the_place_of_another(caller, sql):
    key = await asleep(caller, 10)
    first = f"SELECT data FROM events WHERE row_id = {ROW} AND id = 1"
    sql(f"UPDATE events SET data = ({first}) WHERE row_id = {ROW}", key, key)
    with pytest.raises(Damaged, match="journal"):
        await caller.gateway.events(ANN, key, None)
