"""The A2A bridge: each task is a skill, served through a2a-sdk's routes."""

from durabridge_a2a.routes import A2ABridge

__all__ = ["A2ABridge"]
