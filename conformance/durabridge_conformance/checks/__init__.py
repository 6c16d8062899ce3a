"""Every check. An id is public: never rename one, or use one for something else."""

# Importing a module registers its checks, so the order here is that of the reports.
# ruff: noqa: F401
# isort: off
from durabridge_conformance.checks import lifecycle, questions, isolation, leaks, retries, streams, agreement, restarts
from durabridge_conformance.checks import webhooks, a2a_rules, mcp_rules, plain_calls, control_rules
from durabridge_conformance.checks.registry import CHECKS, Check

__all__ = ["CHECKS", "Check"]
