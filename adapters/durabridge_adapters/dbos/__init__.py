"""DBOS workflows as tasks. `docs/guides/dbos.md` is the manual."""

from durabridge_adapters.dbos import channel
from durabridge_adapters.dbos.application import DBOSApplication
from durabridge_adapters.dbos.asks import Ask
from durabridge_adapters.workflows.bindings import BoundAnswer
from durabridge_adapters.workflows.channel import Decision

__all__ = ["Ask", "BoundAnswer", "DBOSApplication", "Decision", "channel"]
