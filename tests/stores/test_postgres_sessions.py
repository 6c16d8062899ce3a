"""A connection of the PostgreSQL store, when a statement is large, fails or is given up."""

import asyncio
from contextlib import closing

import psycopg
import pytest

from durabridge.stores.postgres.lanes import Lanes
from durabridge.stores.postgres.server import Server
from durabridge.stores.postgres.session import Session
from durabridge.stores.postgres.url import parse


@pytest.fixture
def server(postgres_url):
    return Server(parse(postgres_url), writes=True)


@pytest.fixture
async def session(server):
    with closing(Session(server)) as session:
        await session.connect()
        yield session


async def test_a_value_larger_than_the_sockets_buffers_goes_both_ways(session):
    large = bytes(range(256)) * 50_000
    assert await session.ask("SELECT $1::bytea", large, seconds=60) == [(large,)]


async def test_an_error_has_its_class_and_leaves_the_connection_usable(session):
    with pytest.raises(psycopg.errors.DivisionByZero):
        await session.ask("SELECT 1 / $1", 0)
    assert await session.ask("SELECT 2") == [(2,)]


async def test_a_server_that_ends_the_connection_is_heard_first(session):
    with pytest.raises(psycopg.errors.AdminShutdown):
        await session.ask("SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60)")
    assert not session.is_connected


async def test_the_answer_to_a_statement_that_was_given_up_is_not_the_next_ones(session):
    asking = asyncio.ensure_future(session.ask("SELECT 'first'"))
    await asyncio.sleep(0)
    asking.cancel()
    await asyncio.wait([asking])
    await session.connect()
    assert await session.ask("SELECT 'second'") == [("second",)]


async def test_requests_are_served_after_a_program_has_cancelled_every_task(server):
    async def serve(session, numbers):
        return [await session.ask("SELECT $1", number) for number in numbers]

    others = asyncio.all_tasks()
    lanes = Lanes(server, serve, connections=1, group_size=1)
    assert await lanes.submit(1) == [(1,)]
    for task in asyncio.all_tasks() - others:
        task.cancel()
    assert await lanes.submit(2) == [(2,)]
    await lanes.close()
