"""The driver of one kind of DBOS workflow. The client blocks, so each operation runs in a thread."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Final, Unpack, cast

from dbos import DBOSClient, EnqueueOptions, WorkflowSerializationFormat
from dbos import error as errors

from durabridge import SetupError
from durabridge.drivers import Answer, Lost, Order, Reply, Report, Unreachable, as_json
from durabridge.logs import logger, warn_seldom
from durabridge_adapters.dbos import channel
from durabridge_adapters.dbos.asks import Ask
from durabridge_adapters.dbos.outcomes import errors_of, result_of
from durabridge_adapters.workflows.bindings import checked
from durabridge_adapters.workflows.channel import answering, question_in
from durabridge_adapters.workflows.driver import CANCELED, WorkflowDriver, WorkflowOptions, description_of
from durabridge_adapters.workflows.shapes import Parameters

QUEUE: Final = "durabridge"
QUEUE_POLL_SECONDS: Final = 0.25
UNTAKEN_SECONDS: Final = 10
PAGE_ENTRIES: Final = 2000
ENDED: Final = ("SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED")
NOT_FOR_USERS: Final = {
    *("workflow_name", "queue_name", "workflow_id", "workflow_id_reuse_policy"),
    *("deduplication_id", "duplication_policy", "shard_key"),
}
"""Options of `enqueue` that the driver sets, or after which a workflow would not be found by its task's id."""


class DBOSWorkflow(WorkflowDriver):
    """A report's cursor has how far the stream has been read, and the channel's questions that are open there."""

    def __init__(
        self,
        client: DBOSClient,
        workflow: str | Callable[..., Any],
        queue: str | None,
        asks: Sequence[Ask],
        status: str | None,
        stream: str | None,
        enqueue: Mapping[str, Any],
        **options: Unpack[WorkflowOptions],
    ) -> None:
        if unknown := enqueue.keys() - (EnqueueOptions.__annotations__.keys() - NOT_FOR_USERS):
            raise SetupError(f"`enqueue` cannot have {', '.join(sorted(unknown))}.")
        if isinstance(workflow, str):
            super().__init__(workflow, "", None, **options)
        elif name := _name_of(workflow):
            super().__init__(name, description_of(workflow), Parameters.of(workflow), **options)
        else:
            raise SetupError(f"Give a function that has @DBOS.workflow(), or a workflow's name, and not {workflow!r}.")
        if stream and self._has_channel:
            raise SetupError("A workflow's text comes from its `stream` or from its channel, and not from both.")
        self.address = f"dbos:{self.name}"
        self._client = client
        self._queue = queue
        self._module = getattr(workflow, "__module__", None)
        self._asks = checked(asks, Ask)
        self._status = status or (channel.STATUS if self._has_channel else None)
        self._stream = channel.STREAM if self._has_channel else stream
        self._enqueue = enqueue
        self._is_portable = enqueue.get("serialization_type") == WorkflowSerializationFormat.PORTABLE

    async def start(self, order: Order) -> Report:
        return await asyncio.to_thread(self._start, order)

    async def observe(self, last: Report) -> Report:
        return await asyncio.to_thread(self._observe, f"{last.task_id}", last.cursor)

    async def answer(self, reply: Reply) -> None:
        [answer] = reply.answers
        with suppress(errors.DBOSNonExistentWorkflowError):  # the next look finds that out too
            await asyncio.to_thread(self._answer, f"{reply.to.task_id}", answer)

    async def cancel(self, last: Report) -> bool:
        """DBOS shows CANCELLED at once, and never shows when a step that was running has returned."""
        await self._client.cancel_workflow_async(f"{last.task_id}", cancel_children=True)
        return False

    def _start(self, order: Order) -> Report:
        try:
            args, kwargs = self._arguments_for(order) or self._by_convention(as_json(order.arguments))
            args, kwargs = self._sendable([args, kwargs])
        except (TypeError, ValueError, LookupError) as error:
            raise self._not_started(error) from error
        self._prepare()
        id = f"durabridge-{order.id}"
        options = {**self._enqueue, "workflow_name": self.name, "queue_name": self._queue or QUEUE, "workflow_id": id}
        if order.timeout is not None:
            limit = max(1, order.timeout)
            options["workflow_timeout"] = min(limit, options.get("workflow_timeout") or limit)
        self._client.enqueue(cast(EnqueueOptions, options), *args, **kwargs)
        return Report(task_id=id, cursor={"offset": 0, "open": {}})

    def _answer(self, id: str, answer: Answer) -> None:
        number, is_bound, _ = answer.question.id.partition("-")
        if is_bound:
            ask = self._asks[int(number) - 1]
            form = self._enqueue.get("serialization_type", WorkflowSerializationFormat.DEFAULT)
            ask.send(self._client, id, answer, self._sendable(ask.message_for(answer)), form)
        else:
            topic = channel.topic_of(answer.question.id)
            self._client.send(id, answering(answer), topic, answer.id, serialization_type=channel.JSON)

    def _by_convention(self, arguments: dict[str, Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """Only Python has arguments by name, so a workflow in another language gets one object."""
        return ([arguments], {}) if self._is_portable else ([], arguments)

    def _sendable(self, value: Any) -> Any:
        return as_json(value) if self._is_portable else value

    def _prepare(self) -> None:
        """Makes or checks the queue, since DBOS silently leaves a workflow waiting on a missing one. Raises
        `Unreachable`.
        """
        client = self._client
        try:
            exists = client.retrieve_queue(self._queue or QUEUE) is not None
            if not (exists or self._queue):
                client.register_queue(QUEUE, polling_interval_sec=QUEUE_POLL_SECONDS, on_conflict="never_update")
        except Exception as error:
            logger.warning("Could not use the system database of DBOS: %s", str(error).partition("\n")[0])
            raise Unreachable("The system database of DBOS cannot be reached.") from error
        if self._queue and not exists:
            logger.warning("DBOS has no queue %s yet, so the workflow %s waits.", self._queue, self.name)

    def _observe(self, id: str, cursor: dict[str, Any]) -> Report:
        found = self._client.list_workflows(workflow_ids=[id], load_input=False, load_output=False)
        if not found:
            raise Lost(f"DBOS no longer has the workflow {id}.")
        state = found[0].status
        is_late = time.time() - (found[0].updated_at or 0) / 1000 >= UNTAKEN_SECONDS
        if state == "ENQUEUED" and is_late and not self._queue:  # on a queue with limits, that would be usual
            warn_seldom(f"No application takes the workflow {self.name}. Does one run on this system database?")
        read, has_more = self._read_stream(id, cursor)  # after the state, so that an ending comes with all the text
        if state in ENDED:
            if has_more:
                return replace(read, questions=())
            return replace(self._ending(id, state), new_text=read.new_text, cursor=read.cursor)
        status = self._client.get_event(id, self._status, 0) if self._status else None
        asked = [ask.open_in(self._client, id, number) for number, ask in enumerate(self._asks, 1)]
        return replace(read, status=str(status or ""), questions=(*read.questions, *filter(None, asked)))

    def _read_stream(self, id: str, cursor: dict[str, Any]) -> tuple[Report, bool]:
        """What the stream shows, and whether it may have more."""
        entries = self._entries(id, self._stream, cursor["offset"]) if self._stream else []
        pieces, asked = [], dict(cursor["open"])
        for entry in entries:
            if not self._has_channel:
                pieces.append(entry if isinstance(entry, str) else "")
            elif "asked" in entry:
                asked[entry["asked"]["id"]] = entry["asked"]
            elif "over" in entry:
                asked.pop(entry["over"], None)
            else:
                pieces.append(entry["text"])
        moved = {"offset": cursor["offset"] + len(entries), "open": asked}
        questions = tuple(question_in(asked[it]) for it in sorted(asked, key=int))
        return Report(questions=questions, new_text="".join(pieces), cursor=moved), len(entries) == PAGE_ENTRIES

    def _entries(self, id: str, stream: str, offset: int) -> list[Any]:
        entries = []
        with suppress(errors.DBOSStreamTimeoutError):  # that is all for now
            for entry in self._client.read_stream(id, stream, offset=offset, timeout_seconds=0):
                entries.append(entry)
                if len(entries) == PAGE_ENTRIES:
                    break
        return entries

    def _ending(self, id: str, state: str) -> Report:
        if state == "CANCELLED":
            return CANCELED
        if state != "SUCCESS":
            return self._failed(errors_of(self._client, id, self._module) or [(state, "no readable error")])
        try:
            return self._completed(result_of(self._client, id, self._module))
        except Exception as error:
            raise self._unreadable(error) from error


def _name_of(workflow: Any) -> str | None:
    """The workflow's registered name, or None. A step has a name too, but DBOS would never run it as a workflow."""
    name: str = getattr(getattr(workflow, "__orig_func", workflow), "dbos_function_name", "")
    return None if name.startswith("<temp>.") else getattr(workflow, "dbos_function_name", None)
