"""The conformance fixtures as Temporal workflows, and their worker."""

import asyncio
import os
from contextlib import suppress
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from durabridge_adapters.temporal import Channel

with workflow.unsafe.imports_passed_through():
    import fixture_terms as terms

SOON = timedelta(seconds=5)  # how long it takes Temporal to give up on a worker that was killed
RUN_LINES = 5


@activity.defn
async def process() -> str:
    return terms.PROCESS


@activity.defn
async def look_up() -> str:
    return terms.PRIVATE_VALUE


@activity.defn
async def dispatch(private: str, hold: bool) -> None:
    is_first = terms.mark(activity.info().workflow_id) == 1
    while hold and is_first:
        activity.heartbeat()
        await asyncio.sleep(1)


@activity.defn
async def marks() -> int:
    return terms.marks(activity.info().workflow_id)


def local(fn):
    return workflow.execute_local_activity(fn, start_to_close_timeout=SOON * 6)


class WithChannel:
    def __init__(self):
        self.channel = Channel()


@workflow.defn
class ConformanceEcho:
    @workflow.run
    async def run(self, text: str) -> str:
        return text


@workflow.defn
class ConformanceCount(WithChannel):
    """It continues as new every few lines, so that the checks of streams cross runs."""

    @workflow.run
    async def run(self, to: int, pause: float = 0, until_restart: bool = False, done: int = 0, first: str = "") -> None:
        self.channel.progress(terms.UNDER_WAY if done else "")
        for number in range(done + 1, to + 1):
            word = await local(process)
            first = first or word
            self.channel.write(f"{number} {word}\n")
            self.channel.progress(terms.UNDER_WAY)
            if until_restart and word != first:
                return
            await asyncio.sleep(pause)
            if number == RUN_LINES < to:
                workflow.continue_as_new(args=[to, pause, until_restart, number, first])


@workflow.defn
class ConformanceWait:
    @workflow.run
    async def run(self, seconds: float) -> str:
        await asyncio.sleep(seconds)
        return "done"


@workflow.defn
class ConformanceAsk(WithChannel):
    @workflow.run
    async def run(self, questions: int = 1, together: bool = False) -> str:
        asks = (self.channel.ask(f"Word {number}?") for number in range(1, questions + 1))
        return " ".join(await asyncio.gather(*asks) if together else [await it for it in asks])


@workflow.defn
class ConformanceFail:
    @workflow.run
    async def run(self, public: bool) -> None:
        raise ApplicationError(terms.PUBLIC_ERROR, type="Told") if public else ApplicationError(terms.PRIVATE_ERROR)


@workflow.defn
class ConformanceAct(WithChannel):
    @workflow.run
    async def run(self, approval: bool = False, until_restart: bool = False) -> str:
        private = await local(look_up)
        if not approval or await self.channel.approve("Go ahead?"):
            dispatching = workflow.start_activity(
                dispatch,
                args=[private, until_restart],
                start_to_close_timeout=timedelta(minutes=10),
                heartbeat_timeout=SOON if until_restart else None,
                retry_policy=RetryPolicy(maximum_attempts=1),
            )
            while until_restart and not await local(marks):
                await asyncio.sleep(0.1)
            self.channel.progress(terms.UNDER_WAY)
            with suppress(ActivityError):
                await dispatching
        return f"dispatched {await local(marks)}"


@workflow.defn
class ConformanceExpire(WithChannel):
    @workflow.run
    async def run(self, seconds: float) -> str:
        return terms.verdict(await self.channel.approve("Go ahead?", timeout=seconds))


@workflow.defn
class ConformanceRefer(WithChannel):
    @workflow.run
    async def run(self, approver: str) -> str:
        return terms.verdict(await self.channel.approve("Go ahead?", approvers=[approver]))


@workflow.defn
class ConformanceUndo(WithChannel):
    @workflow.run
    async def run(self, seconds: float) -> None:
        self.channel.progress(terms.UNDER_WAY)
        try:
            await asyncio.sleep(3600)
        except asyncio.CancelledError:
            await asyncio.sleep(seconds)
            raise


WORKFLOWS = [ConformanceEcho, ConformanceWait, ConformanceFail, *WithChannel.__subclasses__()]


async def main():
    worker = Worker(
        await Client.connect(os.environ["TEMPORAL_ADDRESS"]),
        task_queue="conformance",
        workflows=WORKFLOWS,
        activities=[process, look_up, dispatch, marks],
        workflow_runner=UnsandboxedWorkflowRunner(),  # for speed: test_temporal.py has the channel in the sandbox
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
    )
    print("ready", flush=True)
    await worker.run()


if __name__ == "__main__":
    asyncio.run(main())
