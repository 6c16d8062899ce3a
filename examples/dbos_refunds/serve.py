"""Serves the workflow over A2A, MCP and plain HTTP: `durabridge serve serve.py`."""

from refunds import DATABASE, refund

from durabridge import App
from durabridge_adapters.dbos import Ask, DBOSApplication

shop = DBOSApplication(DATABASE)
consent = Ask("pending", topic="decision", approval=True)

app = App("shop")
app.add(shop.workflow(refund, asks=[consent], public_errors=["BadClaim"]))
