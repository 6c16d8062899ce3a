"""A schedule as the app declares it, and the times at which it ticks."""

import hashlib
import json
import math
import re
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, Final, NotRequired, TypedDict
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from durabridge.contract import Identity, InvalidInput, SetupError
from durabridge.engine.catalogue.registry import Registry
from durabridge.engine.schedules.rows import schedule_key
from durabridge.engine.task.header import owner_of

LEAST_CATCH_UP: Final = 60
"""`catch_up` cannot be less, since every tick is a little late, and after a crash it waits for a lease to expire."""


class ScheduleOptions(TypedDict):
    owner: Identity
    zone: NotRequired[str]
    arguments: NotRequired[Mapping[str, Any] | None]
    name: NotRequired[str | None]
    overlap: NotRequired[bool]
    catch_up: NotRequired[float | timedelta]


class Schedule:
    def __init__(
        self,
        registry: Registry,
        task: object,
        cron: str,
        *,
        owner: Identity,
        zone: str = "UTC",
        arguments: Mapping[str, Any] | None = None,
        name: str | None = None,
        overlap: bool = False,
        catch_up: float | timedelta = 3600,
    ) -> None:
        try:
            self.task = registry.named(task).spec.name
        except (LookupError, TypeError) as error:
            raise SetupError(f"A schedule needs a task that is already registered. {error}") from None
        self.name = self.task if name is None else name
        self.owner = owner
        self.cron = cron
        self.zone = zone
        self.overlap = overlap
        self.catch_up = catch_up.total_seconds() if isinstance(catch_up, timedelta) else catch_up
        try:
            self._check_options()
            self._arguments = _as_json({} if arguments is None else arguments)
            self._zone = _zone(zone)
            self._minutes, self._seconds = _parse(cron)
            if self.first_tick(time.time()) is None:
                raise ValueError(f"{cron!r} names no time that will ever come.")
        except ValueError as error:
            raise self._fault(error) from None
        self.check_against(registry)
        self.key = schedule_key(owner_of(owner), self.name)
        whole = [self.task, cron.split(), zone, self._arguments, sorted(owner.scopes), overlap, self.catch_up]
        self.digest = hashlib.sha256(json.dumps(whole).encode()).hexdigest()[:16]

    @property
    def arguments(self) -> dict[str, Any]:
        """A new copy each time, since a host may change them."""
        return dict(json.loads(self._arguments))

    def check_against(self, registry: Registry) -> None:
        """Check the owner and arguments against the task's latest version, which may be registered later."""
        definition = registry.latest[self.task]
        lacking = sorted(set(definition.spec.scopes) - set(self.owner.scopes))
        if lacking:
            raise self._fault(f"Its owner lacks scopes that {self.task} needs. Pass Identity(..., scopes={lacking}).")
        try:
            definition.check(self.arguments)
        except InvalidInput as error:
            raise self._fault(error) from None

    def ticks(self, since: float) -> Iterator[float]:
        """Yield the ticks at or after `since`.

        cronsim applies cron's rules for daylight saving only to five fields, so the seconds are added here.
        """
        latest = -math.inf
        for minute in CronSim(self._minutes, datetime.fromtimestamp(since - 61, self._zone)):
            for tick in (minute.timestamp() + second for second in self._seconds):
                if tick >= since and tick > latest:
                    latest = tick
                    yield tick

    def first_tick(self, since: float) -> float | None:
        return next(self.ticks(since), None)

    def _check_options(self) -> None:
        if not (isinstance(self.name, str) and re.fullmatch(r"[A-Za-z0-9_.-]{1,128}", self.name)):
            raise ValueError("Its name must be 1 to 128 ASCII letters, digits, _, . or -.")
        if not isinstance(self.owner, Identity):
            raise ValueError(f"Its owner must be an Identity(tenant_id, actor_id), not {self.owner!r}.")
        if not isinstance(self.overlap, bool):
            raise ValueError(f"overlap is True or False, not {self.overlap!r}.")
        if not (isinstance(self.catch_up, int | float) and LEAST_CATCH_UP <= self.catch_up < math.inf):
            raise ValueError(f"catch_up is a number of seconds from {LEAST_CATCH_UP} up, not {self.catch_up!r}.")

    def _fault(self, why: object) -> SetupError:
        return SetupError(f"The schedule {self.name!r} cannot run. {why}")


def _as_json(arguments: Mapping[str, Any]) -> str:
    try:
        return json.dumps({**arguments}, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Its arguments must be a dict of JSON data, as a client would send them: {error}.") from None


def _zone(name: str) -> tzinfo:
    if name == "UTC":  # which needs no zone data
        return UTC
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        if not available_timezones():
            raise ValueError("This machine has no time zone data. Install it with: pip install tzdata") from None
        raise ValueError(f"{name!r} is not the name of a time zone, such as 'Europe/Lisbon'.") from None


def _parse(cron: str) -> tuple[str, list[int]]:
    """Split a cron expression into its last five fields, and the seconds within each of their minutes."""
    try:
        seconds = CronSim(str(cron), datetime.now(UTC)).seconds
    except CronSimError as error:
        raise ValueError(f"{cron!r} is not a cron expression, such as '0 9 * * mon-fri': {error}.") from None
    return " ".join(cron.split()[-5:]), sorted(seconds)
