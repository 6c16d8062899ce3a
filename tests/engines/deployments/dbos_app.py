import os

from dbos_fixtures import WORKFLOWS

from durabridge import App
from durabridge_adapters.dbos import DBOSApplication

application = DBOSApplication(os.environ["DBOS_SYSTEM_DATABASE_URL"])

app = App("conformance")
for it in WORKFLOWS:
    app.add(application.workflow(it, channel=True, public_errors=["Told"], poll_seconds=1))
