"""A changed copy of a frozen dataclass.

`dataclasses.replace` goes through every field in Python, twice. A header and its task have dozens, and are copied at
every commit, so that would be a large part of a step's cost. This copies the instance's dictionary instead, so the
class must have no slots.
"""

from typing import TYPE_CHECKING

__all__ = ["revised"]

if TYPE_CHECKING:  # so that the names and types of the changes are checked
    from dataclasses import replace as revised
else:

    def revised(original, /, **changes):
        twin = object.__new__(type(original))
        object.__setattr__(twin, "__dict__", original.__dict__ | changes)
        return twin
