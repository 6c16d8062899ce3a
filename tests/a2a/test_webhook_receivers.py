"""Webhooks, to receivers that refuse, dawdle or sit behind a proxy. All of them are on loopback."""

import asyncio
import base64
import datetime
import json
import random
import ssl
import tracemalloc
from contextlib import suppress

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from starlette.datastructures import Headers

from durabridge import StaticTokens, TaskError
from durabridge.engine.operating.inspection import inspect_task
from durabridge_a2a import A2ABridge
from tests.a2a.deliveries import due_times, pause_is_set
from tests.clients import a2a_rpc, a2a_rpc_03, message, message_03, validate
from tests.support import TOKENS, Receiver, eventually

LIMIT = 100_000


@pytest.fixture
def store_url(sqlite_url):
    return sqlite_url


def content(size):
    return random.Random(size).randbytes(size)


@pytest.fixture
def open_site(make_app, serve, http):
    async def open_site(proxy=None, networks=("127.0.0.1/32",), **options):
        bridge = A2ABridge(webhook_networks=networks, webhook_proxy=proxy)
        app = make_app(auth=StaticTokens(TOKENS), bridges=[bridge], **options)

        @app.task
        async def work(ctx, order: str) -> str:
            what, size = order.split()
            if what == "file":
                await ctx.attach("report.bin", content(int(size)))
            if what == "fail":
                raise TaskError("x" * int(size))
            return "done"

        async def order(text, url, version="1.0"):
            if version == "0.3":
                params = {"message": message_03(text), "configuration": {"pushNotificationConfig": {"url": url}}}
                return (await a2a_rpc_03(http, site.url, "message/send", params)).json()["result"]["id"]
            configuration = {"returnImmediately": True, "taskPushNotificationConfig": {"url": url}}
            params = {"message": message(text), "configuration": configuration}
            return (await a2a_rpc(http, site.url, "SendMessage", params)).json()["result"]["task"]["id"]

        async def report(key, condition):
            async def holds():
                return condition((await inspect_task(site.store, key)).webhooks[0])

            await eventually(holds)
            return (await inspect_task(site.store, key)).webhooks[0]

        site = await serve(app)
        site.order, site.report = order, report
        return site

    return open_site


@pytest.fixture
def listen(stack):
    """Serves a function of a reader and a writer, and returns the port."""

    async def listen(handle, tls=None):
        handlers = []

        async def attend(reader, writer):
            handlers.append(asyncio.current_task())
            with suppress(OSError, EOFError, asyncio.CancelledError):
                await handle(reader, writer)
            writer.transport.abort()

        async def close():
            server.close()
            for it in handlers:
                it.cancel()
            await asyncio.gather(*handlers)

        server = await asyncio.start_server(attend, "127.0.0.1", 0, ssl=tls)
        stack.push_async_callback(close)
        return server.sockets[0].getsockname()[1]

    return listen


async def read_head(reader):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    return first, Headers(dict(line.split(": ", 1) for line in lines))


class Picky(Receiver):
    """Answers `refusal` to a body over its limit. With `early`, it does not read that body, and closes or stalls."""

    def __init__(self, refusal="413 Too Large", limit=LIMIT, early=None):
        super().__init__()
        self.refusal, self.limit, self.early, self.refused = refusal, limit, early, 0
        self.reply = b"HTTP/1.1 204 No Content\r\n\r\n"

    async def __call__(self, reader, writer):
        while True:
            _, headers = await read_head(reader)
            length = int(headers["content-length"])
            if length <= self.limit:
                self.tries.append((json.loads(await reader.readexactly(length)), headers, 200))
                writer.write(self.reply)
                continue
            self.refused += 1
            await reader.readexactly(LIMIT if self.early else length)
            writer.write(f"HTTP/1.1 {self.refusal}\r\nContent-Length: 0\r\n\r\n".encode())
            if self.early == "closes":
                return await asyncio.sleep(0.05)  # as Go's server lingers
            if self.early == "stalls":
                await asyncio.Event().wait()


@pytest.fixture
def picky(listen):
    async def picky(*arguments, tls=None, **options):
        hook = Picky(*arguments, **options)
        hook.port = await listen(hook, tls)
        hook.url = f"{'https://localhost' if tls else 'http://127.0.0.1'}:{hook.port}/hook"
        return hook

    return picky


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """For a server named localhost, which clients then trust."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := tmp_path / "localhost.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + secret)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


@pytest.mark.parametrize("refusal", ["413 Too Large", "400 Bad Request", "422 Unprocessable"])
async def test_an_event_that_is_refused_for_good_is_skipped_and_the_ending_arrives(open_site, picky, caplog, refusal):
    site, hook = await open_site(), await picky(refusal)
    report = await site.report(await site.order("file 200000", hook.url), lambda it: it.skipped and not it.pending)
    assert (hook.states, hook.refused, report.skipped) == (["submitted", "working", "completed"], 1, 1)
    assert f"was skipped. EventRefused: 127.0.0.1 answered {refusal[:3]}" in report.last_refusal
    assert report.last_refusal in caplog.text


@pytest.mark.install
@pytest.mark.parametrize(("early", "is_secure"), [("closes", False), ("stalls", False), ("stalls", True)])
async def test_a_refusal_is_heard_while_the_body_is_still_being_sent(open_site, picky, tls, early, is_secure):
    site, hook = await open_site(), await picky(early=early, tls=tls if is_secure else None)
    report = await site.report(await site.order("file 12000000", hook.url), lambda it: it.skipped or it.failures)
    assert (report.skipped, report.last_error) == (1, None)
    await hook.until("completed")


@pytest.mark.parametrize(
    ("version", "order", "state", "keeps_message"),
    [
        ("1.0", "fail 3000", "failed", False),
        ("0.3", "fail 3000", "failed", False),
        ("0.3", "file 3000", "completed", False),
        ("0.3", "fail 400", "failed", True),
    ],
)
async def test_an_ending_that_is_too_large_arrives_shortened(open_site, picky, version, order, state, keeps_message):
    site, hook = await open_site(), await picky(limit=1000)
    key = await site.order(order + " " * 300, hook.url, version)
    report = await site.report(key, lambda it: it.shortened and not it.pending)
    ending = hook.got[-1].get("statusUpdate", hook.got[-1])
    assert (hook.states[-1], ending["metadata"], report.skipped) == (state, {"shortened": True}, 0)
    assert ("message" in ending["status"]) == keeps_message
    assert key in (ending.get("id"), ending.get("taskId"))
    if version == "0.3":
        validate(ending, "a2a-0.3.0.json", "Task")


async def test_an_ending_is_never_skipped(open_site, picky, clock):
    site, hook = await open_site(), await picky("400 Bad Token", limit=0)
    await site.report(await site.order("nothing 0", hook.url), lambda it: it.failures)
    await pause_is_set(site, clock)
    hook.limit = LIMIT
    clock.advance(1)
    await hook.until("completed")


@pytest.mark.parametrize("refusal", ["401 No", "409 No", "429 No\r\nRetry-After: 90", "413 No\r\nRetry-After: 90"])
async def test_a_refusal_that_may_pass_loses_nothing_and_its_pause_is_kept(open_site, picky, clock, refusal):
    site, hook = await open_site(), await picky(refusal, limit=0)
    await site.result(await site.order("nothing 0", hook.url))
    await pause_is_set(site, clock)
    pause = 90 if "Retry-After" in refusal else 1
    assert (hook.refused, await due_times(site)) == (1, [pytest.approx(clock.time + pause, abs=0.5)])
    hook.limit = LIMIT
    clock.advance(pause)
    await hook.until("completed")
    assert hook.states == ["submitted", "working", "completed"]


async def test_410_ends_the_config(open_site, picky):
    site, hook = await open_site(), await picky("410 Gone", limit=0)
    await site.result(key := await site.order("nothing 0", hook.url))
    report = await site.report(key, lambda it: it.given_up)
    assert (hook.refused, report.due_at) == (1, None)
    assert "ReceiverGone" in report.last_error


async def test_a_receiver_that_crashes_on_one_event_hears_the_ending_at_last(open_site, picky, clock):
    site, hook = await open_site(delivery_life_seconds=100), await picky("500 Oops")
    await site.result(key := await site.order("file 200000", hook.url))
    await pause_is_set(site, clock)
    clock.advance(101)
    report = await site.report(key, lambda it: not it.pending)
    assert (hook.states[-1], report.skipped, report.given_up) == ("completed", 2, 0)


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_a_file_arrives_exactly(open_site, picky, version):
    site, hook = await open_site(), await picky(limit=10**7)
    await site.order("file 2500001", hook.url, version)
    await hook.until("completed")
    assert base64.b64encode(content(2_500_001)).decode() in str(hook.got)


@pytest.mark.install
async def test_a_large_file_is_never_in_memory_whole(open_site, listen, picky, clock):
    size, seen, is_up = 24_000_000, [], False

    async def discard(reader, writer):
        while is_up:
            seen.append(left := int((await read_head(reader))[1]["content-length"]))
            while left:
                left -= len(await reader.readexactly(min(left, 65_536)))
            writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    site = await open_site()
    await site.result(key := await site.order(f"file {size}", f"http://127.0.0.1:{await listen(discard)}/"))
    await pause_is_set(site, clock)
    is_up = True
    tracemalloc.start()
    try:
        clock.advance(1)
        await site.report(key, lambda it: not it.pending)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < size / 2 < size < max(seen)


@pytest.mark.install
@pytest.mark.parametrize("is_endless", [False, True])
async def test_a_reply_that_never_ends_counts_by_its_status(open_site, listen, is_endless):
    async def dawdle(reader, writer):
        await reader.readexactly(int((await read_head(reader))[1]["content-length"]))
        framing = b"Transfer-Encoding: chunked\r\n" if is_endless else b""
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n%b\r\n" % framing)
        while is_endless:
            writer.write(b"1000\r\n%b\r\n" % (b"x" * 4096))
            await writer.drain()
        await reader.read()

    site = await open_site(delivery_seconds=3600)
    key = await site.order("fail 1", f"http://127.0.0.1:{await listen(dawdle)}/")
    report = await site.report(key, lambda it: it.delivered == 3 or it.failures)
    assert report.last_error is None


class Proxy:
    """Tunnels to loopback only."""

    def __init__(self, status=200):
        self.status, self.asked = status, []

    async def __call__(self, reader, writer):
        line, headers = await read_head(reader)
        self.asked.append((line, headers.get("proxy-authorization")))
        writer.write(b"HTTP/1.1 %d Said\r\n\r\n" % self.status)
        if self.status != 200:
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", line.split()[1].rpartition(":")[2])

        async def copy(source, target):
            with suppress(OSError):
                while data := await source.read(65_536):
                    target.write(data)

        try:
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))
        finally:
            far_writer.transport.abort()


@pytest.mark.parametrize(("to_proxy", "to_receiver"), [("http", "http"), ("http", "https"), ("https", "https")])
async def test_a_proxy_is_handed_the_address_that_was_checked(open_site, picky, listen, tls, to_proxy, to_receiver):
    proxy, hook = Proxy(), await picky(limit=10**6, tls=tls if to_receiver == "https" else None)
    port = await listen(proxy, tls if to_proxy == "https" else None)
    site = await open_site(f"{to_proxy}://me:p%40ss@localhost:{port}")
    await site.order("file 200000", f"{to_receiver}://localhost:{hook.port}/hook")
    await hook.until("completed")
    assert proxy.asked == [
        (f"CONNECT 127.0.0.1:{hook.port} HTTP/1.1", f"Basic {base64.b64encode(b'me:p@ss').decode()}")
    ]
    headers = hook.tries[0][1]
    assert (headers["host"], headers.get("proxy-authorization")) == (f"localhost:{hook.port}", None)


async def test_the_guard_holds_with_a_proxy(open_site, picky, listen):
    proxy, hook = Proxy(), await picky()
    site = await open_site(f"http://127.0.0.1:{await listen(proxy)}", networks=())
    # A spelling of our own receiver's address that only a lookup shows to be loopback.
    report = await site.report(await site.order("nothing 0", f"http://127.1:{hook.port}/"), lambda it: it.failures)
    assert "no public address" in report.last_error
    assert (proxy.asked, hook.tries) == ([], [])


async def test_a_proxys_refusal_is_not_taken_for_the_receivers(open_site, picky, listen, caplog):
    hook = await picky()
    site = await open_site(f"http://me:MARKER@127.0.0.1:{await listen(Proxy(410))}")
    report = await site.report(await site.order("nothing 0", hook.url), lambda it: it.failures or it.delivered)
    assert ("The proxy answered 410" in report.last_error, report.given_up, hook.tries) == (True, 0, [])
    assert "MARKER" not in caplog.text


def test_a_proxys_password_is_in_no_text(monkeypatch):
    monkeypatch.setenv("DURABRIDGE_A2A_WEBHOOK_PROXY", "http://me:MARKER@proxy.example:3128")
    assert A2ABridge().webhook_proxy.get_secret_value().port == 3128
    assert "MARKER" not in repr(A2ABridge())
    with pytest.raises(ValueError, match="should be 'http' or 'https'") as caught:
        A2ABridge(webhook_proxy="socks5://me:MARKER@proxy.example")
    assert "MARKER" not in str(caught.value)
