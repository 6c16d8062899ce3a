"""What can go wrong around a commit."""

from enum import Enum


class Fault(Enum):
    FAILS_BEFORE = "fails before the commit"
    REPLY_LOST = "committed, but the reply was lost"
    LANDS_LATE = "times out, and is committed later"
    DIES_BEFORE = "the worker dies before the commit"
    DIES_AFTER = "the worker dies after the commit"
    PAUSES_BEFORE = "the worker pauses past its lease, and then commits"
    PAUSES_AFTER = "the worker commits, pauses past its lease, and then goes on"
    OUTAGE = "committed, and then the store is down for longer than a lease"
    SHUTDOWN = "the worker is told to stop during the commit"

    def __repr__(self):
        return f"Fault.{self.name}"
