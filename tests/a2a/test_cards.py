import pytest
from a2a import types as a2a
from a2a.client import A2ACardResolver
from a2a.utils import signing
from cryptography.hazmat.primitives.asymmetric import ec
from google.protobuf.json_format import MessageToDict, ParseDict

from durabridge import SetupError, StaticTokens
from durabridge_a2a import A2ABridge
from tests.clients import a2a_rpc, http_client
from tests.shop import add_tasks
from tests.support import TOKENS


async def test_a_card_is_made_from_the_app_and_the_options(make_app, serve, gate, http, monkeypatch):
    monkeypatch.setenv("DURABRIDGE_A2A_PROVIDER", "Acme")
    monkeypatch.setenv("DURABRIDGE_A2A_PROVIDER_URL", "https://acme.example")
    site = await serve(add_tasks(make_app(version="2.1", public_url="https://agents.example/shop/"), gate))
    card = await A2ACardResolver(http, f"{site.url}/a2a/order").get_agent_card()
    assert (card.name, card.version, card.provider.organization) == ("order", "2.1", "Acme")
    assert [(it.protocol_binding, it.protocol_version) for it in card.supported_interfaces] == [
        ("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3"), ("HTTP+JSON", "0.3"),
    ]  # fmt: skip
    assert {it.url for it in card.supported_interfaces} == {"https://agents.example/shop/a2a/order"}
    capabilities = card.capabilities
    assert (capabilities.streaming, capabilities.push_notifications, capabilities.extended_agent_card) == (
        True,
        True,
        False,
    )
    assert MessageToDict(capabilities.extensions[0].params)["order"]["input"]["required"] == ["count"]
    assert not card.security_schemes
    whole = await A2ACardResolver(http, site.url, "/.well-known/agent.json").get_agent_card()
    assert [skill.id for skill in whole.skills if "*/*" in skill.input_modes] == ["measure"]
    assert (await a2a_rpc(http, site.url, "GetExtendedAgentCard", {})).json()["error"]["code"] == -32004


async def test_cards_are_signed_and_the_extended_one_is_for_those_who_sign_in(make_app, serve, gate, http):
    key = ec.generate_private_key(ec.SECP256R1())
    verify = signing.create_signature_verifier(lambda kid, jku: key.public_key(), ["ES256"])

    async def extend(card, identity):
        card.description = f"For {identity.actor_id} ☃"
        return card

    bridge = A2ABridge(signer=signing.create_agent_card_signer(key, {"kid": "k", "alg": "ES256"}), extended_card=extend)
    with pytest.raises(SetupError, match="public_url"):
        await serve(make_app(bridges=[bridge]))
    site = await serve(
        add_tasks(make_app(bridges=[bridge], auth=StaticTokens(TOKENS), public_url="https://a.example"), gate)
    )
    card = await A2ACardResolver(http, site.url).get_agent_card(signature_verifier=verify)
    assert card.capabilities.extended_agent_card
    card.supported_interfaces[0].url = "https://evil.example"
    with pytest.raises(signing.InvalidSignaturesError):
        verify(card)
    extended = ParseDict((await a2a_rpc(http, site.url, "GetExtendedAgentCard", {})).json()["result"], a2a.AgentCard())
    verify(extended)
    assert extended.description == "For ann ☃"
    async with http_client(None) as nobody:
        assert (await a2a_rpc(nobody, site.url, "GetExtendedAgentCard", {})).status_code == 401
