"""One start or one reply, as the function of an action and its `reconcile`."""

from typing import Any

from durabridge import Done
from durabridge.drivers.errors import InDoubt, Refusal
from durabridge.drivers.interface import Operations
from durabridge.drivers.messages import REFUSED, Order, Reply, Report


class Link:
    """Actions are recorded with the name `Link.send`, and with the argument that the driver wants `compared`."""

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
        except Refusal as refusal:  # as a result, since the error of a second try would leave the first in doubt
            return driver.report_type(state=REFUSED, status=f"({refusal})")

    async def find(self, compared: Any) -> Done | None:
        try:
            report = await self._driver.find(self._request)
            if report is None and self._idempotent:
                report = await self.send(compared)
        except Exception as error:  # the search failed, which says nothing of the request
            raise InDoubt(str(error)) from error
        return None if report is None else Done(report)
