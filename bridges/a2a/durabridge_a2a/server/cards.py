"""Agent cards, made from the app's catalogue."""

from collections.abc import Sequence
from typing import Final
from urllib.parse import urlsplit

from a2a import types as a2a
from a2a.utils.constants import PROTOCOL_VERSION_0_3, PROTOCOL_VERSION_1_0, TransportProtocol

from durabridge.contract import Identity, SetupError, TaskSpec
from durabridge.server import Scheme, Site, schemes_of
from durabridge_a2a import extensions
from durabridge_a2a.server.inbound import takes_files
from durabridge_a2a.server.options import Options

PATH: Final = "/a2a"
MODES: Final = ("text/plain", "application/json")
WITH_FILES: Final = (*MODES, "*/*")


class Cards:
    def __init__(self, site: Site, options: Options) -> None:
        if options.signer and not site.public_url:
            raise SetupError(
                "Signed cards need App(public_url=...), or anyone could have a URL of their choice signed."
            )
        if bool(options.provider) != bool(options.provider_url):
            raise SetupError("An A2A card's provider needs both provider and provider_url.")
        self.grpc_port: int | None = None  # once it is bound
        self._site = site
        self._options = options

    @property
    def _has_extended(self) -> bool:
        return self._options.extended_card is not None or bool(self._site.gateway.scoped_tasks())

    def plain(self, base_url: str | None, skill: str | None, identity: Identity | None = None) -> a2a.AgentCard:
        """With no identity, it has only what anybody may see."""
        return self._sign(self._build(base_url, skill, identity))

    async def extended(self, base_url: str | None, skill: str | None, identity: Identity) -> a2a.AgentCard | None:
        if not self._has_extended:
            return None
        card, extend = self._build(base_url, skill, identity), self._options.extended_card
        return self._sign(await extend(card, identity) if extend else card)

    def grpc_address(self, base_url: str | None) -> str:
        host = urlsplit(base_url or "").hostname or self._options.grpc_host
        return self._options.grpc_address or with_port(host, self.grpc_port)

    def _sign(self, card: a2a.AgentCard) -> a2a.AgentCard:
        return self._options.signer(card) if self._options.signer else card

    def _build(self, base_url: str | None, skill: str | None, identity: Identity | None) -> a2a.AgentCard:
        """The card of the whole app, or of one task as an agent of its own."""
        site, options = self._site, self._options
        only = site.gateway.spec(skill, identity) if skill else None
        specs: Sequence[TaskSpec] = [only] if only else site.gateway.catalogue(identity)
        default_takes_files = any(map(takes_files, specs[:1]))  # a message that names no skill goes to the first
        schemes = _security_schemes(schemes_of(site.auth))
        card = a2a.AgentCard(
            name=only.name if only else site.name,
            description=_describe(only) if only else site.description or _describe_only(specs) or site.name,
            version=site.version,
            documentation_url=options.documentation_url,
            icon_url=options.icon_url,
            supported_interfaces=self.interfaces(base_url or site.public_url, skill),
            capabilities=a2a.AgentCapabilities(
                streaming=True,
                push_notifications=site.gateway.takes_subscriptions,
                extended_agent_card=self._has_extended,
            ),
            security_schemes={name: scheme for name, (scheme, _) in schemes.items()},
            security_requirements=[_requirement(name, scopes) for name, (_, scopes) in schemes.items()],
            default_input_modes=WITH_FILES if default_takes_files else MODES,
            default_output_modes=MODES,
            skills=[
                a2a.AgentSkill(
                    id=spec.name,
                    name=spec.name,
                    description=_describe(spec),
                    tags=[spec.name],
                    input_modes=WITH_FILES if takes_files(spec) else MODES if default_takes_files else (),
                    security_requirements=[_requirement(name, spec.scopes) for name in schemes if spec.scopes],
                )
                for spec in specs
            ],
        )
        if options.provider:
            card.provider.CopyFrom(a2a.AgentProvider(organization=options.provider, url=options.provider_url))
        extensions.declare(card, specs)
        return card

    def interfaces(self, base_url: str | None, skill: str | None) -> list[a2a.AgentInterface]:
        urls = {}
        if base_url:
            url = base_url.rstrip("/") + PATH + (f"/{skill}" if skill else "")
            urls = {TransportProtocol.JSONRPC: url, TransportProtocol.HTTP_JSON: url}
        if self.grpc_port and not skill:  # a gRPC address has no path to name a task in
            urls[TransportProtocol.GRPC] = self.grpc_address(base_url)
        # Under both versions, or a 0.3 client rejects the card.
        return [
            a2a.AgentInterface(url=url, protocol_binding=binding, protocol_version=version)
            for version in (PROTOCOL_VERSION_1_0, PROTOCOL_VERSION_0_3)
            for binding, url in urls.items()
        ]


def with_port(host: str, port: int | None) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _security_schemes(schemes: Sequence[Scheme]) -> dict[str, tuple[a2a.SecurityScheme, Sequence[str]]]:
    """The ways to sign in, each with the scopes to ask for. A token from an issuer is a bearer token too."""
    found: dict[str, tuple[a2a.SecurityScheme, Sequence[str]]] = {}
    for scheme in schemes:
        described = a2a.SecurityScheme()
        if scheme.header:
            described.api_key_security_scheme.location = "header"
            described.api_key_security_scheme.name = scheme.header
        else:
            described.http_auth_security_scheme.scheme = "Bearer"
        found.setdefault(scheme.name, (described, scheme.scopes))
    issuers = [(it.issuer.rstrip("/"), it.scopes) for it in schemes if it.issuer]
    for number, (issuer, scopes) in enumerate(issuers, 1):
        described = a2a.SecurityScheme()
        described.open_id_connect_security_scheme.open_id_connect_url = f"{issuer}/.well-known/openid-configuration"
        found["openid" if number == 1 else f"openid{number}"] = (described, scopes)
    return found


def _requirement(scheme: str, scopes: Sequence[str]) -> a2a.SecurityRequirement:
    return a2a.SecurityRequirement(schemes={scheme: a2a.StringList(list=scopes)})


def _describe_only(specs: Sequence[TaskSpec]) -> str:
    """An app with one task is that task."""
    return specs[0].description if len(specs) == 1 else ""


def _describe(spec: TaskSpec) -> str:
    return spec.description or spec.name  # A2A requires a description
