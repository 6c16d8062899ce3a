"""Opens a store by its URL in ways that an app does not."""

import pytest

from durabridge import SetupError
from durabridge.stores import locate_store, open_store


async def refusal(url):
    with pytest.raises(SetupError) as caught:
        async with open_store(url):
            pass
    return str(caught.value)


def schema_of(url):
    return locate_store(url).schema


def open_bare(url):
    """With no wrapper, and so with no row of the wrapper's."""
    return locate_store(url).open(None, "create")
