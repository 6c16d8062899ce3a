"""What a check of a deployment finds."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Finding:
    """With a `fault`, tasks are stuck or could be lost. A `warning` may well be intended."""

    level: Literal["ok", "warning", "fault"]
    check: str
    text: str
