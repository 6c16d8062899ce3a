"""The store contract, on each of our stores."""

import uuid
from functools import partial

import pytest

from durabridge import stores
from durabridge.stores.encryption import keys_from, new_key_text
from durabridge_conformance.contracts import StoreContract
from tests.redises import Redises


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Redises(tmp_path_factory.mktemp("cluster")) as redises:
        yield redises.cluster()


@pytest.fixture
def cluster_url(cluster):
    return f"redis+cluster://{cluster[0].address}?prefix={uuid.uuid4().hex}"


@pytest.fixture(params=["sqlite", "redis", "cluster", "postgres", pytest.param("pgbouncer", marks=pytest.mark.slow)])
def store_url(request):
    return request.getfixturevalue(f"{request.param}_url")


class TestStore(StoreContract):
    @pytest.fixture
    def open_store(self, store_url):
        return partial(stores.open_store, store_url)

    @pytest.fixture
    def disconnect(self, store_url, request):
        async def disconnect():
            if store_url.startswith("redis"):
                is_cluster = "+cluster" in store_url
                servers = request.getfixturevalue("cluster" if is_cluster else "shared_redis")
                for server in servers if is_cluster else [servers]:
                    for kind in ("normal", "pubsub"):
                        server.client.client_kill_filter(_type=kind)
            elif store_url.startswith("postgres"):  # a pooler then closes the clients that it was serving
                request.getfixturevalue("shared_postgres").disconnect()

        return disconnect


class TestEncryptedStore(TestStore):
    @pytest.fixture
    def store_url(self, sqlite_url):
        return sqlite_url

    @pytest.fixture
    def open_store(self, store_url):
        return partial(stores.open_store, store_url, keys=keys_from(new_key_text()))
