"""Runs tasks on Celery's workers. The store still owns them: Celery only carries the wakes.

    export DURABRIDGE_STORE=redis://127.0.0.1:6379 CELERY_BROKER_URL=redis://127.0.0.1:6379/1
    durabridge serve examples/celery_queue.py:app --wake-only
    celery --workdir examples -A celery_queue:celery worker

`--wake-only` also has the server wake tasks whose timers are up or whose worker has died, and deliver webhooks.
"""

import asyncio
import os

from celery import Celery

from durabridge import App, Context, Host, TaskKey

celery = Celery("celery_queue")


class CeleryHost(Host):
    async def wake(self, key: TaskKey) -> None:
        await asyncio.to_thread(run_task.delay, key)


app = App("reminders", host=CeleryHost)


@celery.task(name="durabridge.run", ignore_result=True)
def run_task(key: TaskKey) -> None:
    """A wake that comes twice, or too early, finds nothing to claim. This is for Celery's default, prefork pool."""

    async def run() -> None:
        async with app.running(worker=False, bridges=False) as running:
            await running.supervisor.run(key)

    asyncio.run(run())


@app.task
async def remind(ctx: Context, text: str, after_seconds: float = 1, work_seconds: float = 0) -> str:
    """Wait, do some work, and say something."""
    await ctx.sleep("wait", after_seconds)
    await ctx.progress(f"Working in process {os.getpid()}")
    await ctx.step("work", asyncio.sleep, work_seconds)
    return text
