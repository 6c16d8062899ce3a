"""What the checks start. Any server can offer the fixtures: `docs/reference/checks.md` specifies them."""

from dataclasses import dataclass, field
from typing import Any, Final

ECHO: Final = "conformance_echo"
COUNT: Final = "conformance_count"
WAIT: Final = "conformance_wait"
ASK: Final = "conformance_ask"
FAIL: Final = "conformance_fail"
ACT: Final = "conformance_act"
FIXTURES: Final = (ECHO, COUNT, WAIT, ASK, FAIL, ACT)

# A host passes its contract without these.
EXPIRE: Final = "conformance_expire"
REFER: Final = "conformance_refer"
UNDO: Final = "conformance_undo"
FURTHER_FIXTURES: Final = (EXPIRE, REFER, UNDO)

TIMES: Final = frozenset({"pause", "seconds"})  # the arguments that --pace stretches
MAX_SECONDS: Final = 3600

# Fixtures put these where no client may see them: in a step's result and an action's arguments, and in an exception.
PRIVATE_VALUE: Final = "conformance-private-value"
PRIVATE_ERROR: Final = "conformance-private-error"

UNDER_WAY: Final = "Under way."
PUBLIC_ERROR: Final = "The task failed, as it was asked to."


@dataclass(frozen=True, slots=True)
class Job:
    """`text` is for an A2A agent that takes no data part."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    text: str | None = None
