"""Real Redis servers, on free loopback ports."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from functools import cache, partial

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests import tools
from tests.support import PATIENCE

DURABLE = ("--appendonly", "yes", "--appendfsync", "always", "--save", "")


@cache
def program():
    """`REDIS_SERVER` names another build, such as Valkey's."""
    if found := os.environ.get("REDIS_SERVER"):
        return found
    found = tools.from_debian("redis-server", lambda: shutil.which("redis-server"))
    return found or tools.from_conda_forge("redis", "redis-server") / "redis-server"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def until(check):
    deadline = time.monotonic() + PATIENCE
    while True:
        with suppress(redis.RedisError):
            if value := check():
                return value
        assert time.monotonic() < deadline
        time.sleep(0.02)


def _id_of(node):
    return node.client.execute_command("CLUSTER", "MYID")


class Redis:
    def __init__(self, folder, command, port, **client):
        self.folder, self.command, self.port = folder, command, port
        self.address = f"127.0.0.1:{port}"
        self.url = f"redis://{self.address}"
        options = {"retry": Retry(NoBackoff(), 0), "decode_responses": True, "protocol": 2, **client}
        self.client = redis.Redis("127.0.0.1", port, **options)
        self.start()

    def start(self):
        """Redis exits once after it has cut a torn write off an older log. A service manager would start it again."""
        for _ in range(2):
            with (self.folder / "log").open("a") as log:
                self.process = subprocess.Popen(self.command, cwd=self.folder, stdout=log, stderr=log)
            until(lambda: self.process.poll() is not None or self.client.ping())
            if self.process.returncode is None:
                return
            if "the truncated file is not the last file" not in (self.folder / "log").read_text().splitlines()[-1]:
                break
        raise AssertionError((self.folder / "log").read_text())

    def kill(self):
        """As when its machine stops, a child that is saving its data ends too."""
        if self.process.poll() is None:
            subprocess.run(["pkill", "-KILL", "-P", str(self.process.pid)])
        self.process.kill()
        self.process.wait()
        self.client.close()


class Redises:
    def __init__(self, folder):
        self._folder, self._started = folder, []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for it in self._started:
            it.kill()

    def server(self, *options, durable=True, executable=None, **client):
        port, bus = free_ports(2)
        listen = ("--port", 0, "--tls-port", port) if client.get("ssl") else ("--port", port)
        common = (
            "--bind",
            "127.0.0.1",
            "--cluster-port",
            bus,
            "--repl-diskless-sync-delay",
            0,
            *(DURABLE if durable else ()),
        )
        server = self._start(port, [executable or program(), *listen, *common, *options], **client)
        server.bus = bus
        return server

    def replica(self, primary, *options):
        replica = self.server("--replicaof", "127.0.0.1", primary.port, *options)
        until(lambda: f"'port': {replica.port}, 'state': 'online'" in str(primary.client.info("replication")))
        # A replica is listed as online up to a second before it is sent any write.
        replicas = primary.client.info("replication")["connected_slaves"]
        until(lambda: primary.client.pipeline(False).publish("probe", "").wait(replicas, 100).execute()[1] == replicas)
        return replica

    def sentinel(self, primary, replicas, syncing=0):
        [port] = free_ports(1)
        config = self._folder / f"sentinel-{port}.conf"
        config.write_text(
            f"bind 127.0.0.1\nport {port}\nsentinel monitor main 127.0.0.1 {primary.port} 1\n"
            "sentinel down-after-milliseconds main 1500\nsentinel failover-timeout main 4000\n"
        )
        sentinel = self._start(port, [program(), config, "--sentinel"])

        def links():
            return sorted(it.get("master-link-status", "") for it in sentinel.client.sentinel_slaves("main"))

        until(lambda: links() == ["err"] * syncing + ["ok"] * replicas)
        sentinel.url = f"redis+sentinel://{sentinel.address}/main"
        return sentinel

    def cluster(self, size=3, replicas=False, timeout_ms=5000):
        """Returns the primaries. With `replicas`, each has one."""
        options = ("--cluster-enabled", "yes", "--cluster-node-timeout", timeout_ms)
        nodes = [self.server(*options) for _ in range(size)]
        followers = [self.server(*options) for _ in range(size * replicas)]
        for index, node in enumerate(nodes):
            node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            slots = index * 2**14 // size, (index + 1) * 2**14 // size - 1
            node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
        for node in nodes[1:] + followers:
            nodes[0].client.execute_command("CLUSTER", "MEET", "127.0.0.1", node.port, node.bus)
        until(lambda: all("cluster_state:ok" in it.client.execute_command("CLUSTER", "INFO") for it in nodes))
        for primary, follower in zip(nodes, followers, strict=False):
            until(partial(follower.client.execute_command, "CLUSTER", "REPLICATE", _id_of(primary)))
            primary.client.config_set("repl-ping-replica-period", 1)  # a replica is listed once it has an offset
        listed = [2 + 1 + replicas] * size  # two slots, the primary and its replica
        until(lambda: all(list(map(len, it.client.execute_command("CLUSTER", "SLOTS"))) == listed for it in nodes))
        return nodes

    def _start(self, port, command, **client):
        (folder := self._folder / f"redis-{port}").mkdir()
        self._started.append(Redis(folder, [str(word) for word in command], port, **client))
        return self._started[-1]
