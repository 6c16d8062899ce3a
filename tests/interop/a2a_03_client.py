"""Drives tests/apps/demo.py with a2a-sdk 0.3, which cannot share an environment with 1.x."""

import asyncio
import sys
import uuid

import grpc
from a2a.client import ClientConfig, ClientFactory
from a2a.types import Message, TaskIdParams, TaskState, TextPart


def message(text, skill=None, task_id=None):
    metadata = {"skillId": skill} if skill else None
    return Message(
        message_id=str(uuid.uuid4()), role="user", parts=[TextPart(text=text)], metadata=metadata, task_id=task_id
    )


def reply_of(task):
    return "".join(part.root.text for part in task.artifacts[0].parts)


async def main(url, transport):
    async def connect(**options):
        config = ClientConfig(
            supported_transports=[transport], grpc_channel_factory=grpc.aio.insecure_channel, **options
        )
        return await ClientFactory.connect(url, config)

    async def send(client, sent):
        return [task async for task, _ in client.send_message(sent)][-1]

    blocking, streaming, polling = (
        await connect(streaming=False),
        await connect(),
        await connect(streaming=False, polling=True),
    )
    task = await send(blocking, message("go", "interview"))
    for client, answer in ((streaming, "Ann"), (blocking, "30")):
        assert task.status.state == TaskState.input_required
        task = await send(client, message(answer, task_id=task.id))
    print("turns:", reply_of(task))
    print("stream:", reply_of(await send(streaming, message("go", "slow"))))

    task = await send(polling, message("go", "forever"))
    async for task, update in streaming.resubscribe(TaskIdParams(id=task.id)):  # noqa: B020
        if update is None:
            await blocking.cancel_task(TaskIdParams(id=task.id))
    print("subscribe and cancel:", task.status.state.value)


asyncio.run(main(*sys.argv[1:]))
