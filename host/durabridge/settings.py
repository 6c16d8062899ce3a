"""Every tunable number, in one place. Each also comes from a `DURABRIDGE_*` variable."""

import re
from itertools import accumulate

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from durabridge.contract import SetupError

MIB = 1024 * 1024
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


class Settings(BaseSettings):
    """`docs/configuration.md` explains each field."""

    model_config = SettingsConfigDict(env_prefix="DURABRIDGE_", env_ignore_empty=True, frozen=True, allow_inf_nan=False)

    concurrency: PositiveInt = 500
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

    max_body_bytes: PositiveInt = 4 * MIB
    max_json_depth: PositiveInt = 64
    max_id_length: PositiveInt = 256
    max_result_bytes: PositiveInt = 4 * MIB
    max_file_bytes: PositiveInt = 64 * MIB
    max_steps: PositiveInt = 50_000
    max_events: PositiveInt = 100_000
    max_unfinished_tasks: PositiveInt = 100_000
    max_admissions: PositiveInt = 1_000
    max_streams: PositiveInt = 2_000
    max_subscriptions: PositiveInt = 10
    max_history_turns: PositiveInt = 1_000

    @classmethod
    def from_environment(cls) -> "Settings":
        try:
            return cls()
        except ValidationError as error:
            problems = (f"DURABRIDGE_{str(it['loc'][0]).upper()}: {it['msg']}." for it in error.errors())
            raise SetupError(" ".join(problems)) from None

    def over(self, limit: str, what: str) -> str:
        """The message for a limit that was passed. It names the setting, so that it can be raised."""
        return f"{what} is over the limit of {getattr(self, limit):,} ({limit})."

    def is_too_deep(self, document: bytes) -> bool:
        """Whether JSON nests past `max_json_depth`. It is not parsed, since that is what depth would break."""
        if document.count(b"[") + document.count(b"{") <= self.max_json_depth:
            return False
        brackets = _STRING.sub(b"", document).translate(None, _NOT_BRACKETS)
        return any(depth > self.max_json_depth for depth in accumulate(1 if it in b"[{" else -1 for it in brackets))
