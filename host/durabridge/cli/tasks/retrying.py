"""`durabridge tasks retry`, for one task or for all that a filter finds."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

import typer

from durabridge.cli.operating import on_store, operator_on, require_terminal, store_option, watch_command
from durabridge.cli.plain import brief, counted, say, say_json
from durabridge.cli.progress import progress_bar
from durabridge.contract import NotFound, TaskKey, WrongState
from durabridge.engine.inheritance.records import Choices
from durabridge.engine.operating import survey
from durabridge.engine.operating.retry import Retried, find_to_retry
from durabridge.stores import Damaged, Store


@dataclass(frozen=True, slots=True)
class Retrying:
    url: str
    by: str
    reason: str
    version: str | None
    choices: Choices
    is_dry: bool
    as_json: bool
    refused: dict[TaskKey, str] = field(default_factory=dict)

    async def one(self, store: Store, key: TaskKey) -> Retried:
        operator = operator_on(store, self.by)
        return await operator.retry(key, self.reason, is_dry=self.is_dry, version=self.version, **asdict(self.choices))

    def tell_of_one(self, it: Retried) -> None:
        if self.as_json:
            return say_json({"dry_run": self.is_dry, **asdict(it)})
        follow = [] if self.is_dry and it.is_new else [watch_command(it.retry, self.url)]
        return say([self._line(it), *follow])

    def many(self, wanted: survey.Filter, since: float | None, until: float, *, is_confirmed: bool) -> bool:
        """Returns False if some were refused. All are found first, so a retry that fails at once is left alone."""
        keys, children = on_store(self.url, lambda store: find_to_retry(store, wanted, since, until))
        if keys and not (self.is_dry or is_confirmed):
            require_terminal()
            typer.confirm(f"Retry {counted(len(keys), 'task')}?", abort=True, err=True)
        retried = on_store(self.url, lambda store: self._each(store, keys), writes=not self.is_dry)
        if self.as_json:
            refused = [{"id": key, "reason": reason} for key, reason in self.refused.items()]
            say_json({"dry_run": self.is_dry, "retried": retried, "refused": refused, "children": children})
        else:
            say(self._lines(retried, children))
        return not self.refused

    async def _each(self, store: Store, keys: Sequence[TaskKey]) -> list[Retried]:
        retried = []
        with progress_bar("Looking" if self.is_dry else "Retrying") as report:
            for done, key in enumerate(keys, 1):
                try:
                    retried.append(await self.one(store, key))
                except (WrongState, NotFound, Damaged) as refusal:
                    self.refused[key] = str(refusal)
                report(done, len(keys))
        return retried

    def _lines(self, retried: Sequence[Retried], children: int) -> Iterator[str]:
        yield from map(self._line, retried)
        yield from (f"Task {key} cannot be retried. {reason}" for key, reason in self.refused.items())
        yield f"{'Would retry' if self.is_dry else 'Retried'} {counted(len(retried), 'task')}."
        if children:
            yield (
                f"Left out: {counted(children, 'child task')}. A child is retried with the task at its root, "
                "so filter by that one's name. `durabridge tasks show` names a child's parent."
            )

    def _line(self, it: Retried) -> str:
        if not it.is_new:
            return f"Task {it.id} was already retried as {it.retry}.{self._way_out(it)}"
        start = f"from {brief(repr(it.goes_on_from))}" if it.goes_on_from else "after them"
        again = f" Undone, and so dispatched again: {brief(', '.join(it.undone), 300)}." if it.undone else ""
        said = "would be retried" if self.is_dry else f"is retried as {it.retry}"
        failures = f" It keeps {counted(it.kept_failures, 'failure')}." if it.kept_failures else ""
        return f"Task {it.id} {said}. It keeps {counted(it.kept, 'step')}, and goes on {start}.{failures}{again}"

    def _way_out(self, it: Retried) -> str:
        if it.queued_for is None:
            return " If that one has failed too, retry that one."
        return (
            f" That one waits for a worker with version {it.queued_for}. For another version, run "
            f"`durabridge tasks cancel {it.retry}{store_option(self.url)}` and then "
            f"`durabridge tasks retry {it.retry} --version VERSION{store_option(self.url)}`."
        )
