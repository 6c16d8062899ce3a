"""The control bridge: tasks over plain HTTP, and the web console."""

from durabridge_control.plugin import ControlBridge

__all__ = ["ControlBridge"]
