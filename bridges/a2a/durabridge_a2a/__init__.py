"""The A2A bridge: each task is a skill, served through a2a-sdk's own dispatchers."""

import a2a.server.routes  # noqa: F401  # first, because the SDK's 0.3 modules import it in a circle

from durabridge_a2a.plugin import A2ABridge

__all__ = ["A2ABridge"]
