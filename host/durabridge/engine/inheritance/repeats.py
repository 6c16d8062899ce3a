"""Keeps a retry from doing an old child's actions again through a child with other arguments."""

from durabridge.contract import TaskKey
from durabridge.engine.inheritance.records import SpareChild, Spares, stem


class WouldRepeat(Exception):
    """A retry would repeat a child's work. The text blocks the retry or, in cleanup, is the call's error."""


def child_for(spares: Spares, name: str, branch: str, reached: set[str], root: TaskKey) -> SpareChild | None:
    """Find an earlier child to stand in for a call that no earlier task made. None means to start a new one."""
    if spares.changed_children == "start":
        return None
    alike = [
        child
        for other, child in spares.children.items()
        if child.on_the_way and not {other, child.key} & reached and stem(other) == stem(name)
    ]
    own = [child for child in alike if child.branch == branch] if spares.changed_children == "keep" else []
    # With no old child in its own branch, a call may be that of any other branch, which has moved.
    acted = next((child for child in own or alike if child.has_acted), None)
    if acted is None:
        return None
    if own and own[0].has_completed:
        return own[0]
    raise WouldRepeat(
        f"The child {name!r} is not started, since it could repeat an action.\n"
        f"The earlier child {acted.key} had other arguments, and has done an action that was not undone. "
        f"To go on, run `durabridge tasks cancel {root}` and then `durabridge tasks retry {root}` with "
        "`--changed-children keep` to use the result of a completed child that was in the same place, "
        "or with `--changed-children start` to start new ones, which do all of their own actions."
    )
