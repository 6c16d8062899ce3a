"""Ownership checks and projections, done once for every protocol."""

from durabridge.gateway.gateway import Gateway, wake
from durabridge.gateway.views import INTERNAL_ERROR, TaskView

__all__ = ["INTERNAL_ERROR", "Gateway", "TaskView", "wake"]
