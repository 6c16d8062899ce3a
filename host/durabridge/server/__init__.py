"""Authentication, request guards, plugin loading and ASGI assembly."""

from durabridge.server.auth import StaticTokens
from durabridge.server.bridges import Bridge, Site, find_plugins
from durabridge.server.guard import identity_of, refusal
from durabridge.server.service import Service, serving

__all__ = ["Bridge", "Service", "Site", "StaticTokens", "find_plugins", "identity_of", "refusal", "serving"]
