"""What is stored of an error."""

from typing import Literal, TypeAlias

from pydantic import BaseModel

from durabridge.engine.errors import Rejected, TaskError

Visibility: TypeAlias = Literal["private", "public", "rejection"]


class Kept(BaseModel, frozen=True):
    """One argument or attribute of an error, stored in one of four ways.

    Data is stored as its `exact` form, and another error as an `error`. For any other object, the name of its `type`
    and its public `scalars` are stored, to make a stand-in from. If none of these is possible, `why` gives the reason.
    """

    exact: str | None = None
    error: "StoredError | None" = None
    type: str = ""
    scalars: dict[str, str] | None = None
    why: str = ""


class StoredProblem(BaseModel, frozen=True):
    """One entry of a pydantic ValidationError."""

    type: str
    loc: tuple[str | int, ...]
    msg: str
    input: Kept
    context: dict[str, Kept] | None = None


class StoredError(BaseModel, frozen=True):
    """One error. `classes` names its class and then its ancestors, and `members` are those of a group."""

    classes: tuple[str, ...]
    message: str
    visibility: Visibility = "private"
    place: str = ""
    args: tuple[Kept, ...] = ()
    attributes: dict[str, Kept] = {}
    cause: "StoredError | None" = None
    title: str = ""
    members: tuple["StoredError", ...] = ()
    problems: tuple[StoredProblem, ...] = ()
    hides_input: bool = False


class Failure(BaseModel, frozen=True):
    """How an attempt failed. Version 0.1.0 stored no `place` and no `original`."""

    error_type: str
    message: str
    traceback: str
    visibility: Visibility
    place: str = ""
    original: StoredError | None = None


def visibility_of(cls: type) -> Visibility:
    if issubclass(cls, Rejected):
        return "rejection"
    return "public" if issubclass(cls, TaskError) else "private"


Kept.model_rebuild()
StoredProblem.model_rebuild()
