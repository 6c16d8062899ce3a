"""A task's mail: the records through which answers, signals and verdicts reach its function from outside."""

import json
from collections.abc import Mapping

from durabridge.engine.task.header import Header
from durabridge.stores import Records


def answer_name(question_id: str) -> str:
    return f"answer {question_id}"


def signal_name(name: str) -> str:
    """Signals are named apart from answers, so that no client can deliver one."""
    return f"signal {name}"


def verdict_name(action: str) -> str:
    return f"verdict {action}"


def arrival_name(count: int) -> str:
    """Name the record that says which mail arrived, and when, as the header's count reached `count`."""
    return f"arrival {count}"


def arrivals_in(mail: Mapping[str, bytes]) -> dict[str, float]:
    notes = (json.loads(data) for name, data in mail.items() if name.startswith("arrival "))
    return {name: at for note in notes for name, at in note.items()}


def posted(header: Header, mail: Mapping[str, bytes], now: float) -> Records:
    arrival = {arrival_name(header.mail + 1): json.dumps(dict.fromkeys(mail, now)).encode()}
    return {("mail", name): data for name, data in {**mail, **arrival}.items()}
