"""What a server offers, for people and for scripts."""

from collections.abc import Iterator
from typing import Any

from durabridge.cli.call import schemas
from durabridge.contract import TaskSpec
from durabridge.drivers.terminal import Offer


def as_text(offer: Offer, protocol: str) -> str:
    lines = [f"{offer.name} ({protocol.upper()})".strip()]
    lines += _paragraph(offer.description, offer.name, "")
    for task in offer.tasks:
        lines += ["", task.name, *_paragraph(task.description, task.name, "  ")]
        lines += (f"    {line}" for line in parameters(task))
    return "\n".join(lines) + "\n"


def as_json(offer: Offer, protocol: str) -> dict[str, Any]:
    tasks = [
        {"name": it.name, "description": it.description, "input": it.input_schema, "output": it.output_schema}
        for it in offer.tasks
    ]
    return {"name": offer.name, "description": offer.description, "protocol": protocol, "tasks": tasks}


def parameters(task: TaskSpec) -> Iterator[str]:
    root = task.input_schema
    for name, field in schemas.fields(root).items():
        line = f"{name}: {schemas.kind(field, root)}"
        if name not in root.get("required", ()):
            default = field.get("default")
            line += " (optional)" if default in (None, "") else f" (default {schemas.spell(default)})"
        yield f"{line}  {' '.join(str(field.get('description', '')).split())}".rstrip()


def _paragraph(description: str, name: str, indent: str) -> list[str]:
    """The first paragraph, unless it only repeats the name, as a card does when there is no description."""
    first = description.strip().partition("\n\n")[0]
    return [] if first == name else [indent + line.strip() for line in first.splitlines()]
