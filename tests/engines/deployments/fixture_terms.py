"""What the conformance fixtures on both engines have in common."""

import os
import secrets
from pathlib import Path

PROCESS = secrets.token_hex(4)
UNDER_WAY = "Under way."
PUBLIC_ERROR = "The task failed, as it was asked to."
PRIVATE_ERROR = "conformance-private-error"
PRIVATE_VALUE = "conformance-private-value"


class Told(Exception):
    """An error for clients."""


def mark(workflow_id):
    """The effect of `conformance_act`. Returns how many times it has been had."""
    with (Path(os.environ["MARKS"]) / workflow_id).open("a") as file:
        file.write("x")
    return marks(workflow_id)


def marks(workflow_id):
    file = Path(os.environ["MARKS"]) / workflow_id
    return file.stat().st_size if file.exists() else 0


def verdict(decision):
    return "approved" if decision else "expired" if decision.expired else "denied"
