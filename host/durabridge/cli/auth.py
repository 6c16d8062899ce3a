"""Makes authenticators from `serve`'s options. Tokens come in a file, because other users can see a command line."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from durabridge.contract import Authenticator, Identity, SetupError
from durabridge.server import ApiKeys, JWTAuth, StaticTokens


class _Caller(BaseModel, extra="forbid"):
    token: str
    actor: str = Field(min_length=1)
    tenant: str | None = Field(default=None, min_length=1)
    scopes: tuple[str, ...] = ()


class _TokenFile(BaseModel, extra="forbid"):
    callers: list[_Caller] = Field(min_length=1)


def from_tokens(path: str | None, api_key_header: str | None = None, tenant: str = "default") -> list[Authenticator]:
    if path is None:
        if api_key_header:
            raise SetupError("--api-key-header needs --tokens, which has the keys.")
        return []
    try:
        callers = _TokenFile.model_validate(tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))).callers
    except ValidationError as error:  # its own text would quote the tokens
        problems = (f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in error.errors())
        raise SetupError(
            f"{path} must have [[callers]], each with a token and an actor. {'; '.join(problems)}"
        ) from None
    except (OSError, ValueError) as error:
        raise SetupError(f"Cannot read the tokens in {path}: {error}") from None
    tokens = {it.token: Identity(it.tenant or tenant, it.actor, it.scopes) for it in callers}
    if len(tokens) < len(callers):
        raise SetupError(f"Two callers in {path} have the same token.")
    return [StaticTokens(tokens), *([ApiKeys(tokens, api_key_header)] if api_key_header else [])]


def from_jwt(**options: Any) -> list[Authenticator]:
    """`options` are `JWTAuth`'s, with None for one that was not given."""
    given = {name: value for name, value in options.items() if value is not None}
    if not any(given.values()):
        return []
    if not all(given.get(name) for name in ("jwks_url", "issuer", "audience")):
        raise SetupError("JWTs need --jwks-url, --jwt-issuer, and --jwt-audience or --operator-jwt-audience.")
    return [JWTAuth(**given)]
