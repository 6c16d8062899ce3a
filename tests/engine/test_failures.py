"""A step's error, stored and rebuilt."""

import asyncio
import copy
import json
import subprocess
import sys
import threading
import traceback
import urllib.error
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

import httpx2
import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, SecretStr, ValidationError
from pydantic_core import PydanticCustomError

from durabridge import Denied, Rejected, StepFailed, TaskError
from durabridge.engine.errors import StepError, StepRejected, headline
from durabridge.engine.failures import Failure, failure_of, rebuild


class SoldOut(Exception):
    def __init__(self, *, sku, price):
        super().__init__(f"{sku} is sold out")
        self.sku, self.price = sku, price


@dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Slotted(Exception):
    __slots__ = ("code",)


class Refusal(TaskError):
    pass


def raised(error):
    """Takes an error, or a function that raises one."""
    try:
        if callable(error):
            error()
        raise error
    except BaseException as caught:
        return caught


def stored(error):
    return failure_of(raised(error)).model_dump_json(exclude_defaults=True)


def rebuilt(error):
    return rebuild("s", Failure.model_validate_json(stored(error)))


def slotted():
    error = Slotted()
    error.code = 5
    return error


@pytest.mark.parametrize(
    ("original", "attributes"),
    [
        (KeyError(("a", 1)), ""),
        (lambda: open("/no/such/file"), "errno strerror filename filename2"),  # noqa: SIM115
        (ConnectionResetError(104, "reset"), "errno"),
        (TimeoutError(), "errno"),
        (MemoryError(), ""),
        (lambda: b"\xff".decode(), "encoding object start end reason"),
        (lambda: json.loads("{"), "msg doc pos lineno colno"),
        (lambda: compile("(", "file", "exec"), "msg filename lineno"),
        (ModuleNotFoundError("no", name="x"), "name msg"),
        (subprocess.CalledProcessError(2, ["ls", "x"], b"out", b"\xff"), "returncode cmd stdout stderr"),
        (asyncio.IncompleteReadError(b"a", 2), "partial expected"),
        (SoldOut(sku="A1", price=Decimal("1.10")), "sku price"),
        (Frozen(7), "code"),
        (slotted(), "code"),
        (Denied("bob", "no"), "by reason expired"),
        (httpx2.ConnectTimeout("slow"), ""),
    ],
)
def test_an_error_keeps_its_class_text_and_data(original, attributes):
    original = raised(original)
    error = rebuilt(original)
    assert isinstance(error, StepFailed)
    assert (error.step, error.error_type, error.message) == ("s", type(original).__name__, str(original))
    assert type(error.__cause__) is type(original)
    for it in (error, error.__cause__):
        assert isinstance(it, type(original))
        assert (it.args, str(it), repr(it)) == (original.args, str(original), repr(original))
        for name in attributes.split():
            assert getattr(it, name) == getattr(original, name)


def test_a_response_becomes_a_stand_in():
    request = httpx2.Request("GET", "http://127.0.0.1/", headers={"Authorization": "hunter2"})
    response = httpx2.Response(429, request=request, text="Slow down")
    error = rebuilt(response.raise_for_status)
    assert isinstance(error, httpx2.HTTPStatusError)
    assert (error.response.status_code, error.response.text, error.request.method) == (429, "Slow down", "GET")
    with pytest.raises(AttributeError, match=r"Response were kept.*'headers'"):
        _ = error.response.headers
    assert "hunter2" not in stored(response.raise_for_status)


def test_a_body_that_has_not_been_read_is_left_unread():
    read = []

    class Response:
        status = 500
        text = property(read.append)

    assert rebuilt(ValueError(Response())).args[0].status == 500
    assert not read


def test_an_error_within_an_error_is_rebuilt_too():
    error = rebuilt(urllib.error.URLError(ConnectionRefusedError(111, "refused")))
    assert (type(error.reason), error.reason.errno) == (ConnectionRefusedError, 111)


def test_what_was_not_kept_says_why():
    original = ValueError()
    vars(original).update(body="x" * 10**6, locks=[threading.Lock()], key=SecretStr("hunter2"), code=5)
    error = rebuilt(original)
    assert error.code == 5
    assert "hunter2" not in stored(original)
    with pytest.raises(AttributeError, match="'body': it was too large"):
        _ = error.body
    with pytest.raises(AttributeError, match="'locks': it could not be stored"):
        _ = error.locks


def test_an_attribute_of_the_original_wins_over_ours():
    original = ValueError("400: bad")
    original.message = "bad"
    assert (rebuilt(original).message, str(rebuilt(original))) == ("bad", "400: bad")


def test_the_chain_of_causes_is_kept_and_a_loop_in_it_ends():
    outer, inner = ValueError("outer"), KeyError("inner")
    outer.__cause__, inner.__cause__ = inner, outer
    cause = rebuilt(outer).__cause__
    assert (type(cause), type(cause.__cause__), cause.__cause__.__cause__) == (ValueError, KeyError, None)


def test_except_star_matches_the_members_of_a_group():
    group = ExceptionGroup("many", [KeyError("a"), ExceptionGroup("inner", [SoldOut(sku="A1", price=1)])])
    error = rebuilt(group)
    assert (isinstance(error, StepFailed), str(error)) == (True, str(group))
    caught = []
    try:
        raise error
    except* KeyError as keys:
        caught.append(keys.exceptions[0].args)
    except* SoldOut as sold:
        caught.append(sold.exceptions[0].exceptions[0].sku)
    assert caught == [("a",), "A1"]


def test_a_huge_group_keeps_a_member_of_each_class():
    error = rebuilt(ExceptionGroup("many", [*(ValueError("x" * 500) for _ in range(2000)), KeyError()]))
    assert len(error.exceptions) < 2000
    assert error.subgroup(KeyError)


@pytest.mark.parametrize("hide", [False, True])
def test_a_validation_error_keeps_its_errors(hide):
    def odd(number):
        raise PydanticCustomError("odd", "{number} is odd", {"number": number})

    class Order(BaseModel):
        model_config = ConfigDict(hide_input_in_errors=hide)
        count: int
        name: str
        even: Annotated[int, AfterValidator(odd)]
        checked: Annotated[str, AfterValidator(int)]

    original = raised(lambda: Order(count="many", even=3, checked="x"))
    error = rebuilt(original)
    assert isinstance(error, ValidationError)
    assert isinstance(error, StepFailed)
    assert (repr(error.errors()), error.title, str(error)) == (repr(original.errors()), "Order", str(original))
    assert repr(error) == repr(original)


def test_every_namesake_of_a_local_class_matches():
    def make():
        class Local(LookupError):
            pass

        return Local

    first = make()
    failure = failure_of(first("gone"))
    later = [make(), make()]
    assert all(isinstance(rebuild("s", failure), cls) for cls in (first, *later))


def test_a_class_that_is_gone_gives_its_ancestor_and_imports_nothing():
    text = stored(type("Gone", (KeyError,), {"__module__": "absent"})("a")).replace("absent:", "tabnanny:")
    error = rebuild("s", Failure.model_validate_json(text))
    assert (isinstance(error, KeyError), error.error_type) == (True, "Gone")
    assert "tabnanny" not in sys.modules


def test_a_class_from_a_script_is_found_in_its_module():
    text = stored(Frozen(1)).replace(f"{__name__}:", "__main__:")
    assert isinstance(rebuild("s", Failure.model_validate_json(text)), Frozen)


def test_a_final_class_gives_its_ancestor():
    class Final(KeyError):
        def __init_subclass__(cls):
            raise TypeError("final")

    error = rebuilt(Final("a"))
    assert (isinstance(error, KeyError), type(error.__cause__)) == (True, Final)


class Both(ValueError, asyncio.CancelledError):
    pass


@pytest.mark.parametrize(
    "original",
    [SystemExit(3), asyncio.CancelledError(), StopIteration(1), Both(), BaseExceptionGroup("", [SystemExit()])],
)
def test_an_error_never_passes_for_a_signal(original):
    error = rebuilt(original)
    assert error.error_type == type(original).__name__
    assert not isinstance(error, SystemExit | asyncio.CancelledError | StopIteration)


@pytest.mark.parametrize(
    ("original", "public", "rejection"),
    [(KeyError(), False, False), (Refusal(), True, False), (Rejected(), True, True)],
)
def test_only_a_task_error_is_public(original, public, rejection):
    error = rebuilt(original)
    assert (isinstance(error, StepError), isinstance(error, TaskError)) == (public, public)
    assert (isinstance(error, StepRejected), isinstance(error, Rejected)) == (rejection, rejection)


def test_private_text_stays_private_when_its_class_has_become_public():
    text = stored(Frozen(1)).replace(":Frozen", ":Refusal")
    assert not isinstance(rebuild("s", Failure.model_validate_json(text)), TaskError)


def test_the_headline_has_the_place_and_the_note_has_the_traceback():
    def explode():
        raise KeyError("payload")

    error = rebuilt(explode)
    line = explode.__code__.co_firstlineno + 1
    assert headline(error) == f"Step 's' failed: KeyError at {__file__}:{line}, in explode"
    assert "Step 's' failed. Traceback" in "".join(traceback.format_exception(error))


def test_a_failure_of_the_first_release_is_rebuilt_as_it_was():
    failure = Failure(error_type="KeyError", message="'a'", traceback="Traceback", visibility="private")
    error = rebuild("s", failure)
    assert (type(error), str(error)) == (StepFailed, "Step 's' failed with KeyError: 'a'")
    assert (error.__notes__, headline(error)) == (["Traceback"], "Step 's' failed with KeyError")


def test_a_rebuilt_error_can_be_stored_again_copied_and_raised_through_a_context_manager():
    @contextmanager
    def scope():
        yield

    error = rebuild("outer", failure_of(rebuilt(Frozen(7))))
    assert (error.step, error.code, copy.copy(error).code) == ("outer", 7, 7)
    with pytest.raises(Frozen), scope():
        raise error


def test_a_broken_or_huge_error_is_stored_all_the_same():
    class Broken(Exception):
        def __str__(self):
            raise RuntimeError

        def __getattr__(self, name):
            raise RuntimeError

    assert isinstance(rebuilt(Broken()), Broken)
    huge = ValueError("\udc80" * 10**6, *["y" * 20_000] * 500)
    vars(huge).update({f"a{index}": list(range(5000)) for index in range(50)})
    assert len(stored(huge).encode()) < 300_000
