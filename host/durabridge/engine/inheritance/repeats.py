"""Keeps a retry from doing an old child's actions again through a child with other arguments."""

from durabridge.contract import TaskKey
from durabridge.engine.inheritance.records import SpareChild, Spares, stem


class WouldRepeat(Exception):
    """Its text is the problem that the retry is blocked with."""


def child_for(spares: Spares, name: str, branch: str, reached: set[str], root: TaskKey) -> SpareChild | None:
    """For a call that no earlier task made: the old child that stands in for it, or None to start a new one."""
    if spares.changed_children == "start":
        return None
    alike = [
        child
        for other, child in spares.children.items()
        if child.has_acted and child.on_the_way and not {other, child.key} & reached and stem(other) == stem(name)
    ]
    if spares.changed_children == "keep":
        own = [child for child in alike if child.branch == branch]
        if own and own[0].has_completed:
            return own[0]
        alike = own
    if alike:
        raise WouldRepeat(
            f"The child {name!r} is not started, since it could repeat an action.\n"
            f"The earlier child {alike[0].key} had other arguments, and has done an action that was not undone. "
            f"To go on, run `durabridge tasks cancel {root}` and then `durabridge tasks retry {root}` with "
            "`--changed-children keep` to use the results of such children if they completed, "
            "or with `--changed-children start` to start new ones, which do all of their own actions."
        )
    return None
