"""The bridge's options. Those that are plain values also come from `DURABRIDGE_A2A_*` variables."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from a2a.types import AgentCard
from pydantic import AnyHttpUrl, BeforeValidator, Field, IPvAnyNetwork, Secret
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from durabridge.contract import Identity


def _split(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


class Options(BaseSettings):
    """`docs/reference/a2a.md` explains each field."""

    model_config = SettingsConfigDict(
        env_prefix="DURABRIDGE_A2A_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    provider: str | None = None
    provider_url: str | None = None
    documentation_url: str | None = None
    icon_url: str | None = None
    signer: Callable[[AgentCard], AgentCard] | None = None
    extended_card: Callable[[AgentCard, Identity], Awaitable[AgentCard]] | None = None

    webhook_networks: Annotated[tuple[IPvAnyNetwork, ...], NoDecode, BeforeValidator(_split)] = ()
    webhook_proxy: Annotated[Secret[AnyHttpUrl] | None, NoDecode] = None  # it may hold a password

    grpc_port: int | None = Field(default=None, ge=0, le=65535)
    grpc_host: str = "127.0.0.1"
    grpc_address: str | None = None
    grpc_credentials: Any = None
