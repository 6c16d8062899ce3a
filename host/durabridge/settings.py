"""Every tunable number, in one place. Each also comes from a `DURABRIDGE_*` variable."""

import re
from collections.abc import Iterable
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from durabridge.contract import SetupError
from durabridge.json_size import measure

MIB = 1024 * 1024


def origin_of(url: str) -> str:
    """As a browser writes it."""
    parts = urlsplit(url.lower())
    default_port = {"http": ":80", "https": ":443"}.get(parts.scheme, "")
    return f"{parts.scheme}://{parts.netloc.removesuffix(default_port)}"


def _names(value: str | Iterable[str]) -> list[str]:
    return value.replace(",", " ").split() if isinstance(value, str) else list(value)


def _origins(value: str | Iterable[str]) -> list[str]:
    urls = _names(value)
    for url in urls:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]*://[A-Za-z0-9_.:\[\]-]+/?", url):
            raise ValueError(f"{url!r} is not an origin such as https://app.example, with no path and no wildcard")
    return [origin_of(url) for url in urls]


class Settings(BaseSettings):
    """`docs/reference/configuration.md` explains each field."""

    model_config = SettingsConfigDict(env_prefix="DURABRIDGE_", env_ignore_empty=True, frozen=True, allow_inf_nan=False)

    concurrency: PositiveInt = 500
    only_tasks: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_names)] = ()
    except_tasks: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_names)] = ()
    step_threads: PositiveInt = 256
    lease_seconds: PositiveFloat = 10
    stall_seconds: PositiveFloat = 300
    poll_seconds: PositiveFloat | None = None
    shutdown_seconds: NonNegativeFloat = 3
    max_crashes: int = Field(default=8, ge=5)
    warm_seconds: PositiveFloat = 300
    max_warm_tasks: NonNegativeInt = 500

    retention_seconds: PositiveFloat | None = None

    delivery_seconds: PositiveFloat = 10
    delivery_life_seconds: PositiveFloat = 86_400

    cancel_wait_seconds: NonNegativeFloat = 2
    recheck_seconds: PositiveFloat = 2
    keep_alive_seconds: PositiveFloat = 15
    read_seconds: PositiveFloat = 20
    drain_seconds: NonNegativeFloat | None = None
    allowed_origins: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_origins)] = ()

    max_body_bytes: PositiveInt = 4 * MIB
    max_json_depth: PositiveInt = 64
    max_input_steps: PositiveInt = 250_000
    max_id_length: PositiveInt = 256
    max_result_bytes: PositiveInt = 4 * MIB
    max_file_bytes: PositiveInt = 64 * MIB
    max_steps: PositiveInt = 50_000
    max_child_depth: PositiveInt = 8
    max_events: PositiveInt = 100_000
    max_unfinished_tasks: PositiveInt = 100_000
    max_admissions: PositiveInt = 1_000
    max_connections: int = Field(default=10_000, ge=2)
    max_open_body_bytes: PositiveInt = 512 * MIB
    max_streams: PositiveInt = 2_000
    max_subscriptions: PositiveInt = 10
    max_history_turns: PositiveInt = 1_000
    max_unfinished_turns: PositiveInt = 100

    @classmethod
    def from_environment(cls) -> "Settings":
        try:
            return cls()
        except ValidationError as error:
            problems = (f"DURABRIDGE_{str(it['loc'][0]).upper()}: {it['msg']}." for it in error.errors())
            raise SetupError(" ".join(problems)) from None

    @property
    def runs_every_task(self) -> bool:
        return not (self.only_tasks or self.except_tasks)

    def runs(self, task_name: str) -> bool:
        """Whether this process's worker takes such tasks."""
        return task_name in (self.only_tasks or [task_name]) and task_name not in self.except_tasks

    def over(self, limit: str, what: str) -> str:
        """The message for a limit that was passed. It names the setting, so that it can be raised."""
        return f"{what} is over the limit of {getattr(self, limit):,} ({limit})."

    def is_too_deep(self, document: bytes) -> bool:
        has_few_brackets = document.count(b"[") + document.count(b"{") <= self.max_json_depth
        return not has_few_brackets and measure(document).depth > self.max_json_depth
