"""What the user told the suite about a deployment."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final
from urllib.parse import urlsplit

from durabridge_conformance.jobs import Job
from durabridge_conformance.outcomes import CannotRun

MAX_PACE: Final = 60


@dataclass(frozen=True, slots=True)
class Target:
    """`urls` has the replicas of each protocol. With a `job`, that is started and the fixtures are not.

    `excuses` has the reason for skipping a check, by a pattern of its id. `grpc` has an address for each A2A URL.
    """

    urls: Mapping[str, Sequence[str]]
    token: str | None = field(default=None, repr=False)
    other_token: str | None = field(default=None, repr=False)
    job: Job | None = None
    restart: Callable[[], Awaitable[None]] | None = None
    timeout: float = 10
    restart_timeout: float = 60
    pace: float = 1
    excuses: Mapping[str, str] = field(default_factory=dict)
    other_name: str | None = None
    grpc: Sequence[str] = ()
    receiver: str | None = None
    receiver_url: str | None = None

    def __post_init__(self) -> None:
        if not any(self.urls.values()):
            raise CannotRun("Say what to check: --a2a URL, --mcp URL or --control URL.")
        for protocol, urls in self.urls.items():
            # The URL is not quoted, since what is wrong with it may be that it holds a password.
            if not all(map(_is_plain_url, urls)):
                raise CannotRun(f"--{protocol} must look like http://127.0.0.1:8000, with no password and no query.")
        for option, token in (("--token", self.token), ("--other-token", self.other_token)):
            if token is not None and not re.fullmatch(r"[!-~]+", token):
                raise CannotRun(f"{option} must be the token alone: ASCII text with no spaces.")
        if self.other_token and self.token in (None, self.other_token):
            raise CannotRun("--other-token is a second user's, so it needs a --token that differs.")
        if not (self.timeout > 0 and self.restart_timeout > 0):
            raise CannotRun("A timeout must be more than 0 seconds.")
        if not 1 <= self.pace <= MAX_PACE:
            raise CannotRun(f"--pace must be from 1 to {MAX_PACE}.")
        if self.grpc and len(self.grpc) != len(self.urls.get("a2a", ())):
            raise CannotRun("Give --grpc once for each --a2a, in the same order.")
        if not all(_is_address(re.sub("^https?://", "", it)) for it in self.grpc):
            raise CannotRun("--grpc must look like 127.0.0.1:50051, perhaps after http:// or https://.")
        self._check_receiver()

    def _check_receiver(self) -> None:
        if self.receiver is not None and not _is_address(self.receiver):
            raise CannotRun("--receiver must look like 127.0.0.1:9000. The port 0 is any that is free.")
        if self.receiver_url is not None and not (self.receiver and _is_plain_url(self.receiver_url)):
            raise CannotRun("--receiver-url must look like https://hooks.example/path, and needs --receiver.")
        if self.receiver and not self.receiver_url and urlsplit(f"//{self.receiver}").hostname in ("0.0.0.0", "::"):
            raise CannotRun("A server cannot post to that --receiver. Say where it can with --receiver-url.")

    @property
    def patience(self) -> float:
        """Seconds to wait for a reply, or for a task to get somewhere."""
        return self.timeout * self.pace

    def shown(self, text: str, limit: int = 1500) -> str:
        """Makes text safe to print, by removing the tokens and any character that a terminal or XML would act on."""
        for token in sorted(filter(None, (self.token, self.other_token)), key=len, reverse=True):
            # A server that echoes a token may have escaped its punctuation, as in JSON or in a URL.
            spelled = (it if it.isalnum() else rf"(?:\\*{re.escape(it)}|(?:%|\\+u00){ord(it):02x})" for it in token)
            text = re.sub("".join(spelled), "<token>", text, flags=re.IGNORECASE)
        if len(text) > limit:
            text = f"{text[: limit // 2]} … {text[-limit // 2 :]}"
        return "".join(it if it.isprintable() else it.encode("unicode_escape").decode() for it in text)


def _is_address(text: str) -> bool:
    try:
        return bool(re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\]):\d+", text)) and urlsplit(f"//{text}").port is not None
    except ValueError:
        return False


def _is_plain_url(url: str) -> bool:
    try:
        return bool(re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", url, re.IGNORECASE)) and urlsplit(url).port != 0
    except ValueError:
        return False
