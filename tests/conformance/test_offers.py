"""The suite checks what a server offers, reaches only what the user named, and reports what it found as text."""

import socket
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from durabridge_conformance import page, runner
from durabridge_conformance.checks import CHECKS
from durabridge_conformance.runner import Result
from tests.conformance.deployment import Deployment
from tests.support import PATIENCE


@pytest.fixture
def deployment(tmp_path, monkeypatch):
    return Deployment(tmp_path, monkeypatch)


async def target_of(deployment, stack, protocol):
    target = await deployment.start(stack, PATIENCE)
    return replace(target, urls={protocol: target.urls[protocol][:1]}, other_token=None)


async def outcomes(target, *names, bindings=()):
    results = await runner.run(target, runner.select(names, bindings=bindings))
    return {it.check.id: it.needs or it.outcome for it in results}


async def test_an_agent_of_0_3_alone_is_checked_there(deployment, stack):
    deployment.rewrite(r'"protocolVersion": ?"1.0"', '"protocolVersion":"0.1"')
    found = await outcomes(await target_of(deployment, stack, "a2a"), "lifecycle.result")
    assert found == {"a2a.lifecycle.result.jsonrpc-03": "passed", "a2a.lifecycle.result.rest-03": "passed"}


async def test_an_mcp_server_with_no_tasks_is_checked_as_that(deployment, stack):
    deployment.rewrite('"(io.modelcontextprotocol/)?tasks":', '"other":')
    deployment.rewrite('"code":-32602', '"code":-32601')
    found = await outcomes(await target_of(deployment, stack, "mcp"), "lifecycle.result")
    assert found == {"mcp.lifecycle.result.no-tasks": "passed"}


async def test_a_token_goes_to_no_grpc_host_that_the_user_did_not_name(deployment, stack):
    deployment.has_grpc = True
    deployment.rewrite(r'"url": ?"127.0.0.1:', '"url":"localhost:')
    target = await target_of(deployment, stack, "a2a")
    [needs] = (await outcomes(target, "lifecycle.result", bindings=["grpc"])).values()
    assert needs.startswith("--grpc")
    named = replace(target, grpc=[f"127.0.0.1:{deployment.grpc_ports[0]}"])
    assert await outcomes(named, "lifecycle.result", bindings=["grpc"]) == {"a2a.lifecycle.result.grpc": "passed"}


async def test_with_no_address_webhooks_are_skipped_by_name_and_nothing_listens(deployment, stack, monkeypatch):
    target = await target_of(deployment, stack, "a2a")
    monkeypatch.setattr(socket.socket, "listen", lambda *_: pytest.fail("Something listens."))
    found = await outcomes(target, "webhooks", "restart.webhook", "restart.delivery", bindings=["jsonrpc"])
    assert len(found) == 4
    assert all(needs.startswith("--receiver") for needs in found.values())


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def test_the_page_loads_nothing_and_a_servers_text_stays_text():
    said = '</pre></style><img src="x" onerror="go()"><script>go()</script> &amp;'
    failed = Result(CHECKS[0], "failed", expected=said, got=said, exchanges=((said, said),), left=(said,))
    parsed = Parsed(page.as_html([failed, Result(CHECKS[1], "skipped", excuse=said), Result(CHECKS[2], "passed")]))
    assert not parsed.tags & {"img", "script", "link"}
    assert [it for it in parsed.attributes if it[0] in ("href", "src", "onerror")] == [("href", "#a2a.discovery")]
    assert parsed.text.count(said) == 6
    assert "1 passed, 1 failed, 1 skipped" in parsed.text
