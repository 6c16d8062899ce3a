"""The exceptions that end a check or a whole run, and the assertions that checks make."""


class Failed(Exception):
    """The deployment did not do what was `expected`."""

    def __init__(self, expected: str, got: str = "") -> None:
        super().__init__(expected, got)
        self.expected = expected
        self.got = got


class Skipped(Exception):
    """The text completes "This check needs …"."""


class NotOffered(Exception):
    """The server does not offer this binding, which is not a failure."""


class CannotRun(Exception):
    """The run cannot start or go on. The message tells the user what to change."""


def expect(condition: object, expected: str, got: object = "") -> None:
    if not condition:
        raise Failed(expected, got if isinstance(got, str) else repr(got))


def expect_equal(got: object, wanted: object, what: str) -> None:
    expect(got == wanted, f"{what}: {wanted!r}", repr(got))
