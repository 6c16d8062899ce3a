"""Writing a signal without holding the event loop."""

from collections import deque
from collections.abc import Collection, Mapping
from typing import Any

from durabridge.contract import InvalidInput
from durabridge.engine.values.classes import state_of
from durabridge.engine.values.codec import record_signal
from durabridge.gateway.checking import (
    CONTAINER_STEPS,
    MAX_STEPS,
    InputBudget,
    TooCostly,
    afford_to_parse,
    steps_to_write,
    within_budget,
)


async def signal_text(value: Any, max_steps: int = MAX_STEPS) -> str:
    """Call `record_signal`. Raises `InvalidInput` for a value that its task could not read back quickly."""

    def record(budget: InputBudget) -> str:
        _pay_for(value, budget)
        text = record_signal(value)
        afford_to_parse(text, InputBudget(max_steps))  # a model's form holds more values than its fields
        return text

    try:
        return await within_budget(record, max_steps)
    except TooCostly as error:
        raise InvalidInput(f"The signal is too large. {error}.") from None


def _pay_for(value: Any, budget: InputBudget) -> None:
    """Charge the budget for walking a value, which need not be JSON and may even contain itself."""
    waiting, seen = [value], set()
    while waiting:
        part = waiting.pop()
        if part is None or isinstance(part, str | float | type):
            continue
        if isinstance(part, int):
            budget.spend(steps_to_write(part))
        elif id(part) not in seen:
            seen.add(id(part))
            inner = _parts_of(part)
            budget.spend(CONTAINER_STEPS - 1 + len(inner))
            waiting += inner


def _parts_of(value: Any) -> Collection[Any]:
    if isinstance(value, Mapping):
        return value.values()
    return value if isinstance(value, list | tuple | set | frozenset | deque) else state_of(value).values()
