"""A workflow's result or error, also where plain unpickling would lose it or change it.

An application that is run as a script pickles its classes as those of `__main__`, which here is another program.
And an exception is unpickled by calling its class with its message, which fails or doubles the message if the class
builds that from other parameters. Whatever cannot be read here, such as another format, is left to the client.
"""

import base64
import inspect
import io
import pickle
from contextlib import suppress
from functools import partial
from typing import Any

from dbos import DBOSClient, PortableWorkflowError
from dbos import error as errors


def result_of(client: DBOSClient, workflow_id: str, module: str | None) -> Any:
    """`module` is the workflow's, as it was imported here. Raises if the result cannot be deserialized."""
    with suppress(Exception):
        return _unpickled(client, workflow_id, module)
    return client.retrieve_workflow(workflow_id).get_result()


def errors_of(client: DBOSClient, workflow_id: str, module: str | None) -> list[tuple[str, str]]:
    """The name and the text of its error, and of each cause. There are none if it cannot be deserialized."""
    with suppress(Exception):
        return _causes(_unpickled(client, workflow_id, module))
    error = client.retrieve_workflow(workflow_id).get_status().error
    return _causes(error) if isinstance(error, BaseException) else []


def _causes(error: BaseException) -> list[tuple[str, str]]:
    name = error.name if isinstance(error, PortableWorkflowError) else type(error).__name__
    last_try = error.errors[-1:] if isinstance(error, errors.DBOSMaxStepRetriesExceeded) else []
    return [(name, str(error)), *(it for cause in last_try for it in _causes(cause))]


def _unpickled(client: DBOSClient, workflow_id: str, module: str | None) -> Any:
    """Unpickles the stored result or error. The client has no public method that gives the stored text."""
    _, output, error, form = client._sys_db._read_workflow_result_row(workflow_id) or (None,) * 4
    if form != "py_pickle":
        raise pickle.UnpicklingError("It is not pickled.")
    return _Unpickler(base64.b64decode(error or output or ""), module).load()


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, main: str | None) -> None:
        super().__init__(io.BytesIO(data))
        self._main = main or "__main__"

    def find_class(self, module: str, name: str, /) -> Any:
        found = super().find_class(self._main if module == "__main__" else module, name)
        is_plain_error = getattr(found, "__reduce__", None) is BaseException.__reduce__
        if is_plain_error and inspect.isfunction(found.__init__):
            return partial(found.__new__, found)  # which sets its `args`. Its attributes follow in the pickle
        return found
