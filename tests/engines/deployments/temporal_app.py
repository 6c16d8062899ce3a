import os

from temporal_fixtures import SOON, WORKFLOWS, WithChannel

from durabridge import App
from durabridge_adapters.temporal import TemporalService

temporal = TemporalService(os.environ["TEMPORAL_ADDRESS"])
options = {"task_queue": "conformance", "public_errors": ["Told"], "poll_seconds": 1, "start": {"task_timeout": SOON}}

app = App("conformance")
for it in WORKFLOWS:
    app.add(temporal.workflow(it.run, channel=issubclass(it, WithChannel), **options))
