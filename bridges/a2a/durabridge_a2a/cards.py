"""Agent cards, made from the app's catalogue."""

from collections.abc import Sequence
from typing import Final

from a2a import types as a2a
from a2a.utils.constants import PROTOCOL_VERSION_1_0, TransportProtocol

from durabridge.contract import TaskSpec
from durabridge.server import Site, schemes_of

MODES: Final = ("text/plain", "application/json")


def build_card(site: Site, url: str, only: TaskSpec | None = None) -> a2a.AgentCard:
    """The card of the whole app, or of one task as an agent of its own."""
    specs: Sequence[TaskSpec] = [only] if only else site.gateway.catalogue()
    card = a2a.AgentCard(
        name=only.name if only else site.name,
        description=_describe(only) if only else site.description or site.name,
        version=site.version,
        supported_interfaces=[
            a2a.AgentInterface(
                url=url, protocol_binding=TransportProtocol.JSONRPC, protocol_version=PROTOCOL_VERSION_1_0
            )
        ],
        capabilities=a2a.AgentCapabilities(streaming=True, push_notifications=False),
        default_input_modes=MODES,
        default_output_modes=MODES,
        skills=[
            a2a.AgentSkill(id=spec.name, name=spec.name, description=_describe(spec), tags=[spec.name])
            for spec in specs
        ],
    )
    for scheme in schemes_of(site.auth):
        described = card.security_schemes[scheme.name]
        if scheme.header:
            described.api_key_security_scheme.CopyFrom(a2a.APIKeySecurityScheme(location="header", name=scheme.header))
        else:
            described.http_auth_security_scheme.scheme = "Bearer"
        card.security_requirements.add().schemes[scheme.name].SetInParent()
    return card


def _describe(spec: TaskSpec) -> str:
    return spec.description or spec.name  # A2A requires a description
