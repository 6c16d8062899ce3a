"""Authentication, request guards, plugin loading and ASGI assembly."""

from durabridge.server.auth import AnyOf, ApiKeys, StaticTokens, schemes_of
from durabridge.server.bridges import Bridge, Plugin, Site, find_plugins
from durabridge.server.guard import identity_of, refusal
from durabridge.server.jwt_auth import JWTAuth
from durabridge.server.service import Service, serving

__all__ = [
    "AnyOf",
    "ApiKeys",
    "Bridge",
    "JWTAuth",
    "Plugin",
    "Service",
    "Site",
    "StaticTokens",
    "find_plugins",
    "identity_of",
    "refusal",
    "schemes_of",
    "serving",
]
