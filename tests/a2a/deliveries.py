"""When webhooks are due to be sent."""

from tests.support import eventually


async def due_times(site):
    return [at for queue, at in (await site.store.queues()).items() if queue.kind == "delivery"]


async def pause_is_set(site, clock):
    async def backing_off():
        due = await due_times(site)
        return not site.supervisor.errands.running and any(at > clock.time for at in due)

    await eventually(backing_off)
