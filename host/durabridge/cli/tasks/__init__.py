"""`durabridge tasks`: an operator's commands, straight on the store."""

from durabridge.cli.tasks.commands import tasks

__all__ = ["tasks"]
