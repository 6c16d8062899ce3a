"""The DBOS application of test_dbos.py."""

import asyncio
import os
import sys
import threading
import time
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from dbos import DBOS, DBOSConfiguredInstance, pydantic_args_validator
from pydantic import BaseModel, Field, SecretStr

from durabridge_adapters.dbos import channel


@dataclass
class Trip:
    city: str
    day: date


class Ticket(BaseModel):
    code: str = Field(pattern="^[A-Z]+$")


class OutOfStock(Exception):
    pass


@DBOS.workflow(name="PlanTrip")
def plan(trip: Trip) -> Trip:
    """Plans a trip."""
    return Trip(trip.city.upper(), trip.day.replace(day=1))


@DBOS.dbos_class()
class Counter(DBOSConfiguredInstance):
    @DBOS.workflow()
    def greet(self, guest: str) -> str:
        return f"{guest} at {self.config_name}"


NORTH = Counter("north")


@DBOS.workflow()
def shout(fields: dict) -> str:
    DBOS.set_event("stage", "Listening.")
    DBOS.write_stream("words", fields["text"])
    DBOS.write_stream("words", {"private": True})
    DBOS.set_event("pending", "More?")
    DBOS.write_stream("words", DBOS.recv("word", 600).upper())
    DBOS.set_event("stage", "Waiting for a payment.")
    DBOS.recv("payment", 600)


@DBOS.workflow()
def quiz(rounds: int = 1, *, prompt: str = "Round {}?") -> list[str]:
    """It never clears its event."""
    answers = []
    for number in range(1, rounds + 1):
        DBOS.set_event("pending", prompt.format(number))
        answers.append(DBOS.recv("word", 600))
    return answers


@DBOS.workflow()
def patient() -> str:
    """It looks for its answer in short turns, and then waits for something else."""
    DBOS.set_event("pending", "Word?")
    while (word := DBOS.recv("word", 0.2)) is None:
        pass
    DBOS.recv("payment", 600)
    return word


@DBOS.workflow()
def pays_twice(seconds: float) -> list[bool | None]:
    """It asks in the same words twice, and between them waits for something else with the event still set."""
    DBOS.set_event("pending", "Pay?")
    first = DBOS.recv("decision", seconds)
    DBOS.set_event("stage", "Between.")
    DBOS.recv("go", 600)
    DBOS.set_event("pending", "Pay?")
    return [first, DBOS.recv("decision", 600)]


class Login(BaseModel):
    token: SecretStr


@DBOS.workflow(validate_args=pydantic_args_validator)
def sign_in(login: Login, pin: SecretStr) -> list[str]:
    return [it.get_secret_value().upper() for it in (login.token, pin)]


@DBOS.workflow()
def talks(lines: int) -> None:
    for number in range(lines):
        channel.write(f"{number} ")
    try:
        channel.ask("Quick?", timeout=0.01)
    except TimeoutError:
        channel.write("late ")
    ticket = channel.ask("Ticket?", Ticket)
    decision = channel.approve("Sure?", approvers=["bob"])
    channel.write(f"{ticket.code} {decision.approved} {decision.by} {decision.reason}")


@DBOS.workflow()
async def asks_together() -> list[str]:
    return await asyncio.gather(channel.ask_async("First?"), channel.ask_async("Second?"))


@DBOS.step(retries_allowed=True, max_attempts=2, interval_seconds=0.01)
def take(public):
    raise OutOfStock("Out of tea.") if public else KeyError("private")


@DBOS.workflow()
def fails(public: bool) -> None:
    take(public)


class TooFew(Exception):
    def __init__(self, ware, left):
        super().__init__(f"Only {left} of {ware}.")


class Unknown(Exception):
    def __init__(self, ware):
        super().__init__(f"There is no {ware}.")


@dataclass
class Receipt:
    count: int


@DBOS.step(retries_allowed=True, max_attempts=1)
def sell(ware, count):
    if ware != "tea":
        raise Unknown(ware)
    if count > 3:
        raise TooFew(ware, 3)


@DBOS.workflow()
def buys(ware: str, count: int) -> Receipt:
    sell(ware, count)
    return Receipt(count)


class Secretive:
    def __reduce__(self):
        return __import__, ("only_on_the_worker",)


@DBOS.workflow()
def unreadable():
    return Secretive()


@DBOS.step()
def hold(folder):
    Path(folder, "began").touch()
    while not Path(folder, "go").exists():
        time.sleep(0.01)
    Path(folder, "returned").touch()


@DBOS.workflow()
def holds(folder: str) -> str:
    hold(folder)
    return "done"


def main():
    Receipt.__module__, sys.modules["__main__"].Receipt = "__main__", Receipt  # as in a script
    DBOS(config={"name": "test", "system_database_url": os.environ["DBOS_SYSTEM_DATABASE_URL"]})
    DBOS.launch()
    print("ready", flush=True)
    threading.Event().wait()
