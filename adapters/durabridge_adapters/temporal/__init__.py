"""Temporal workflows as tasks. `docs/temporal.md` is the manual."""

from temporalio import workflow

with (
    workflow.unsafe.imports_passed_through()
):  # workflows import `Channel`, and the sandbox need not load all this anew
    from durabridge_adapters.temporal.asks import Ask
    from durabridge_adapters.temporal.channel import Channel
    from durabridge_adapters.temporal.service import TemporalService
    from durabridge_adapters.workflows.channel import Decision

__all__ = ["Ask", "Channel", "Decision", "TemporalService"]
