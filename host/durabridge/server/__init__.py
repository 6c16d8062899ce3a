"""Authentication, request guards, plugin loading and ASGI assembly."""

from durabridge.server import loopback
from durabridge.server.auth import AnyOf, ApiKeys, Scheme, StaticTokens, schemes_of
from durabridge.server.bridges import Bridge, Plugin, Sink, Site, find_plugins
from durabridge.server.doorkeeper import Doorkeeper, credentials_in, seconds_to_answer
from durabridge.server.guard import headers_of, identity_of, is_guarded, keep_alive
from durabridge.server.host_app import HostApp
from durabridge.server.jwt_auth import JWTAuth
from durabridge.server.operators import Operator, Operators
from durabridge.server.refusals import Refusal
from durabridge.server.service import Service, serving
from durabridge.server.sinks import Sinks

__all__ = [
    "AnyOf",
    "ApiKeys",
    "Bridge",
    "Doorkeeper",
    "HostApp",
    "JWTAuth",
    "Operator",
    "Operators",
    "Plugin",
    "Refusal",
    "Scheme",
    "Service",
    "Sink",
    "Sinks",
    "Site",
    "StaticTokens",
    "credentials_in",
    "find_plugins",
    "headers_of",
    "identity_of",
    "is_guarded",
    "keep_alive",
    "loopback",
    "schemes_of",
    "seconds_to_answer",
    "serving",
]
