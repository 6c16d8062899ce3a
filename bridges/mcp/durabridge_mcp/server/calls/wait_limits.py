"""How long a plain call waits for its task before it gives the task's id instead."""

import math
import re
from dataclasses import dataclass
from typing import Final

from starlette.datastructures import QueryParams
from starlette.types import Scope

from durabridge.contract import InvalidInput, Status


@dataclass(frozen=True, slots=True)
class WaitLimits:
    """`seconds` is the server's setting. `limit` comes from the client, which will time out soon after it."""

    seconds: float
    limit: float = math.inf

    @classmethod
    def of(cls, seconds: float, scope: Scope | None) -> "WaitLimits":
        """Hosts let their users set a server's URL and little else, so the limit is there: `/mcp?wait=4`."""
        asked = QueryParams(scope["query_string"]).get("wait") if scope and scope["query_string"] else None
        if asked is None:
            return cls(seconds)
        if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", asked):
            raise InvalidInput("The URL's wait must be a number of seconds, as in /mcp?wait=4.")
        return cls(seconds, float(asked))

    @property
    def longest(self) -> float:
        return min(self.seconds * 2, self.limit)

    def during(self, status: Status) -> float:
        """The seconds to wait, counted from the start of the call. It is longer while a person has to answer."""
        return self.longest if status.questions else min(self.seconds, self.limit)


ENDLESS: Final = WaitLimits(math.inf)
