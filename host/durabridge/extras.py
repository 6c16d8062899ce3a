"""Whether an extra is installed in versions that we work with, and what to tell someone if it is not."""

from collections.abc import Collection
from functools import cache
from importlib import metadata

from packaging.requirements import Requirement

from durabridge.contract import SetupError


def require_extra(what: str, extra: str) -> None:
    """Call this before importing what the extra brings: a wrong version fails in ways that do not name the cause."""
    if reason := why_unusable(what, extra):
        raise SetupError(reason)


def why_unusable(
    what: str, extra: str, distribution: metadata.Distribution | None = None, *, ignoring: Collection[str] = ()
) -> str | None:
    """Sentences that begin with `what`. The extra is durabridge's own, unless `distribution` is given."""
    wrong_versions = []
    is_complete = True
    for requirement in _requirements(extra, distribution):
        if requirement.name in ignoring:
            continue
        try:
            installed = metadata.version(requirement.name)
        except metadata.PackageNotFoundError:
            is_complete = False
            continue
        if not requirement.specifier.contains(installed, prereleases=True):
            bounds = ",".join(sorted(map(str, requirement.specifier), reverse=True))  # the floor first
            wrong_versions.append(f"{requirement.name}{bounds}, but {installed} is installed")
    if is_complete and not wrong_versions:
        return None
    need = ", and ".join(wrong_versions) or f"the extra [{extra}], which is not installed"
    return f"{what} needs {need}. From the project's folder: pip install '.[{extra}]'"


@cache
def _requirements(extra: str, distribution: metadata.Distribution | None) -> list[Requirement]:
    declared = (distribution or metadata.distribution("durabridge")).requires or ()
    return [it for it in map(Requirement, declared) if _is_added_by(extra, it)]


def _is_added_by(extra: str, requirement: Requirement) -> bool:
    marker = requirement.marker
    return marker is not None and marker.evaluate({"extra": extra}) and not marker.evaluate({"extra": ""})
