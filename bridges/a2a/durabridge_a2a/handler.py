"""a2a-sdk's `RequestHandler`, on the gateway. It holds no task and runs none."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import NoReturn

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.utils.errors import (
    PushNotificationNotSupportedError,
    TaskNotCancelableError,
    UnsupportedOperationError,
)
from a2a.utils.task import apply_history_length, validate_history_length

from durabridge.contract import Identity, InvalidInput, State, Status, WrongState
from durabridge.gateway import Gateway, TaskView
from durabridge_a2a.errors import a2a_errors
from durabridge_a2a.inbound import read_admission, read_message, skill_of
from durabridge_a2a.outbound import Writer
from durabridge_a2a.questions import read_answers


class Handler(RequestHandler):
    """The context's state has the caller as `identity`, and as `skill` the task that the URL names."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    @validate_request_params
    async def on_message_send(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> a2a.Task:
        with a2a_errors(), self._gateway.open_stream(_caller(context)):
            view = await self._accept(params, context)
            if not params.configuration.return_immediately:
                view = await self._gateway.wait(_caller(context), view.key, _ends_turn)
            return apply_history_length(await self._writer(view, context).task(), params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with a2a_errors(), self._gateway.open_stream(_caller(context)):
            view = await self._accept(params, context)
            yield apply_history_length(await self._writer(view, context).task(), params.configuration)
            if not _ends_turn(view.status):
                async with aclosing(self._updates(view, context, one_turn=True)) as updates:
                    async for update in updates:
                        yield update

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with a2a_errors(), self._gateway.open_stream(_caller(context)):
            view = await self._gateway.get(_caller(context), params.id)
            if view.status.state.is_terminal:
                raise WrongState(f"The task is already {view.status.state}. Read it with GetTask.")
            yield await self._writer(view, context).task()
            async with aclosing(self._updates(view, context, one_turn=False)) as updates:
                async for update in updates:
                    yield update

    @validate_request_params
    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        with a2a_errors():
            validate_history_length(params)
            view = await self._gateway.get(_caller(context), params.id)
            return apply_history_length(await self._writer(view, context).task(), params)

    @validate_request_params
    async def on_cancel_task(self, params: a2a.CancelTaskRequest, context: ServerCallContext) -> a2a.Task:
        with a2a_errors(wrong_state=TaskNotCancelableError):
            await self._gateway.cancel(_caller(context), params.id)
            seconds = self._gateway.settings.cancel_wait_seconds
            view = await self._gateway.wait(_caller(context), params.id, lambda _: False, seconds)
            return await self._writer(view, context).task()

    async def on_list_tasks(self, params: object, context: ServerCallContext) -> NoReturn:
        raise UnsupportedOperationError("This agent does not list tasks.")

    async def on_get_extended_agent_card(self, params: object, context: ServerCallContext) -> NoReturn:
        raise UnsupportedOperationError("This agent has no extended card.")

    async def _no_push(self, params: object, context: ServerCallContext) -> NoReturn:
        raise PushNotificationNotSupportedError

    on_create_task_push_notification_config = _no_push
    on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = _no_push
    on_delete_task_push_notification_config = _no_push

    async def _accept(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> TaskView:
        """Store the message: as a new task, or as the answer to one that waits."""
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise PushNotificationNotSupportedError
        identity, key = _caller(context), params.message.task_id
        if not key:
            spec = self._gateway.spec(context.state["skill"] or skill_of(params))
            return await self._gateway.start(identity, read_admission(params, spec))
        message = read_message(params.message)
        view = await self._gateway.get(identity, key, content=False)
        if params.message.context_id not in ("", view.conversation_id):
            raise InvalidInput("The message's contextId is not the task's.")
        await self._gateway.reply(identity, key, message, partial(read_answers, message))
        return await self._gateway.get(identity, key)

    async def _updates(self, view: TaskView, context: ServerCallContext, *, one_turn: bool) -> AsyncGenerator[Event]:
        writer = self._writer(view, context)
        async with aclosing(self._gateway.follow(_caller(context), view.key, view.revision)) as events:
            async for event in events:
                if update := await writer.update(event):
                    yield update
                if one_turn and isinstance(event.body, Status) and _ends_turn(event.body):
                    return

    def _writer(self, view: TaskView, context: ServerCallContext) -> Writer:
        return Writer(view, partial(self._gateway.download, _caller(context), view.key))


def _caller(context: ServerCallContext) -> Identity:
    identity: Identity = context.state["identity"]
    return identity


def _ends_turn(status: Status) -> bool:
    return status.state.is_terminal or status.state == State.INPUT_REQUIRED
