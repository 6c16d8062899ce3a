"""A model call's tokens and their cost, reported to the budgets."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import genai_prices
from genai_prices.data_snapshot import get_snapshot

from durabridge import Context, TaskError, spend

get_snapshot()  # it is slow to load, so not during the first call, on the event loop


@dataclass(frozen=True, slots=True)
class Price:
    """Dollars for a million tokens."""

    input: float | str | Decimal
    output: float | str | Decimal


@dataclass(frozen=True, slots=True)
class Usage:
    """`input` includes the tokens that were read from a cache or written to one, and `output` those of reasoning."""

    model: str
    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    provider: str | None = None


def report(ctx: Context, usage: Usage, prices: Mapping[str, Price]) -> None:
    spend(tokens=usage.input + usage.output, input_tokens=usage.input, output_tokens=usage.output)
    cost = _cost(usage, prices)
    if cost is not None:
        spend(usd=cost)
    elif "usd" in ctx.budgeted_units:  # or the budget would never run out
        raise TaskError(
            f"This agent has a budget in usd, but the price of the model {usage.model!r} is not known. "
            "Its operator can set one with prices=."
        )


def _cost(usage: Usage, prices: Mapping[str, Price]) -> Decimal | None:
    # A provider often answers with the name that was asked for and a date after it.
    names = [name for name in prices if usage.model.startswith(name)]
    if names:
        price = prices[max(names, key=len)]
        return (usage.input * Decimal(str(price.input)) + usage.output * Decimal(str(price.output))) / 1_000_000
    counts = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
    )
    # A gateway that speaks one provider's protocol may serve the models of another.
    for provider in dict.fromkeys([usage.provider, None]):
        with suppress(LookupError):
            return genai_prices.calc_price(counts, usage.model, provider_id=provider).total_price
    return None
