"""The `token` and `headers` that a driver over HTTP is given."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeAlias

from durabridge.contract import SetupError

Headers: TypeAlias = Mapping[str, str] | Callable[[], Mapping[str, str] | Awaitable[Mapping[str, str]]]


def with_token(headers: Headers | None, token: str | None) -> Headers:
    if token is None:
        return headers or {}
    if callable(headers):
        raise SetupError("Give the token in the headers that the function returns, and not as well as them.")
    return {**(headers or {}), "Authorization": f"Bearer {token.strip()}"}


async def current(headers: Headers) -> dict[str, str]:
    given = headers() if callable(headers) else headers
    return dict(await given if inspect.isawaitable(given) else given)
