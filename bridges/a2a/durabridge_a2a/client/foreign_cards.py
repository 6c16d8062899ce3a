"""Other agents' cards, as they are written in practice. Nothing here does I/O.

Many are written by hand, or by an SDK from before 0.3. The official parser refuses a whole card for one odd field,
and the official client takes only exact names of versions and transports. A call needs just an address, a transport
and a version, so those are read with tolerance, and any other field that does not fit is left out.
"""

import ipaddress
import re
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any, Final

import httpx
from a2a import types as a2a
from a2a.client.card_resolver import parse_agent_card
from a2a.client.errors import AgentCardResolutionError
from a2a.utils.constants import PROTOCOL_VERSION_0_3, PROTOCOL_VERSION_1_0, TransportProtocol
from google.protobuf.json_format import ParseError

MOST_PARTS_TRIED: Final = 2000
"""The most parts of an invalid card that are tried. Each one costs a parse."""

_BINDINGS: Final = {
    # A card that names no binding means JSON-RPC.
    **dict.fromkeys(("", "jsonrpc", "jsonrpc2", "jsonrpc20", "jsonrpchttp"), TransportProtocol.JSONRPC),
    **dict.fromkeys(("httpjson", "rest"), TransportProtocol.HTTP_JSON),
}


class UnusableCard(AgentCardResolutionError):
    """The text says what the card lacks."""


def read_card(document: Any) -> a2a.AgentCard:
    """Parses a card. Whatever the SDK can read is left as the SDK reads it, since signatures are checked on that."""
    fitting = _Sieve().keep(_respelled(document), lambda it: it) if isinstance(document, dict) else None
    if not fitting:
        raise UnusableCard("What it serves is not an agent card.")
    return parse_agent_card(deepcopy(fitting))


def has_doubtful_version(document: dict[str, Any]) -> bool:
    """Whether the card has the shape of one version and names another. Its author may have meant either."""
    major, minor = _version_in(str(document.get("protocolVersion")))
    interfaces = document.get("supportedInterfaces")
    if not (interfaces and isinstance(interfaces, list)):
        return major == 1
    has_own_versions = any(isinstance(it, dict) and it.get("protocolVersion") for it in interfaces)
    return major == 0 and minor > 0 and not has_own_versions


def usable_interfaces(card: a2a.AgentCard, found_at: httpx.URL) -> list[a2a.AgentInterface]:
    """The interfaces that we can call, spelled as the SDK's client expects. Raises `UnusableCard` if there are none."""
    usable, offered = [], []
    for interface in card.supported_interfaces:
        binding = _binding(interface.protocol_binding)
        version = _spoken_version(interface.protocol_version, binding)
        url = _address(interface.url, found_at)
        if binding and version and url:
            usable.append(
                a2a.AgentInterface(url=url, protocol_binding=binding, protocol_version=version, tenant=interface.tenant)
            )
        else:
            named = f"A2A {interface.protocol_version or '1.0'} over {interface.protocol_binding or 'JSONRPC'}"
            offered.append(f"{named} at an address that is not HTTP" if binding and version else named)
    if usable:
        return usable
    if not offered:
        raise UnusableCard(f"The card at {found_at} names no address: it has no url and no supportedInterfaces.")
    raise UnusableCard(
        f"The card at {found_at} offers only {', '.join(dict.fromkeys(offered))[:300]}. "
        "This client speaks 0.2 over JSONRPC, and 0.3 and 1.0 over JSONRPC or HTTP+JSON."
    )


def _respelled(document: dict[str, Any]) -> dict[str, Any]:
    """Moves the version and the interfaces to where the SDK looks for them. A valid card keeps its meaning."""
    card = {name: value for name, value in document.items() if value not in (None, [])}
    if "protocolVersion" in card:
        card["protocolVersion"] = str(card["protocolVersion"])
    interfaces = card.get("supportedInterfaces")
    if isinstance(interfaces, list):
        card["supportedInterfaces"] = [_respelled_interface(it) for it in interfaces if isinstance(it, dict)]
    return card


def _respelled_interface(interface: dict[str, Any]) -> dict[str, Any]:
    """Drafts of 1.0 kept 0.3's name for the binding."""
    if "transport" in interface and not {"protocolBinding", "protocol_binding"} & interface.keys():
        return {"protocolBinding": interface["transport"], **interface}
    return interface


def _binding(name: str) -> str | None:
    plain = re.sub(r"[\W_]", "", name.lower())
    return _BINDINGS.get(plain)


def _spoken_version(stated: str, binding: str | None) -> str | None:
    """The version to speak to an interface. 0.2 counts as 0.3, which has the same JSON-RPC methods. 0.1 does not."""
    match _version_in(stated) if stated else (1, 0):
        case (1, _):
            return PROTOCOL_VERSION_1_0
        case (0, minor) if minor >= 3 or (minor == 2 and binding == TransportProtocol.JSONRPC):
            return PROTOCOL_VERSION_0_3
    return None


def _version_in(text: str) -> tuple[int, int]:
    found = re.search(r"\bv?(\d{1,4})(?:\.(\d{1,4}))?", text, re.IGNORECASE)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def _address(stated: str, found_at: httpx.URL) -> str | None:
    """The URL to call. A server behind a proxy or in a container often states an address that only it can reach."""
    try:
        url = found_at.join(stated.strip())
    except (httpx.InvalidURL, ValueError):
        return None
    if not stated.strip() or url.scheme not in ("http", "https") or not url.host:
        return None
    # On one machine, another port may really be another server.
    is_own_view = _is_local(url.host) and (url.port == found_at.port or not _is_local(found_at.host))
    is_listening_address = url.host in ("0.0.0.0", "::")
    lost_tls = (url.scheme, url.host, url.port) == ("http", found_at.host, None) and found_at.scheme == "https"
    if is_own_view or is_listening_address or lost_tls:
        url = url.copy_with(scheme=found_at.scheme, host=found_at.host, port=found_at.port)
    return str(url)


def _is_local(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class _Sieve:
    """Keeps each part of a document that the SDK would take if it stood alone in a card."""

    def __init__(self) -> None:
        self._tries_left = MOST_PARTS_TRIED

    def keep(self, value: Any, as_card: Callable[[Any], Any], depth: int = 0) -> Any:
        """None if nothing of `value` fits. A skill's fields, at depth 3, are kept or dropped whole."""
        if self._fits(as_card(value)):
            return value
        kept: dict[str, Any] | list[Any]
        if isinstance(value, dict) and depth < 3:
            fields = {name: self._keep_field(name, it, as_card, depth) for name, it in value.items()}
            kept = {name: it for name, it in fields.items() if it is not None}
        elif isinstance(value, list) and depth < 2:
            items = (self.keep(item, lambda it: as_card([it]), depth + 1) for item in value)
            kept = [it for it in items if it is not None]
        else:
            return None
        return kept if self._fits(as_card(kept)) else None

    def _keep_field(self, name: str, value: Any, as_card: Callable[[Any], Any], depth: int) -> Any:
        return self.keep(value, lambda it: as_card({name: it}), depth + 1)

    def _fits(self, document: Any) -> bool:
        self._tries_left -= 1
        if self._tries_left < 0:
            raise UnusableCard("Its card has too many fields that are not valid A2A.")
        try:
            parse_agent_card(deepcopy(document))
        except (ParseError, ValueError, TypeError):
            return False
        return True
