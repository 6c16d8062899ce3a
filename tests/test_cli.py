"""`durabridge serve` and `worker`, as a user meets them."""

import socket

import pytest

from tests.clients import a2a_client, http_client, reply_of, send

HELLO = """
from durabridge import App
app = App("hello")
@app.task
async def greet(ctx, name: str):
    return f"Hello, {name}!"
"""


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
        ("", "--jwks-url https://issuer.example/keys", "--jwt-audience"),
    ],
)
async def test_bad_authentication_options_are_named_and_no_token_is_shown(processes, tmp_path, text, options, cause):
    (tmp_path / "t.toml").write_text(text)
    message = await processes.refusal("serve", "hello.py", *options.split())
    assert cause in message
    assert "s3cret" not in message
