"""Temporal workflows as tasks. `docs/guides/temporal.md` is the manual."""

from temporalio import workflow

# Workflows import `Channel`, and the sandbox need not load all this anew.
with workflow.unsafe.imports_passed_through():
    from durabridge_adapters.temporal.asks import Ask
    from durabridge_adapters.temporal.channel import Channel
    from durabridge_adapters.temporal.service import TemporalService
    from durabridge_adapters.workflows.bindings import BoundAnswer
    from durabridge_adapters.workflows.channel import Decision

__all__ = ["Ask", "BoundAnswer", "Channel", "Decision", "TemporalService"]
