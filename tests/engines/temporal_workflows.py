"""Workflows for test_temporal.py. They run in Temporal's sandbox."""

import asyncio
from dataclasses import dataclass, field
from datetime import date

from pydantic import BaseModel, Field, SecretStr
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from durabridge_adapters.temporal import Channel


@dataclass
class Trip:
    city: str
    stops: list[str] = field(default_factory=list)


class Ticket(BaseModel):
    day: date
    code: str = Field(pattern="^[A-Z]+$")


@workflow.defn(name="another-name")
class PlanTrip:
    """Plans a trip."""

    @workflow.run
    async def run(self, trip: Trip) -> Trip:
        return Trip(trip.city.upper(), [*trip.stops, "home"])


@workflow.defn
class Book:
    @workflow.run
    async def run(self, day: date, code: str = "A") -> Ticket:
        return Ticket(day=day.replace(day=1), code=code)


@workflow.defn
class Quiz:
    """Shows a question for each round, and counts all that it is sent."""

    def __init__(self):
        self.answers, self.rounds = [], 0

    @workflow.run
    async def run(self, rounds: int = 1) -> list[str]:
        self.rounds = rounds
        await workflow.wait_condition(lambda: len(self.answers) >= rounds)
        return self.answers

    @workflow.query
    def pending(self) -> str | None:
        return f"Round {len(self.answers) + 1}?" if len(self.answers) < self.rounds else None

    @workflow.query
    def stage(self) -> str:
        return f"{len(self.answers)} answered"

    @workflow.signal(name="say-it")
    def say(self, word: str) -> None:
        self.answers.append(word)

    @workflow.signal
    def place(self, city: str, nights: int) -> None:
        self.answers.append(f"{city} {nights}")

    @workflow.signal
    def accept(self) -> None:
        self.answers.append("accepted")

    @workflow.signal
    def reject(self) -> None:
        self.answers.append("rejected")

    @workflow.update
    def guess(self, number: int) -> None:
        self.answers.append(str(number))

    @guess.validator
    def check(self, number: int) -> None:
        if number == 13:
            raise ApplicationError("Not 13.", type="Unlucky")
        if number < 0:
            raise ValueError("private")


@workflow.defn
class Chapters:
    """Each run writes, and the second fails once. The last asks."""

    def __init__(self):
        self.channel = Channel()

    @workflow.run
    async def run(self, number: int = 1, size: int = 1) -> None:
        self.channel.write(str(number) * size)
        if number == 2 and workflow.info().attempt == 1:
            raise ApplicationError("once")
        if number < 4:
            workflow.continue_as_new(args=[number + 1, size])
        try:
            ticket = await self.channel.ask("Ticket?", Ticket)
        except asyncio.CancelledError:
            await asyncio.sleep(0.5)  # its cleanup
            raise
        decision = await self.channel.approve("Sure?", {"day": ticket.day}, approvers=["bob"])
        self.channel.write(f" {ticket.day.year} {decision.approved} {decision.by}")


@workflow.defn
class Fails:
    @workflow.run
    async def run(self, kind: str) -> None:
        raise ApplicationError("Out of tea.", type=kind)


class Login(BaseModel):
    token: SecretStr


@workflow.defn
class SignIn:
    def __init__(self):
        self.code = None

    @workflow.run
    async def run(self, login: Login, spare: Login) -> list[str]:
        await workflow.wait_condition(lambda: self.code is not None)
        return [it.token.get_secret_value().upper() for it in (login, spare, self.code)]

    @workflow.query
    def pending(self) -> bool:
        return self.code is None

    @workflow.signal
    def enter(self, code: Login) -> None:
        self.code = code


WORKFLOWS = [PlanTrip, Book, Quiz, Chapters, Fails, SignIn]
