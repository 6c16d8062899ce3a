"""`durabridge serve` and `durabridge worker`."""

import logging
from enum import StrEnum
from typing import Annotated

import typer

from durabridge.app import App
from durabridge.cli import auth, processes, stdio_store
from durabridge.cli.loading import add_remote, load_app
from durabridge.cli.options import AppStoreUrl
from durabridge.contract import SetupError
from durabridge.logs import keep_text_inert, logger
from durabridge.server import AnyOf, HostApp
from durabridge.server.jwt_auth import LEEWAY_SECONDS


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


Target = Annotated[
    str | None,
    typer.Argument(
        metavar="APP", envvar="DURABRIDGE_APP", help="An app or an agent: shop.py:app or package.module:agent."
    ),
]
WakeOnly = Annotated[
    bool,
    typer.Option(
        "--wake-only", envvar="DURABRIDGE_WAKE_ONLY", help="Pass due tasks to the host's own queue, and run none."
    ),
]
Only = Annotated[
    list[str] | None, typer.Option("--only", metavar="NAME", help="Run only the tasks of this name; may be repeated.")
]
Except = Annotated[
    list[str] | None,
    typer.Option("--except", metavar="NAME", help="Leave the tasks of this name to other workers; may be repeated."),
]
Agents = Annotated[
    list[str] | None,
    typer.Option(
        envvar="DURABRIDGE_AGENT", metavar="[NAME=]URL", help="Serve this A2A agent as a task; may be repeated."
    ),
]
AgentToken = Annotated[str | None, typer.Option(envvar="DURABRIDGE_AGENT_TOKEN", help="The one agent's bearer token.")]
ToolServers = Annotated[
    list[str] | None,
    typer.Option(
        envvar="DURABRIDGE_TOOL_SERVER",
        metavar="[NAME=]URL",
        help="Serve this MCP server's tools as tasks, each after NAME_; may be repeated.",
    ),
]
ToolServerToken = Annotated[
    str | None, typer.Option(envvar="DURABRIDGE_TOOL_SERVER_TOKEN", help="The one tool server's bearer token.")
]
ToolServerLegacy = Annotated[
    bool,
    typer.Option(
        "--tool-server-legacy",
        envvar="DURABRIDGE_TOOL_SERVER_LEGACY",
        help="Speak MCP 2025 to the tool servers, as tools that call ctx.elicit need.",
    ),
]
Address = Annotated[str, typer.Option(envvar="DURABRIDGE_HOST", help="The address to listen on.")]
Logging = Annotated[LogLevel, typer.Option(envvar="DURABRIDGE_LOG_LEVEL", case_sensitive=False)]


def _auth_option(variable: str, help: str) -> object:
    return typer.Option(envvar=f"DURABRIDGE_{variable}", help=help, rich_help_panel="Authentication")


def serve(
    target: Target = None,
    agent: Agents = None,
    agent_token: AgentToken = None,
    tool_server: ToolServers = None,
    tool_server_token: ToolServerToken = None,
    tool_server_legacy: ToolServerLegacy = False,
    store: AppStoreUrl = None,
    host: Address = "127.0.0.1",
    port: Annotated[int, typer.Option(envvar="DURABRIDGE_PORT", min=0, max=65535, help="0 picks a free one.")] = 8000,
    worker: Annotated[bool, typer.Option(envvar="DURABRIDGE_WORKER", help="Also run tasks here.")] = True,
    wake_only: WakeOnly = False,
    only: Only = None,
    except_: Except = None,
    bridge: Annotated[
        list[str] | None,
        typer.Option(envvar="DURABRIDGE_BRIDGE", help="Serve this bridge; may be repeated. Default: all installed."),
    ] = None,
    stdio: Annotated[
        bool, typer.Option("--stdio", envvar="DURABRIDGE_STDIO", help="Serve MCP on standard input and output.")
    ] = False,
    public_url: Annotated[
        str | None, typer.Option(envvar="DURABRIDGE_PUBLIC_URL", help="The URL that clients use, behind a proxy.")
    ] = None,
    log_level: Logging = LogLevel.WARNING,
    tokens: Annotated[str | None, _auth_option("TOKENS", "A TOML file of tokens, and whose they are.")] = None,
    api_key_header: Annotated[
        str | None, _auth_option("API_KEY_HEADER", "Also take those tokens in this header.")
    ] = None,
    jwks_url: Annotated[str | None, _auth_option("JWKS_URL", "Take JWTs signed with the keys at this URL.")] = None,
    jwt_issuer: Annotated[
        list[str] | None, _auth_option("JWT_ISSUER", "The issuer that a JWT must name; may be repeated.")
    ] = None,
    jwt_audience: Annotated[
        list[str] | None, _auth_option("JWT_AUDIENCE", "The audience that a JWT must name; may be repeated.")
    ] = None,
    jwt_tenant_claim: Annotated[
        str | None, _auth_option("JWT_TENANT_CLAIM", "Default: one tenant, the issuer.")
    ] = None,
    jwt_actor_claim: Annotated[
        str | None, _auth_option("JWT_ACTOR_CLAIM", "The claim that names the caller. Default: sub.")
    ] = None,
    jwt_scope_claim: Annotated[
        list[str] | None,
        _auth_option("JWT_SCOPE_CLAIM", "A claim with the caller's scopes; may be repeated. Default: scope and scp."),
    ] = None,
    jwt_scope: Annotated[
        list[str] | None, _auth_option("JWT_SCOPE", "A scope for clients to ask the issuer for; may be repeated.")
    ] = None,
    jwt_leeway: Annotated[
        float | None, _auth_option("JWT_LEEWAY", f"Seconds by which clocks may differ. Default: {LEEWAY_SECONDS}.")
    ] = None,
    jwt_allow_id_tokens: Annotated[
        bool, _auth_option("JWT_ALLOW_ID_TOKENS", "Take ID tokens as well as access tokens.")
    ] = False,
    operator_tokens: Annotated[
        str | None, _auth_option("OPERATOR_TOKENS", "Serve the operator's view, to the tokens in this TOML file.")
    ] = None,
    operator_jwt_audience: Annotated[
        list[str] | None,
        _auth_option("OPERATOR_JWT_AUDIENCE", "Serve the operator's view, to the issuer's JWTs for this audience."),
    ] = None,
) -> None:
    """Serve the app's tasks over every installed bridge, and run them."""
    wire = processes.take_stdout() if stdio else None  # before the app's own code can print
    app = _prepare(target, bool(agent or tool_server), store, log_level)
    add_remote(app, "--agent", "a2a", agent, agent_token)
    add_remote(app, "--tool-server", "mcp", tool_server, tool_server_token, legacy=tool_server_legacy)
    if isinstance(app, HostApp) and (store or wake_only or not worker or only or except_):
        raise SetupError(
            f"{app.name} has a supervisor of its own, so --store, --no-worker and --wake-only do not apply, "
            "nor do --only and --except."
        )
    _choose_tasks(app, only, except_)
    mode: processes.WorkerMode = "wake" if worker and wake_only else worker
    if wire:
        app.bridges = [it for it in app.bridges or () if getattr(it, "name", None) == "mcp"] or ["mcp"]
        stdio_store.settle(app, target, [*(agent or ()), *(tool_server or ())])
        return processes.serve_stdio(app, wire, worker=mode)
    issuer = {"jwks_url": jwks_url, "issuer": jwt_issuer, "actor_claim": jwt_actor_claim, "leeway": jwt_leeway}
    is_only_for_operators = operator_jwt_audience and not jwt_audience
    ways = [
        *auth.from_tokens(tokens, api_key_header),
        *auth.from_jwt(
            **({} if is_only_for_operators else issuer),
            audience=jwt_audience,
            tenant_claim=jwt_tenant_claim,
            scope_claims=jwt_scope_claim,
            scopes=jwt_scope,
            allow_id_tokens=jwt_allow_id_tokens,
        ),
    ]
    app.auth = AnyOf(*ways) if ways else app.auth
    operators = auth.from_tokens(operator_tokens, tenant="operators")
    if operator_jwt_audience:
        operators += auth.from_jwt(**issuer, audience=operator_jwt_audience)
    if operators:
        if isinstance(app, HostApp):
            raise SetupError(f"{app.name} has a supervisor of its own, which the operator's view cannot look into.")
        app.operators = AnyOf(*operators)
    if bridge:  # with the options that the app gave them
        configured = {it.name: it for it in app.bridges or () if not isinstance(it, str)}
        app.bridges = [configured.get(name, name) for name in bridge]
    app.public_url = public_url or app.public_url
    return processes.serve(app, host, port, worker=mode)


def work(
    target: Target = None,
    agent: Agents = None,
    agent_token: AgentToken = None,
    tool_server: ToolServers = None,
    tool_server_token: ToolServerToken = None,
    tool_server_legacy: ToolServerLegacy = False,
    store: AppStoreUrl = None,
    wake_only: WakeOnly = False,
    only: Only = None,
    except_: Except = None,
    health_port: Annotated[
        int | None,
        typer.Option(envvar="DURABRIDGE_HEALTH_PORT", min=0, max=65535, help="Serve /livez and /readyz here."),
    ] = None,
    host: Address = "127.0.0.1",
    log_level: Logging = LogLevel.WARNING,
) -> None:
    """Run the app's tasks, and serve no bridge."""
    app = _prepare(target, bool(agent or tool_server), store, log_level)
    add_remote(app, "--agent", "a2a", agent, agent_token)
    add_remote(app, "--tool-server", "mcp", tool_server, tool_server_token, legacy=tool_server_legacy)
    if isinstance(app, HostApp):
        raise SetupError(f"{app.name} has a supervisor of its own, which durabridge's worker cannot run.")
    _choose_tasks(app, only, except_)
    processes.work(app, "wake" if wake_only else True, host, health_port)


def _choose_tasks(app: App | HostApp, only: list[str] | None, except_: list[str] | None) -> None:
    chosen = {"only_tasks": only, "except_tasks": except_}
    given = {setting: tuple(",".join(names).split(",")) for setting, names in chosen.items() if names}
    app.settings = app.settings.model_copy(update=given)


def _prepare(target: str | None, has_remote_work: bool, store: str | None, log_level: LogLevel) -> App | HostApp:
    if not (target or has_remote_work):
        raise SetupError("Name the app, such as shop.py:app, or what to serve with --agent URL or --tool-server URL.")
    app = load_app(target) if target else App("agents")
    # After the import, so that an app which sets up logging itself has the last word.
    handler = logging.StreamHandler()
    handler.addFilter(keep_text_inert)
    layout = "%(asctime)s %(levelname)s %(name)s: %(message)s"
    # At debug level the SDKs log whole requests, with the secrets in them.
    if log_level is LogLevel.DEBUG and not logging.getLogger().handlers:
        logger.setLevel(logging.DEBUG)
    others = LogLevel.INFO if log_level is LogLevel.DEBUG else log_level
    logging.basicConfig(level=others.upper(), format=layout, handlers=[handler])
    if store and isinstance(app, App):
        app.store = store
    return app
