"""Push notifications: a config as a subscription, and the sink that posts its events."""

import hashlib
import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Final

import httpcore
import httpx
from a2a import types as a2a
from a2a.compat.v0_3.conversions import to_compat_task
from a2a.utils.constants import A2A_JSON_MEDIA_TYPE
from a2a.utils.proto_utils import to_stream_response
from google.protobuf.json_format import MessageToDict

from durabridge.contract import Chunk, DataPart, InvalidInput, Status, Subscription
from durabridge.gateway import Gateway, Notification
from durabridge.server import Sink
from durabridge_a2a.network import GuardedNetwork, Networks, is_allowed
from durabridge_a2a.outbound import Writer

SINK: Final = "a2a"
CONNECT_SECONDS: Final = 4
MAX_FIELD_LENGTH: Final = 8192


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
async def sink(gateway: Gateway, allowed: Networks) -> AsyncIterator[Sink]:
    """httpcore, which is below httpx, because it follows no redirect and uses no proxy."""
    async with httpcore.AsyncConnectionPool(
        max_connections=None, max_keepalive_connections=100, keepalive_expiry=4, network_backend=GuardedNetwork(allowed)
    ) as pool:
        yield partial(post, gateway, pool)


async def post(gateway: Gateway, pool: httpcore.AsyncConnectionPool, notification: Notification) -> bool:
    config = notification.subscription.config
    if (body := await _payload(gateway, notification)) is None:
        return False
    url = httpx.URL(config["url"])
    headers = {
        "Host": url.netloc.decode(),
        "Content-Type": "application/json" if config["speaks_0_3"] else A2A_JSON_MEDIA_TYPE,
        "User-Agent": "durabridge",
        "X-Event-Id": f"{notification.view.key}.{notification.event.id}",
    }
    if config["token"]:
        headers["X-A2A-Notification-Token"] = config["token"]
    if config["credentials"]:
        headers["Authorization"] = f"{config['scheme'] or 'Bearer'} {config['credentials']}"
    target = httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
    limits = {"timeout": {"connect": CONNECT_SECONDS}}
    async with pool.stream(
        "POST", target, headers=list(headers.items()), content=json.dumps(body).encode(), extensions=limits
    ) as reply:
        if not 200 <= reply.status < 300:
            raise ConnectionError(f"{url.host} answered {reply.status}.")
        # Reading a short reply to its end lets the connection be used again. A long one is dropped.
        if len(httpx.Headers(reply.headers).get("content-length", "unknown")) <= 4 or reply.status == 204:
            await reply.aread()
    return True


async def _payload(gateway: Gateway, notification: Notification) -> dict[str, Any] | None:
    """1.0 gets each update as a stream would. 0.3 gets the whole task as it stood at each status."""
    owner, view, event = notification.owner, notification.view, notification.event
    download = partial(gateway.download, owner, view.key)
    if notification.subscription.config["speaks_0_3"]:
        if not isinstance(event.body, Status):
            return None
        task = await Writer(await gateway.get_as_of(owner, view.key, event), download).task()
        return to_compat_task(task).model_dump(mode="json", by_alias=True, exclude_none=True)
    if isinstance(event.body, Chunk) and any(isinstance(part, DataPart) for part in event.body.artifact.parts):
        view = await gateway.get(owner, view.key)  # its messages say what the client accepts
    update = await Writer(view, download).update(event)
    return MessageToDict(to_stream_response(update)) if update else None
