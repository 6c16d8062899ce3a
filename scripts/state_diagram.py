"""Prints the state diagram of docs/reference/architecture.md from the lifecycle's table."""

from durabridge import State
from durabridge.engine.task.lifecycle import TRANSITIONS


def diagram():
    arrows = [f"{source} --> {target}" for source in State for target in State if target in TRANSITIONS[source]]
    return "\n    ".join(["```mermaid\nstateDiagram-v2", f"[*] --> {State.QUEUED}", *arrows]) + "\n```"


if __name__ == "__main__":
    print(diagram())
