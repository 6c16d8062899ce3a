"""Real PostgreSQL servers and poolers, on free loopback ports.

Every server has the database `app`, which belongs to the plain role `app`, and the superuser `admin`.
"""

import atexit
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

import psycopg

from tests import tools
from tests.redises import free_ports
from tests.support import PATIENCE

SMALL = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "shared_buffers": "32MB",
    "max_connections": 200,
    "min_wal_size": "16MB",
    "max_wal_size": "256MB",
    "dynamic_shared_memory_type": "mmap",  # so that a killed server leaves nothing in /dev/shm
}


@cache
def programs():
    """The folder of `postgres` and `initdb`. `POSTGRES_BIN` names another build."""
    if named := os.environ.get("POSTGRES_BIN"):
        return Path(named)
    found = tools.from_debian("postgresql", _newest_installed)
    return found or tools.from_conda_forge("postgresql", "postgresql")


def _newest_installed():
    servers = Path("/usr/lib/postgresql").glob("*/bin/postgres")
    return max((it.parent for it in servers), key=lambda folder: float(folder.parent.name), default=None)


@cache
def pgbouncer_program():
    found = tools.from_debian("pgbouncer", lambda: shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer"))
    return found or tools.from_conda_forge("pgbouncer", "pgbouncer") / "pgbouncer"


@cache
def _account():
    """Neither program runs as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _new_folder():
    """Not one of pytest's, nor under root's own TMPDIR, which no other user can reach."""
    folder = Path(tempfile.mkdtemp(prefix="durabridge-postgres-", dir="/tmp" if _account() else None))
    if _account():
        os.chown(folder, _account()["user"], _account()["group"])
    return folder


def _run(*command, stdin=""):
    words = [str(word) for word in command]
    done = subprocess.run(words, input=stdin, capture_output=True, text=True, cwd="/", **_account())
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@cache
def _template():
    """A data folder to copy, which is much quicker than `initdb`."""
    initdb, postgres = programs() / "initdb", programs() / "postgres"
    folder = _new_folder()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    # Most real databases sort text by a language's rules, and not by its bytes.
    english = ("--locale-provider=icu", "--icu-locale=en-US") if "--icu-locale" in _run(initdb, "--help") else ()
    _run(initdb, folder, "-U", "admin", "-A", "trust", "-E", "UTF8", "--locale=C", "--wal-segsize=1", "-N", *english)
    setup = "CREATE ROLE app LOGIN\nALTER DATABASE postgres RENAME TO app\nALTER DATABASE app OWNER TO app\n"
    _run(postgres, "--single", "-F", "-c", "exit_on_error=on", "-D", folder, "template1", stdin=setup)
    return folder


def until(check):
    deadline = time.monotonic() + PATIENCE
    while True:
        with suppress(psycopg.OperationalError):
            if value := check():
                return value
        assert time.monotonic() < deadline
        time.sleep(0.02)


def fresh_schema(url):
    """The URL of a store of its own in that database."""
    return f"{url}?schema=test_{uuid.uuid4().hex}"


def any_of(*servers):
    """A URL with several hosts."""
    return f"postgresql://app@{','.join(it.address for it in servers)}/app"


class Listener:
    """A program that speaks PostgreSQL's protocol. `url` is for the plain role."""

    def __init__(self, folder, command, port):
        self.folder, self.command, self.port = folder, [str(word) for word in command], port
        self.log = folder.with_suffix(".log")
        self.address = f"127.0.0.1:{port}"
        self.url = any_of(self)
        self.process = None

    def start(self):
        self._spawn()
        try:
            until(self._answers)
        except AssertionError:
            raise AssertionError(self.log.read_text()[-2000:]) from None

    def _spawn(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, cwd=self.folder, stdout=log, stderr=log, **_account())

    def _answers(self):
        if self.process.poll() is not None:  # a server gives up while a process of the killed one is still dying
            self._spawn()
        return self.sql("SELECT 1")

    def sql(self, statement, parameters=None, *, user="admin"):
        """Run one statement, by default as the superuser, and return its rows."""
        with psycopg.connect(self.url, user=user, autocommit=True, connect_timeout=10) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else []

    def freeze(self):
        self._signal_all(signal.SIGSTOP)

    def thaw(self):
        self._signal_all(signal.SIGCONT)

    def kill(self):
        """A crash. `start` brings it back."""
        self._signal_all(signal.SIGKILL)
        self.process.wait()

    def stop(self):
        self.kill()

    def children(self):
        listed = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True, text=True).stdout
        return [int(pid) for pid in listed.split()]

    def _signal_all(self, number):
        """Each child of a server leads a process group of its own, so they are signalled one by one."""
        if self.process.poll() is not None:
            return
        self.process.send_signal(signal.SIGSTOP)  # so that it neither starts nor reaps a child meanwhile
        for child in self.children():
            with suppress(ProcessLookupError):
                os.kill(child, number)
        self.process.send_signal(number)


class Postgres(Listener):
    """`folder` is its data folder."""

    def configure(self, **settings):
        """Change settings of the running server. New connections have them when this returns."""
        [(before,)] = self.sql("SELECT pg_conf_load_time()")
        _append_settings(self.folder, settings)
        self.sql("SELECT pg_reload_conf()")
        until(lambda: self.sql("SELECT pg_conf_load_time()") != [(before,)])

    def disconnect(self):
        """End every connection of the plain role."""
        self.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'")

    def limit_files(self, size):
        """Like a full disk: no write beyond that offset of any file succeeds, until the server is started again."""
        for pid in (self.process.pid, *self.children()):
            # As the server's own user, since root may lack the capability for another's processes.
            subprocess.run(["prlimit", f"--pid={pid}", f"--fsize={size}:"], capture_output=True, **_account())

    def promote(self):
        assert self.sql("SELECT pg_promote()") == [(True,)]

    def stop(self):
        """Unlike a crash, this frees the server's shared memory."""
        self.thaw()
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()


def _append_settings(folder, settings):
    with (folder / "postgresql.conf").open("a") as file:
        file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())


class Postgreses:
    def __enter__(self):
        self._folder, self._started = _new_folder(), []
        return self

    def __exit__(self, *error):
        for it in reversed(self._started):
            it.stop()
        shutil.rmtree(self._folder)

    def server(self, **settings):
        """The settings are those of postgresql.conf, such as `fsync="off"`."""
        [port] = free_ports(1)
        folder = self._folder / f"postgres-{port}"
        _run("cp", "-Rp", _template(), folder)
        return self._start_server(folder, port, SMALL | settings)

    def standby(self, primary, synchronous=True):
        """If it is synchronous, the primary acknowledges no commit that it lacks."""
        [port] = free_ports(1)
        name = f"standby_{port}"
        folder = self._folder / name
        source = f"postgresql://admin@{primary.address}?application_name={name}"
        _run(programs() / "pg_basebackup", "-d", source, "-D", folder, "-R", "--checkpoint=fast", "--no-sync")
        standby = self._start_server(folder, port, {"synchronous_standby_names": ""})
        if synchronous:
            primary.configure(synchronous_standby_names=name)
        states = "SELECT state, sync_state FROM pg_stat_replication WHERE application_name = %s"
        until(lambda: primary.sql(states, [name]) == [("streaming", "sync" if synchronous else "async")])
        return standby

    def pgbouncer(self, server, **settings):
        """In transaction mode. The settings are those of pgbouncer.ini."""
        [port] = free_ports(1)
        folder = self._folder / f"pgbouncer-{port}"
        _run("mkdir", folder)
        usual = {
            "listen_addr": "127.0.0.1",
            "listen_port": port,
            "unix_socket_dir": "",
            "pool_mode": "transaction",
            "server_round_robin": 1,  # so that whatever counts on keeping its server connection fails
            "server_login_retry": 1,
            "max_client_conn": 500,
            "auth_type": "trust",
            "auth_file": "users.txt",
        }
        lines = ["[databases]", f"* = host=127.0.0.1 port={server.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in (usual | settings).items()]
        _run("tee", folder / "pgbouncer.ini", stdin="\n".join(lines) + "\n")
        _run("tee", folder / "users.txt", stdin='"app" ""\n"admin" ""\n')
        return self._start(Listener(folder, [pgbouncer_program(), "pgbouncer.ini"], port))

    def _start_server(self, folder, port, settings):
        _append_settings(folder, settings | {"port": port})
        return self._start(Postgres(folder, [programs() / "postgres", "-D", folder], port))

    def _start(self, listener):
        self._started.append(listener)
        listener.start()
        return listener
