"""`docs/reference/contract.md` has all of the contract, so that nobody needs our source to implement it."""

import dataclasses
import inspect
import re

import pytest

from durabridge import contract
from durabridge.server import Refusal
from tests.processes import ROOT

PAGE = (ROOT / "docs/reference/contract.md").read_text()
CLASSES = [it for name in contract.__all__ if isinstance(it := getattr(contract, name), type)]
PROTOCOLS = [it for it in CLASSES if it.__module__ == contract.protocols.__name__]
# These are for authenticators, task functions, sinks and schedules. No host builds or reads one.
OTHERS = {"Credentials", "Ask", "Delivery", "Tick"}
RECORDS = [it for it in CLASSES if dataclasses.is_dataclass(it) and it.__name__ not in {*OTHERS, "Hints"}]


def rows_under(heading):
    section = PAGE.partition(f"\n### {heading}\n")[2].partition("\n#")[0]
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in re.findall(r"^\| `.*", section, re.M)]


def default_of(field):
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


@pytest.mark.parametrize("record", RECORDS)
def test_a_record_has_every_field_in_order_with_its_default(record):
    rows = rows_under(f"`{record.__name__}`")
    listed = [
        (name, eval(default, dict(vars(contract))) if default else dataclasses.MISSING) for name, default, _ in rows
    ]
    assert listed == [(field.name, default_of(field)) for field in dataclasses.fields(record)]
    assert all(meaning for *_, meaning in rows)


def test_every_state_and_hint_is_there():
    assert [state for state, _ in rows_under("`State`")] == list(contract.State)
    assert all(f"`{field.name}`" in PAGE for field in dataclasses.fields(contract.Hints))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_protocol_has_every_method_with_its_parameters(protocol):
    assert f"`{protocol.__name__}`" in PAGE
    for name, method in vars(protocol).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            spellings = re.findall(rf"`(?:async )?{name}\((.*?)\)`", PAGE)
            listed = [re.findall(r"(?:^|, )(\w+)", it) for it in spellings]
            assert list(inspect.signature(method).parameters)[1:] in listed, name


def status_of(error):
    arguments = (1, 2) if error is contract.CursorOutOfRange else ()
    return Refusal.of(error(*arguments)).status


def test_every_error_is_there_with_its_status():
    listed = {}
    for names, _, statuses in rows_under("Errors"):
        listed |= zip(re.findall(r"\w+", names), map(int, statuses.split(",")), strict=True)
    errors = [it for it in CLASSES if contract.RequestError in it.__bases__]
    assert listed == {it.__name__: status_of(it) for it in errors}
