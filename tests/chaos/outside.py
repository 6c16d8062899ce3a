"""The world that tasks act on: a bank, a webhook receiver and a witness.

It lives in the driver, where no fault reaches.
"""

import random

from tests.chaos.protocols import a2a_event

REFUSED_WEBHOOKS = 0.02


class Outside:
    def __init__(self, history, seed):
        self._history = history
        self._chance = random.Random(f"outside {seed}")
        self._paid = {}

    def __call__(self, path, headers, body):
        match path.split("/")[1:]:
            case ["hook", number]:
                if self._chance.random() < REFUSED_WEBHOOKS:
                    return 503, None
                event = {"id": int(headers["x-event-id"].rpartition(".")[2]), **a2a_event(body)}
                self._history.tasks[int(number)].note("webhook", event=event)
            case ["pay"]:
                return 200, self._settle("dispatched", *body, paid=True)
            case ["find"]:  # voids what it does not find, since a paused worker may still be about to send it
                return 200, self._settle("reconciled", *body, paid=False)
            case ["refund"]:
                self._history.tasks[body[0]].note("undone", action=body[1])
            case ["enter" | "leave" as kind]:
                self._history.tasks[body[0]].note(kind, word=body[1])
            case ["child"]:
                self._history.tasks[body[0]].note("child", index=body[1], depth=body[2], key=body[3])
            case ["tick"]:
                self._history.fleet.note("tick", tick=body[0], key=body[1])
            case ["dropped-wake"]:
                self._history.fleet.note("dropped wake")
            case _:
                return 404, None
        return 200, None

    def _settle(self, kind, number, action, paid):
        """The first word on a payment stands. Every call is noted, whatever it changes."""
        paid = self._paid.setdefault((number, action), paid)
        self._history.tasks[number].note(kind, action=action, paid=paid)
        return paid
