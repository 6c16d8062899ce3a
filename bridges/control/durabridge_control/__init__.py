"""The control bridge: plain HTTP for tasks that are already admitted."""

from durabridge_control.plugin import ControlBridge

__all__ = ["ControlBridge"]
