"""What was seen from outside the store, as plain data in the order of its arrival.

| a task's fact | fields | |
|---|---|---|
| acknowledged | key | a send got this task id |
| read | via, state, text | `text` is None where the protocol shows none |
| stream | via, start, events | one connection; `start` is the A2A snapshot that it began with |
| answered, canceled | via, taken | |
| dispatched, reconciled | action, paid | `paid` says whether the bank has taken the payment |
| deciding | action, approved | noted before the decision is sent |
| enter, leave | word | an attempt at a limited step |
| child | index, depth, key | it has begun; `index` is the operation's place in the script |
| child audit | index, depth, ending | read after the last fault |
| undone | action | |
| webhook | event | one that the receiver accepted |
| surprise | what | a reply that is neither a success nor a retryable error |
| retry, stuck | after; exactly | only for whoever reads the history |
| gave up | | the client's patience ran out |
| audit | state, text, events | the task and its journal, read after the last fault |

An event has `state`, or `text` and `append`, or `message`; and `id` where the protocol gives it.
"""

import json
import time
from dataclasses import asdict

TERMINAL = {"completed", "failed", "rejected", "canceled"}


class Log:
    def __init__(self):
        self.facts = []

    def note(self, kind, **fields):
        self.facts.append({"at": round(time.time(), 3), "kind": kind, **fields})

    def of(self, *kinds):
        return [fact for fact in self.facts if fact["kind"] in kinds]


class TaskLog(Log):
    def __init__(self, plan):
        super().__init__()
        self.plan = plan

    @property
    def key(self):
        return next((fact["key"] for fact in self.of("acknowledged")), None)

    @property
    def audit(self):
        return next(iter(self.of("audit")), None)


class History:
    """The `fleet` has each `fault`, each `tick` and each `surprise` from a process.

    Then it is `calm`, and at last it has what was `listed`, unless the run is `cut short`.
    """

    def __init__(self, plans):
        self.tasks = [TaskLog(plan) for plan in plans]
        self.fleet = Log()

    def write(self, path):
        """As JSON lines: the fleet's facts, then one line for each task."""
        with path.open("w") as file:
            print(json.dumps({"facts": self.fleet.facts}), file=file)
            for task in self.tasks:
                print(json.dumps({"plan": asdict(task.plan), "facts": task.facts}), file=file)
