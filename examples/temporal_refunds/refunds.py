"""A Temporal workflow and its worker, which know nothing of durabridge. Run it with `python refunds.py`."""

import asyncio
import os
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker


@dataclass
class Claim:
    order: str
    cents: int


@activity.defn
async def pay_back(claim: Claim) -> str:
    return f"Refunded {claim.cents} cents for {claim.order}."


@workflow.defn
class Refund:
    """Refund an order, once someone has agreed."""

    def __init__(self) -> None:
        self.question: str | None = None
        self.agreed: bool | None = None

    @workflow.run
    async def run(self, claim: Claim) -> str:
        if claim.cents <= 0:
            raise ApplicationError("There is nothing to refund.", type="BadClaim")
        self.question = f"Refund {claim.cents} cents for {claim.order}?"
        await workflow.wait_condition(lambda: self.agreed is not None)
        if not self.agreed:
            return "Not refunded."
        return await workflow.execute_activity(pay_back, claim, start_to_close_timeout=timedelta(minutes=1))

    @workflow.query
    def pending(self) -> str | None:
        return self.question

    @workflow.signal
    def decide(self, agreed: bool) -> None:
        self.question, self.agreed = None, agreed


async def main() -> None:
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "127.0.0.1:7233"))
    await Worker(client, task_queue="shop", workflows=[Refund], activities=[pay_back]).run()


if __name__ == "__main__":
    asyncio.run(main())
