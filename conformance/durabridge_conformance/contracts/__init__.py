"""pytest suites for people who implement an interface. `docs/guides/hosts.md` shows how to use them."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.host", f"{__name__}.store")

from durabridge_conformance.contracts.host import HostContract  # noqa: E402
from durabridge_conformance.contracts.store import StoreContract  # noqa: E402

__all__ = ["HostContract", "StoreContract"]
