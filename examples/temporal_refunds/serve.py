"""Serves the workflow over A2A, MCP and plain HTTP: `durabridge serve serve.py`."""

import os

from refunds import Refund

from durabridge import App
from durabridge_adapters.temporal import Ask, TemporalService

temporal = TemporalService(os.environ.get("TEMPORAL_ADDRESS", "127.0.0.1:7233"))
consent = Ask(Refund.pending, signal=Refund.decide, approval=True)

app = App("shop")
app.add(temporal.workflow(Refund.run, task_queue="shop", asks=[consent], public_errors=["BadClaim"]))
