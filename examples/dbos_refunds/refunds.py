"""A DBOS application, which knows nothing of durabridge. Run it with `python refunds.py`."""

import os
import threading

from dbos import DBOS

DATABASE = os.environ.get("DBOS_SYSTEM_DATABASE_URL", "sqlite:///shop.sqlite")


class BadClaim(Exception):
    pass


@DBOS.step()
def pay_back(order: str, cents: int) -> str:
    return f"Refunded {cents} cents for {order}."


@DBOS.workflow()
def refund(order: str, cents: int) -> str:
    """Refund an order, once someone has agreed."""
    if cents <= 0:
        raise BadClaim("There is nothing to refund.")
    DBOS.set_event("pending", f"Refund {cents} cents for {order}?")
    if not DBOS.recv("decision", timeout_seconds=7 * 86_400):
        return "Not refunded."
    return pay_back(order, cents)


if __name__ == "__main__":
    DBOS(config={"name": "shop", "system_database_url": DATABASE})
    DBOS.launch()
    threading.Event().wait()
