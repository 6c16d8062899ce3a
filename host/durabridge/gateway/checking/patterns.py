"""Matching a schema's patterns at a known cost.

Most patterns run on Rust's `regex`, in linear time. It is also pydantic's engine, so both agree on what `\\w` means.
Look-arounds and back-references need an engine that backtracks. That is given a small allowance first and then larger
ones, each paid for from the budget.

A model may ask for Python's `re`, which cannot be stopped once it runs. Its pattern is therefore tried here first, with
every repetition forced to backtrack as it will there.
"""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, Final

from jsonschema_rs import (
    Draft202012Validator,
    FancyRegexOptions,
    RegexOptions,
    ValidationError,
    ValidationErrorKind,
)

from durabridge.gateway.checking.budget import InputBudget, TooCostly
from durabridge.gateway.checking.misfits import shortened

PYTHON_PATTERN: Final = "x-python-pattern"
"""The keyword of a pattern that Python's `re` will run."""

ALLOWANCES: Final = (8, 64, 512, 4_096, 32_768, 262_144)
_BACKTRACKS_IN_A_STEP: Final = 2
_MAX_COMPILED_BYTES: Final = 2**21
"""A larger automaton, such as that of `\\w{1,255}`, takes too long to build."""
_CHARACTERS_IN_A_STEP: Final = 8
_SQUARED_CHARACTERS_IN_A_STEP: Final = 400

_ESCAPE: Final = re.compile(r"\\.", re.DOTALL)
_ESCAPE_CLASS_OR_REPEAT: Final = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|((?:[*+]|\{[\d,]+\})[?+]?)", re.DOTALL)
_LOOKS_AROUND: Final = re.compile(r"\(\?<?[=!]|\\[1-9k]|\(\?P=")


class Pattern:
    """A compiled pattern. Making one raises ValueError if no engine can read the source."""

    def __init__(self, source: str, *, as_python: bool = False) -> None:
        self.source = source
        self._may_rescan = bool(_LOOKS_AROUND.search(source))
        self._linear = None
        spelled = _for_rust(source)
        if not as_python:
            with suppress(ValueError):
                self._linear = _compile(spelled, RegexOptions(size_limit=_MAX_COMPILED_BYTES, syntax="engine"))
                return
            with suppress(ValueError):
                self._backtracking = _by_allowance(spelled)
                return
        self._backtracking = _by_allowance(_ESCAPE_CLASS_OR_REPEAT.sub(_with_backtracking, spelled))

    def matches(self, text: str, budget: InputBudget) -> bool:
        if self._linear:
            return self._linear.is_valid(text)
        try:
            return self._backtrack(text, budget)
        except TooCostly:
            raise TooCostly(f"It takes too long to match against the pattern '{shortened(self.source)}'") from None

    def _backtrack(self, text: str, budget: InputBudget) -> bool:
        budget.spend(len(text) // _CHARACTERS_IN_A_STEP)
        if self._may_rescan:  # at each character it may read all the rest, which does not count as backtracking
            budget.spend(len(text) ** 2 // _SQUARED_CHARACTERS_IN_A_STEP)
        for allowance, validator in self._backtracking:
            if allowance > ALLOWANCES[0]:
                budget.spend(allowance // _BACKTRACKS_IN_A_STEP)
            try:
                validator.validate(text)
            except ValidationError as error:
                if isinstance(error.kind, ValidationErrorKind.Pattern):
                    return False
            else:
                return True
        raise budget.exceeded()


@lru_cache(maxsize=512)
def pattern_for(source: str, *, as_python: bool = False) -> Pattern:
    return Pattern(source, as_python=as_python)


def backtracking(allowance: int) -> FancyRegexOptions:
    return FancyRegexOptions(backtrack_limit=allowance, size_limit=_MAX_COMPILED_BYTES, syntax="engine")


def _by_allowance(source: str) -> list[tuple[int, Draft202012Validator]]:
    return [(allowance, _compile(source, backtracking(allowance))) for allowance in ALLOWANCES]


def _for_rust(source: str) -> str:
    """Python's `\\Z` is Rust's `\\z`, and in Rust `\\<` and `\\>` are the edges of a word."""
    spellings = {r"\Z": r"\z", r"\<": "<", r"\>": ">"}
    return _ESCAPE.sub(lambda escape: spellings.get(escape[0], escape[0]), source)


def _with_backtracking(token: re.Match[str]) -> str:
    """Add a look-ahead that always matches after a repetition, or the engine would run it without backtracking."""
    return token[0] + r"(?![^\s\S])" if token[1] else token[0]


def _compile(source: str, options: Any) -> Draft202012Validator:
    return Draft202012Validator({"pattern": source}, pattern_options=options, offline=True)
