"""An engine in memory, whose one job stands wherever a test puts it, and its driver."""

from durabridge.drivers import Driver, Lost, Report


class Engine(Driver):
    address = "memory:job"
    idempotent = True

    def __init__(self, **options):
        vars(self).update(options)
        self.orders, self.answers, self.cancels, self.looks = [], [], 0, 0
        self.text, self.now, self.stops_at_once = "", {}, True
        self.faults = {}  # by operation: errors to raise, before it takes effect or, in a list, after

    def shows(self, *questions, **fields):
        self.now = {"questions": questions, **fields}

    def _do(self, operation, effect=lambda: None):
        fault = self.faults[operation].pop(0) if self.faults.get(operation) else None
        if not isinstance(fault, Exception):
            effect()
        if fault:
            raise fault[0] if isinstance(fault, list) else fault

    async def start(self, order):
        self._do("start", lambda: self.orders.append(order))
        return Report(order.id)

    async def observe(self, last):
        self.looks += 1
        self._do("observe")
        if last.task_id not in [it.id for it in self.orders]:
            raise Lost("No such job.")
        return Report(new_text=self.text[last.cursor or 0 :], cursor=len(self.text), **self.now)

    async def answer(self, reply):
        self._do("answer", lambda: self.answers.extend(reply.answers))

    async def cancel(self, last):
        self._do("cancel")
        self.cancels += 1
        if self.stops_at_once:
            self.shows(state="canceled")
        return True
