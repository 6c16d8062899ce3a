"""Says who a caller is, and ends a long request when that no longer holds. The same on every transport."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any, Final

from durabridge.contract import Credentials, Identity, Unavailable
from durabridge.logs import logger
from durabridge.server.auth import TurnedAway
from durabridge.server.bridges import Site
from durabridge.server.loopback import LOCAL

EXPIRY_MARGIN_SECONDS: Final = 1


def credentials_in(headers: Mapping[str, str]) -> Credentials:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return Credentials((token.strip() or None) if scheme.lower() == "bearer" else None, headers)


class Doorkeeper:
    def __init__(self, site: Site, audience: str) -> None:
        self._auth = site.auth
        self._audience = audience
        self._recheck_seconds = site.gateway.settings.recheck_seconds
        self._long_seconds = min(self._recheck_seconds, site.gateway.settings.keep_alive_seconds)

    async def identify(self, credentials: Credentials) -> Identity | None:
        """With no authenticator everyone is the local identity, so see `loopback.objection` first.

        Raises `Unavailable` if the authenticator cannot tell just now, as when its issuer is down.
        """
        if self._auth is None:
            return LOCAL
        try:
            identity = await self._auth(credentials, self._audience)
        except (Unavailable, TurnedAway):
            raise
        except Exception:
            logger.exception("The authenticator raised, which denies the request.")
            return None
        if not isinstance(identity, Identity) or _seconds_left(identity) <= 0:
            return None
        return identity

    async def attend(
        self,
        served: Awaitable[object],
        identity: Identity,
        credentials: Credentials,
        until_gone: Callable[[], Awaitable[None]] | None = None,
        is_over: Callable[[], bool] = bool,
        meanwhile: Callable[[], Coroutine[Any, Any, None]] | None = None,
    ) -> bool:
        """Await a request, which can take days. False if it was stopped: its caller left or is no longer welcome.

        `meanwhile` runs beside a request that takes long.
        """
        loop = asyncio.get_running_loop()
        watchers: list[asyncio.Task[None]] = []

        def stop() -> None:
            if not is_over() and not limit.expired():
                limit.reschedule(0)

        async def until_unwelcome() -> None:
            with suppress(TurnedAway):
                while True:
                    with suppress(Unavailable):  # an outage at the issuer is no word against the caller
                        if await self.identify(credentials) != identity:
                            return
                    await asyncio.sleep(self._recheck_seconds)

        async def stop_after(condition: Callable[[], Awaitable[None]]) -> None:
            await condition()
            stop()

        def watch() -> None:
            watchers.extend(loop.create_task(stop_after(it)) for it in (until_unwelcome, until_gone) if it)
            if meanwhile:
                watchers.append(loop.create_task(meanwhile()))

        # Most requests are over long before this, and so cost no extra tasks.
        timers = [loop.call_later(self._long_seconds, watch)]
        if (left := _seconds_left(identity)) < math.inf:
            timers.append(loop.call_later(left, stop))
        try:
            async with asyncio.timeout(None) as limit:
                await served
        except TimeoutError:
            if not limit.expired():
                raise
        finally:
            for timer in timers:
                timer.cancel()
            for watcher in watchers:
                watcher.cancel()
        return not limit.expired()


def seconds_to_answer(identity: Identity) -> float:
    """How long a call may wait, if it is to give what it has before its token expires and the guard ends it."""
    return max(0, _seconds_left(identity) - EXPIRY_MARGIN_SECONDS)


def _seconds_left(identity: Identity) -> float:
    return math.inf if identity.expires_at is None else identity.expires_at - time.time()
