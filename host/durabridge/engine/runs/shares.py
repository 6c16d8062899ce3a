"""How tenants, and the owners within one, share a fixed number of slots: a worker's, or its threads.

Nothing that has a slot is ever put out of it, so room for a newcomer must be kept free beforehand. One rule does that:
a tenant may take a slot only while it holds less than `ROOM` times as many as are free. Alone, it gets nine in ten.
Two floods get the same each, and leave less. Whoever holds little is far from the bound, and starts at once.

The owner's own slots count a little extra, so that the same happens among the owners of one tenant. A slot that is
held with a weight of 2 counts as half. When several may take a slot, it goes to the one that holds least.
"""

import math
from collections import OrderedDict
from collections.abc import Hashable
from typing import Final

from durabridge.stores import Owner

ROOM: Final = 12
OWNERS_PART: Final = 1 / 4


class Shares:
    """Counts who holds slots, and keeps the line of waiting owners. The caller keeps the work that they wait with."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._slots: dict[Hashable, tuple[Owner, float]] = {}
        self._loads: dict[Owner | str | None, tuple[int, float]] = {}  # slots and load: by owner, by tenant, and in all
        self._line: OrderedDict[str, OrderedDict[Owner, None]] = OrderedDict()

    @property
    def free(self) -> int:
        return self._capacity - len(self._slots)

    @property
    def has_line(self) -> bool:
        return bool(self._line)

    def hold(self, holder: Hashable, owner: Owner, weight: float = 1) -> None:
        """Count a slot as this holder's. A second call for the same holder replaces the first."""
        self.release(holder)
        self._slots[holder] = (owner, 1 / weight)
        self._count(owner, 1, 1 / weight)

    def release(self, holder: Hashable) -> None:
        if holder in self._slots:
            owner, load = self._slots.pop(holder)
            self._count(owner, -1, -load)

    def join(self, owner: Owner) -> None:
        self._line.setdefault(owner.tenant, OrderedDict())[owner] = None

    def leave(self, owner: Owner) -> None:
        owners = self._line.get(owner.tenant, OrderedDict())
        owners.pop(owner, None)
        if not owners:
            self._line.pop(owner.tenant, None)

    def may_go_ahead(self, owner: Owner | None) -> bool:
        """Whether this owner can have a slot without joining the line. With None, whether any owner could."""
        if owner is None:
            return not self._line and self._allows(self._load(None) * (1 + OWNERS_PART))
        is_waiting = owner in self._line.get(owner.tenant, ())
        return not is_waiting and self._allows(self.pressure(owner)) and self._first() is None

    def call_next(self) -> Owner | None:
        """Return the waiting owner who gets a slot now, if any, and move it to the back of the line."""
        owner = self._first()
        if owner:
            self._line.move_to_end(owner.tenant)
            self._line[owner.tenant].move_to_end(owner)
        return owner

    def _first(self) -> Owner | None:
        """Find the waiting owner who holds least. Stopping at one who holds nothing bounds the search by the slots."""
        first, least = None, math.inf
        for owners in self._line.values() if self.free > 0 else ():
            for owner in owners:
                pressure = self.pressure(owner)
                if pressure < least:
                    first, least = owner, pressure
                if owner not in self._loads:
                    break
            if not least:
                break
        return first if self._allows(least) else None

    def pressure(self, owner: Owner) -> float:
        if owner not in self._loads:  # its first slot, which many busy colleagues must not keep from it
            return self._load(owner.tenant) / 2
        return self._load(owner.tenant) + OWNERS_PART * self._load(owner)

    def _allows(self, pressure: float) -> bool:
        mean_weight = len(self._slots) / self._load(None) if self._slots else 1
        return pressure * mean_weight < ROOM * self.free

    def _load(self, of: Owner | str | None) -> float:
        return self._loads.get(of, (0, 0))[1]

    def _count(self, owner: Owner, slots: int, load: float) -> None:
        for of in (owner, owner.tenant, None):
            slots_before, load_before = self._loads.pop(of, (0, 0))
            if slots_before + slots:
                self._loads[of] = (slots_before + slots, load_before + load)
