"""Many tasks as a table, a line for each."""

from collections.abc import Iterable, Iterator

from durabridge.cli.plain import brief, counted, span, table
from durabridge.contract import State
from durabridge.engine.operating.inspection import TaskSummary


def listing(tasks: Iterable[TaskSummary], now: float) -> Iterator[str]:
    return table([["ID", "STATE", "FOR", "NAME", "OWNER", ""], *(_row(it, now) for it in tasks)])


def _row(task: TaskSummary, now: float) -> list[str]:
    notes = [
        task.title and f'"{brief(task.title, 80)}"',
        task.due_at is not None and now - task.due_at >= 1 and f"due for {span(now - task.due_at)}",
        task.due_at is not None and task.due_at > now and not task.leased and f"wakes in {span(task.due_at - now)}",
        task.questions and brief(f"asks {', '.join(task.questions)}", 60),
        task.limits and brief(f"waits for the limit {', '.join(task.limits)}", 60),
        task.signals and brief(f"awaits {', '.join(task.signals)}", 60),
        task.crashes and not task.state.is_terminal and f"died {counted(task.crashes, 'time')}",
        task.ending_as and f"will end {task.ending_as}",
        task.state != State.BLOCKED and brief(task.text, 60),
    ]
    name = f"{task.name}@{task.version}"
    owner = brief(f"{task.tenant}/{task.actor}")
    return [task.id, task.state, span(now - task.updated_at), name, owner, "; ".join(it for it in notes if it)]
