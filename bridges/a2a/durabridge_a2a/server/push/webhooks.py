"""Push notifications: a config as a subscription, and the sink that posts its events."""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from typing import Final

import httpcore
import httpx
from a2a import types as a2a
from a2a.utils.constants import A2A_JSON_MEDIA_TYPE
from pydantic import AnyHttpUrl, Secret

from durabridge.contract import EventRefused, InvalidInput, ReceiverGone, Subscription
from durabridge.gateway import Gateway, Notification
from durabridge.server import Sink
from durabridge_a2a.server.push.early_replies import ListeningNetwork
from durabridge_a2a.server.push.network import GuardedNetwork, Networks, Tunnels, is_allowed
from durabridge_a2a.server.push.payloads import Payload, shorter_payloads, whole_payload

SINK: Final = "a2a"
CONNECT_SECONDS: Final = 4
MAX_FIELD_LENGTH: Final = 8192
REPLY_BYTES: Final = 65_536
REPLY_SECONDS: Final = 0.25

ABOUT_THE_BODY: Final = (400, 413, 422)
"""Only the body differs between events. Any other status would meet the next event too, and may pass."""


class NotTaken(Exception):
    """A failure that may pass. The engine reads `retry_after`."""

    def __init__(self, reason: str, retry_after: str | None) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


def subscription_of(config: a2a.TaskPushNotificationConfig, speaks_0_3: bool, allowed: Networks) -> Subscription:
    """Refuses what is plainly wrong. Where a name leads is judged when each connection is made."""
    fields = {
        "url": config.url,
        "token": config.token,
        "scheme": config.authentication.scheme,
        "credentials": config.authentication.credentials,
    }
    for name, value in fields.items():
        if (
            len(value) > MAX_FIELD_LENGTH
            or value != value.strip()
            or (name != "url" and not re.fullmatch("[ -~]*", value))
        ):
            raise InvalidInput(
                f"The webhook's {name} must be one line of ASCII, {MAX_FIELD_LENGTH} characters at most."
            )
    try:
        url = httpx.URL(config.url)
    except (httpx.InvalidURL, ValueError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.raw_host or url.userinfo or (url.port or 0) > 65535:
        raise InvalidInput("The webhook's url must be an http or https URL, with no user name in it.")
    host = url.raw_host.decode()
    with suppress(ValueError):
        if not is_allowed("127.0.0.1" if host == "localhost" else host, allowed):
            raise InvalidInput("The webhook's url is not a public address, and not in this server's webhook_networks.")
    id = config.id or hashlib.sha256(config.url.encode()).hexdigest()[:16]  # the same again if the request is retried
    return Subscription(id, SINK, url.netloc.decode(), {**fields, "speaks_0_3": speaks_0_3})


def config_of(key: str, subscription: Subscription) -> a2a.TaskPushNotificationConfig:
    stored = subscription.config
    config = a2a.TaskPushNotificationConfig(id=subscription.id, task_id=key, url=stored["url"], token=stored["token"])
    if stored["scheme"] or stored["credentials"]:
        config.authentication.CopyFrom(
            a2a.AuthenticationInfo(scheme=stored["scheme"], credentials=stored["credentials"])
        )
    return config


@asynccontextmanager
async def sink(gateway: Gateway, allowed: Networks, proxy: Secret[AnyHttpUrl] | None = None) -> AsyncIterator[Sink]:
    """httpcore, which is below httpx, because it follows no redirect and takes no proxy from the environment."""
    tls = await asyncio.to_thread(httpcore.default_ssl_context)
    tunnels = Tunnels(str(proxy.get_secret_value()), tls) if proxy else None
    network = ListeningNetwork(GuardedNetwork(allowed, connector=tunnels))
    async with httpcore.AsyncConnectionPool(
        tls, max_connections=None, max_keepalive_connections=100, keepalive_expiry=4, network_backend=network
    ) as pool:
        yield partial(_deliver, gateway, pool)


async def _deliver(gateway: Gateway, pool: httpcore.AsyncConnectionPool, notification: Notification) -> bool:
    whole = await whole_payload(gateway, notification)
    if whole is None:
        return False
    try:
        await _post(pool, notification, whole)
    except EventRefused as refusal:
        for shorter in await shorter_payloads(gateway, notification):
            with suppress(EventRefused):
                await _post(pool, notification, shorter)
                break
        else:
            raise
        raise EventRefused(str(refusal), shortened=True) from None
    return True


async def _post(pool: httpcore.AsyncConnectionPool, notification: Notification, payload: Payload) -> None:
    config = notification.subscription.config
    url = httpx.URL(config["url"])
    headers = {
        "Host": url.netloc.decode(),
        "Content-Type": "application/json" if config["speaks_0_3"] else A2A_JSON_MEDIA_TYPE,
        "Content-Length": str(payload.length),
        "User-Agent": "durabridge",
        "X-Event-Id": f"{notification.view.key}.{notification.event.id}",
    }
    if config["token"]:
        headers["X-A2A-Notification-Token"] = config["token"]
    if config["credentials"]:
        headers["Authorization"] = f"{config['scheme'] or 'Bearer'} {config['credentials']}"
    target = httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
    limits = {"timeout": {"connect": CONNECT_SECONDS}}
    async with (
        aclosing(payload.pieces()) as content,
        pool.stream("POST", target, headers=list(headers.items()), content=content, extensions=limits) as reply,
    ):
        await _drain(reply)
    if 200 <= reply.status < 300:
        return
    reason = f"{url.host} answered {reply.status} to {payload.length:,} bytes."
    retry_after = httpx.Headers(reply.headers).get("retry-after")
    if reply.status == 410:
        raise ReceiverGone(reason)
    if reply.status in ABOUT_THE_BODY and retry_after is None:
        raise EventRefused(reason)
    raise NotTaken(reason, retry_after)


async def _drain(reply: httpcore.Response) -> None:
    """Reading a reply to its end lets the connection be used again. Only its status counts, so this may fail."""
    size = 0
    with suppress(TimeoutError, OSError, httpcore.NetworkError, httpcore.ProtocolError):
        async with asyncio.timeout(REPLY_SECONDS):
            async for piece in reply.aiter_stream():
                size += len(piece)
                if size > REPLY_BYTES:
                    break
