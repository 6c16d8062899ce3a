"""The control bridge: plain HTTP for tasks that are already admitted."""

from durabridge_control.routes import ControlBridge

__all__ = ["ControlBridge"]
