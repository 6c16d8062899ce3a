"""One start or one reply, as the function of an action and its `reconcile`."""

from typing import Any

from durabridge import Done
from durabridge.drivers.errors import InDoubt, Refusal
from durabridge.drivers.interface import Operations
from durabridge.drivers.messages import REFUSED, Order, Reply, Report


class Link:
    """Records hold the name `Link.send`, so it must not change.

    The methods ignore `compared`. It is the action's argument only so that a replay can check that it is the same.
    """

    def __init__(self, driver: Operations, request: Order | Reply, idempotent: bool) -> None:
        self._driver = driver
        self._request = request
        self._idempotent = idempotent

    async def send(self, compared: Any) -> Report:
        driver, request = self._driver, self._request
        if isinstance(request, Order):
            return await driver.start(request)
        try:
            return await driver.answer(request) or driver.report_type()
        # Returned and not raised: if this is a second try, an error would leave the first in doubt.
        except Refusal as refusal:
            return driver.report_type(state=REFUSED, status=f"({refusal})")

    async def find(self, compared: Any) -> Done | None:
        try:
            report = await self._driver.find(self._request)
            if report is None and self._idempotent:
                report = await self.send(compared)
        except Exception as error:  # a failed search proves nothing about the request
            raise InDoubt(str(error)) from error
        return None if report is None else Done(report)
