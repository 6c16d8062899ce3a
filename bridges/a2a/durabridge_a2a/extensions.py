"""What a durabridge card says beyond A2A's own fields: written into our cards, and read from other agents'."""

from collections.abc import Sequence
from typing import Any, Final

from a2a import types as a2a

from durabridge.contract import TaskSpec
from durabridge_a2a.numbers import to_wire
from durabridge_a2a.records import read_data

SCHEMAS: Final = "urn:durabridge:a2a:skill-schemas:1"
IDEMPOTENT: Final = "urn:durabridge:a2a:idempotent-send:1"


def declare(card: a2a.AgentCard, specs: Sequence[TaskSpec]) -> None:
    # A skill has no field for a schema.
    schemas = card.capabilities.extensions.add(uri=SCHEMAS, description="JSON Schemas, by skill id.")
    schemas.params.update(
        {spec.name: to_wire({"input": spec.input_schema, "output": spec.output_schema}) for spec in specs}
    )
    card.capabilities.extensions.add(uri=IDEMPOTENT, description="A repeated messageId does nothing new.")


def schemas_in(card: a2a.AgentCard) -> dict[str, Any]:
    return next((read_data(it.params) for it in card.capabilities.extensions if it.uri == SCHEMAS), {})


def is_idempotent(card: a2a.AgentCard) -> bool:
    return any(it.uri == IDEMPOTENT for it in card.capabilities.extensions)
