"""`durabridge serve` and `worker`, as a user meets them."""

import os
import re
import runpy
import socket
import subprocess
import sys

import pytest

from tests.clients import a2a_client, http_client, reply_of, send
from tests.shop import HELLO
from tests.support import PATIENCE, Caller


@pytest.fixture
def processes(processes):
    """Starting is the subject here, so each is a new interpreter."""
    processes.imported = ()
    return processes


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "hello.py").write_text(HELLO)
    (tmp_path / "broken.py").write_text("x = 1\nimport not_installed\n")
    (tmp_path / "typo.py").write_text("def f(:\n")
    (tmp_path / "json.py.d").mkdir()
    (tmp_path / "json.py.d" / "json.py").write_text(HELLO)


async def test_serve_prints_its_urls_and_its_store(processes, tmp_path):
    server = await processes.serve("hello.py:app")
    for expected in ("greet", f"{server.url}/a2a", f"{server.url}/mcp", f"sqlite:///{tmp_path}/durabridge.db"):
        assert expected in server.banner
    async with a2a_client(server.url) as client:
        assert reply_of(await send(client, "Ann")) == "Hello, Ann!"
    async with http_client() as http:
        assert "MCP at /mcp" in (await http.get(server.url)).text


async def test_options_come_from_the_environment_and_flags_win(processes, tmp_path):
    server = await processes.serve(
        DURABRIDGE_APP="hello",
        DURABRIDGE_STORE="sqlite:///my tasks.db",
        DURABRIDGE_WORKER="false",
        DURABRIDGE_BRIDGE="a2a",
        DURABRIDGE_HOST="localhost",
        DURABRIDGE_PORT="1",
    )
    assert f"{tmp_path}/my tasks.db" in server.banner
    assert "durabridge worker" in server.banner
    assert "/mcp" not in server.banner
    assert server.url.startswith("http://localhost:")
    assert not server.url.endswith(":1")


async def test_a_file_in_a_package_may_import_its_neighbours(processes, tmp_path):
    (tmp_path / "shop").mkdir()
    for name, text in {"__init__": "", "tasks": HELLO, "main": "from .tasks import app"}.items():
        (tmp_path / "shop" / f"{name}.py").write_text(text)
    assert "greet" in (await processes.worker("shop/main.py:app")).banner


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("serve missing.py:app", "Cannot import missing.py: there is no such file"),
        ("serve missing:app", "No module named 'missing'"),
        ("serve broken.py:app", "No module named 'not_installed' (broken.py, line 2)"),
        ("worker typo.py", "SyntaxError"),
        ("serve json.py.d/json.py", "already has a module named json"),
        ("serve hello.py:shop", "nothing named 'shop'. Try hello.py:app"),
        ("serve hello.py:greet", "is a function, not a durabridge App"),
        ("serve hello.py --port 0 --store sqlite:///no/where.db", "does not exist"),
        ("worker hello.py --store mysql://db", "no store for mysql://"),
        ("serve hello.py --port 0 --bridge smtp", "no bridge named 'smtp'"),
        ("serve hello.py --host 0.0.0.0", "needs an authenticator"),
    ],
)
async def test_a_bad_start_names_the_cause_and_stores_nothing(processes, tmp_path, arguments, cause):
    assert cause in await processes.refusal(*arguments.split())
    assert not list(tmp_path.glob("*.db*"))


async def test_a_port_in_use(processes, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is already in use" in await processes.refusal("serve", "hello.py", "--port", port)
    assert not list(tmp_path.glob("*.db*"))


async def test_a_bad_setting_is_named(processes):
    assert "DURABRIDGE_CONCURRENCY" in await processes.refusal("worker", "hello.py", DURABRIDGE_CONCURRENCY="lots")


async def test_a_lifespan_that_fails_is_located(processes, tmp_path):
    (tmp_path / "pool.py").write_text("from durabridge import App\napp = App('x', lifespan=lambda: 1 / 0)\n")
    assert "ZeroDivisionError: division by zero (pool.py, line 2)" in await processes.refusal("worker", "pool.py")


TOKEN_FILE = """
[[callers]]
token = "s3cret"
actor = "ann"
"""


async def test_tokens_and_api_keys_need_no_code(processes, tmp_path):
    (tmp_path / "tokens.toml").write_text("\ufeff" + TOKEN_FILE, newline="\r\n")
    options = ("--tokens", "tokens.toml", "--api-key-header", "X-Key", "--bridge", "control")
    server = await processes.serve("hello.py", *options)
    async with http_client(None) as http:
        tries = [{}, {"X-Key": "wrong"}, {"X-Key": "s3cret"}, {"Authorization": "Bearer s3cret"}]
        assert [(await http.get(f"{server.url}/tasks", headers=it)).status_code for it in tries] == [401, 401, 200, 200]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (TOKEN_FILE.replace("actor", "user"), "--tokens t.toml", "callers.0.actor: Field required"),
        (TOKEN_FILE * 2, "--tokens t.toml", "same token"),
        ("s3cret ann", "--tokens t.toml", "line 1"),
        ("", "--tokens missing.toml", "No such file"),
        ("", "--jwt-scope-claim roles", "--jwks-url"),
        ("", "--jwks-url https://issuer.example/keys", "--jwt-audience"),
    ],
)
async def test_bad_authentication_options_are_named_and_no_token_is_shown(processes, tmp_path, text, options, cause):
    (tmp_path / "t.toml").write_text(text)
    message = await processes.refusal("serve", "hello.py", *options.split())
    assert cause in message
    assert "s3cret" not in message


def launch_over_stdio(folder, *arguments, path, home):
    """As an MCP client would, in a folder of its own. It hangs up at once, and returns what the server said."""
    folder.mkdir(exist_ok=True)
    env = os.environ | {"HOME": str(home), "PYTHONPATH": os.pathsep.join([str(path), *sys.path])}
    command = [sys.executable, "-m", "durabridge", "serve", *arguments, "--stdio"]
    done = subprocess.run(command, cwd=folder, env=env, input="", capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_an_installed_app_has_one_store_wherever_it_is_launched(tmp_path):
    (package := tmp_path / "site-packages" / "shop").mkdir(parents=True)
    (package / "__init__.py").write_text(HELLO)
    for folder, target in (("here", "shop:app"), ("there", "shop")):
        launch_over_stdio(tmp_path / folder, target, path=package.parent, home=tmp_path / "home")
    assert list(tmp_path.rglob("*.db")) == [tmp_path / "home" / ".durabridge" / "shop.app" / "durabridge.db"]


@pytest.mark.parametrize("change", [("", ""), ("greet", "wave"), ('App("hello")', 'App("another")')])
async def test_a_store_in_the_launch_folder_is_used_only_if_it_has_tasks_of_the_app(tmp_path, change):
    is_the_apps = HELLO.replace(*change) == HELLO
    (package := tmp_path / "project" / "shop").mkdir(parents=True)
    (package / "main.py").write_text(HELLO.replace(*change))
    (here := tmp_path / "here").mkdir()
    app = runpy.run_path(tmp_path / "hello.py")["app"]
    app.store = f"sqlite:///{here}/durabridge.db"
    async with app.running(worker=False, bridges=False) as running:
        await Caller(running).start(name="Ann")
    said = launch_over_stdio(here, "shop.main:app", path=package.parent, home=tmp_path / "home")
    own = package.parent / "durabridge.db"
    assert (app.store if is_the_apps else f"sqlite:///{own}") in said
    assert (f"other folders use {own}" in said) == is_the_apps


async def test_a_wrong_version_of_an_extra_is_named(processes, tmp_path):
    for name, version in (("mcp", "1.9.0"), ("redis", "3.5.3"), ("grpcio", "1.2.0")):
        (folder := tmp_path / "old" / f"{name}-{version}.dist-info").mkdir(parents=True)
        (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path / "old"), *sys.path])}
    server = await processes.serve("hello.py", **env)
    async with http_client() as http:
        for text in (server.banner, (await http.post(f"{server.url}/mcp")).text):
            assert re.search(r"needs mcp>=[\d.]+,<[\d.]+, but 1.9.0 is installed", text)
    assert "but 3.5.3 is installed" in await processes.refusal(
        "worker", "hello.py", "--store", "redis://127.0.0.1:1", **env
    )
    assert "but 1.2.0 is installed" in await processes.refusal(
        "serve", "hello.py", "--port", 0, DURABRIDGE_A2A_GRPC_PORT="0", **env
    )
    assert "but 1.9.0 is installed" in await processes.refusal("conform", "--list", **env)
