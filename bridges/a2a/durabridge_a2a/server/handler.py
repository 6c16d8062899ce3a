"""a2a-sdk's `RequestHandler`, on the gateway. It holds no task and runs none."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Final

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.utils import errors
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import HistoryLengthConfig, validate_history_length, validate_page_size

from durabridge.contract import (
    LISTED_STATES,
    Answer,
    InvalidInput,
    Message,
    NotFound,
    Page,
    Query,
    RequestError,
    State,
    Status,
    Subscription,
    WrongState,
)
from durabridge.gateway import Gateway, TaskView, decode_cursor, encode_cursor
from durabridge.logs import logger
from durabridge.server import seconds_to_answer
from durabridge_a2a.questions import read_answers
from durabridge_a2a.records import read_data, read_request
from durabridge_a2a.server.aside import step_back
from durabridge_a2a.server.caller import Caller, caller_of
from durabridge_a2a.server.cards import Cards
from durabridge_a2a.server.errors import a2a_errors
from durabridge_a2a.server.inbound import read_admission, skill_of
from durabridge_a2a.server.options import Options
from durabridge_a2a.server.outbound import STATES
from durabridge_a2a.server.push import webhooks
from durabridge_a2a.server.replies import Replies
from durabridge_a2a.server.weights import weight

TASKS_AT_ONCE: Final = 10
PAGE_WEIGHT: Final = 50_000


class Handler(RequestHandler):
    def __init__(self, gateway: Gateway, cards: Cards, options: Options) -> None:
        self._gateway = gateway
        self._cards = cards
        self._options = options

    async def on_message_send(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> a2a.Task:
        caller = await _caller(context)
        replies = Replies(self._gateway, caller, to_sender=True)
        with a2a_errors(caller):
            history_length = _history_length(params.configuration)
            blocks = caller.wants_reply and not params.configuration.return_immediately
            with self._gateway.open_stream(caller.identity):
                view = await self._accept(params, caller, content=not blocks)
                awaited = await self._wait(view, caller) if blocks else view
            try:
                return await replies.task(awaited, history_length)
            except RequestError:  # a file could not be read
                if not blocks or _ends_turn(view.status):
                    raise
                return await replies.task(view, history_length)

    def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        return _resumed_on_the_loop(self._send_and_stream(params, caller_of(context)))

    def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        return _resumed_on_the_loop(self._subscribe(params, caller_of(context)))

    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        if not params.id:
            validate_proto_required_fields(params)
        caller = await _caller(context)
        with a2a_errors(caller):
            history_length = _history_length(params)
            view = await self._gateway.get(caller.identity, params.id)
            return await Replies(self._gateway, caller).task(view, history_length)

    @validate_request_params
    async def on_cancel_task(self, params: a2a.CancelTaskRequest, context: ServerCallContext) -> a2a.Task:
        caller = await _caller(context)
        with a2a_errors(caller, wrong_state=errors.TaskNotCancelableError):
            view = await self._gateway.cancel_and_wait(caller.identity, params.id)
            return await Replies(self._gateway, caller).task(view)

    @validate_request_params
    async def on_list_tasks(self, params: a2a.ListTasksRequest, context: ServerCallContext) -> a2a.ListTasksResponse:
        caller = await _caller(context)
        with a2a_errors(caller):
            history_length = _history_length(params)
            size = params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
            validate_page_size(size)
            since = params.status_timestamp_after.ToNanoseconds() / 1e9
            query = Query(
                states=_states(params.status, caller.status_filter),
                conversation_id=params.context_id or None,
                before=decode_cursor(params.page_token),
                limit=size,
                updated_since=since and since - 0.6e-6,  # a status's timestamp is rounded to the microsecond
                count=True,
            )
            if params.include_artifacts or history_length != 0:
                page = await self._list_with_content(caller, query)
            else:
                page = await self._gateway.list(caller.identity, query)
            replies = Replies(self._gateway, caller)
            await replies.weigh([(view.status, view.content) for view in page.items])
            return a2a.ListTasksResponse(
                tasks=[await replies.task(it, history_length, artifacts=params.include_artifacts) for it in page.items],
                next_page_token=encode_cursor(page.next),
                page_size=size,
                total_size=page.total,
            )

    async def on_get_extended_agent_card(self, params: object, context: ServerCallContext) -> a2a.AgentCard:
        caller = await _caller(context)
        with a2a_errors(caller):
            if card := await self._cards.extended(caller.base_url(), caller.skill, caller.identity):
                return _with_whole_numbers(card, caller)
        # In 1.0, "not configured" is for an agent whose card says that it has one.
        error = errors.ExtendedAgentCardNotConfiguredError if caller.speaks_0_3 else errors.UnsupportedOperationError
        raise error("This agent has no extended card.")

    @validate_request_params
    async def on_create_task_push_notification_config(
        self, params: a2a.TaskPushNotificationConfig, context: ServerCallContext
    ) -> a2a.TaskPushNotificationConfig:
        caller = await _caller(context)
        with a2a_errors(caller):
            subscription = self._subscription(params, caller)
            await self._gateway.subscribe(caller.identity, params.task_id, subscription.id, subscription)
            return webhooks.config_of(params.task_id, subscription)

    @validate_request_params
    async def on_get_task_push_notification_config(
        self, params: a2a.GetTaskPushNotificationConfigRequest, context: ServerCallContext
    ) -> a2a.TaskPushNotificationConfig:
        caller = await _caller(context)
        with a2a_errors(caller):
            for config in await self._configs(params.task_id, caller):
                if config.id == params.id:
                    return config
            raise NotFound("The task has no push notification config with this id")

    @validate_request_params
    async def on_list_task_push_notification_configs(
        self, params: a2a.ListTaskPushNotificationConfigsRequest, context: ServerCallContext
    ) -> a2a.ListTaskPushNotificationConfigsResponse:
        caller = await _caller(context)
        with a2a_errors(caller):
            configs = [it for it in await self._configs(params.task_id, caller) if it.id > params.page_token]
            page = configs[: params.page_size] if params.page_size > 0 else configs
            token = page[-1].id if len(page) < len(configs) else ""
            return a2a.ListTaskPushNotificationConfigsResponse(configs=page, next_page_token=token)

    @validate_request_params
    async def on_delete_task_push_notification_config(
        self, params: a2a.DeleteTaskPushNotificationConfigRequest, context: ServerCallContext
    ) -> None:
        caller = await _caller(context)
        with a2a_errors(caller):
            await self._gateway.subscribe(caller.identity, params.task_id, params.id, None)

    async def _send_and_stream(self, params: a2a.SendMessageRequest, caller: Caller) -> AsyncGenerator[Event]:
        with a2a_errors(caller), self._gateway.open_stream(caller.identity):
            history_length = _history_length(params.configuration)
            view = await self._accept(params, caller)
            replies = Replies(self._gateway, caller, to_sender=True)
            async with aclosing(self._stream(view, caller, replies, history_length, one_turn=True)) as events:
                async for event in events:
                    yield event

    async def _subscribe(self, params: a2a.SubscribeToTaskRequest, caller: Caller) -> AsyncGenerator[Event]:
        with a2a_errors(caller), self._gateway.open_stream(caller.identity):
            validate_proto_required_fields(params)
            view = await self._gateway.get(caller.identity, params.id)
            if view.status.state.is_terminal:
                raise WrongState(f"The task is already {view.status.state}. Read it with GetTask.")
            replies = Replies(self._gateway, caller)
            async with aclosing(self._stream(view, caller, replies, None, one_turn=caller.speaks_0_3)) as events:
                async for event in events:
                    yield event

    async def _accept(self, params: a2a.SendMessageRequest, caller: Caller, *, content: bool = True) -> TaskView:
        """Store the message: as a new task, or as the answer to one that waits."""
        gateway, identity, key = self._gateway, caller.identity, params.message.task_id
        pushed, sent = [], params.message
        has_webhook = params.configuration.HasField("task_push_notification_config")
        # Only where it can find something: it walks all of a message's data, at a tenth of a whole task's cost.
        if has_webhook or not (sent.message_id and sent.role and sent.parts):
            await caller.compute(validate_proto_required_fields, params)
        if has_webhook:
            pushed = [self._subscription(params.configuration.task_push_notification_config, caller)]
        if not key:
            skill = caller.skill or skill_of(params)
            spec = gateway.offered(skill, identity) or gateway.spec(skill, identity)  # which raises, with the choices
            admission = await caller.compute(read_admission, params, spec, *pushed)
            return await gateway.start(identity, admission, content=content)
        message = await caller.compute(read_request, params)
        view = await gateway.get(identity, key, content=False)
        if params.message.context_id not in ("", view.conversation_id):
            raise InvalidInput("The message's contextId is not the task's.")
        for subscription in pushed:  # first, so that it misses nothing that the answer sets off
            await gateway.subscribe(identity, key, subscription.id, subscription)
        await self._reply(key, message, caller)
        return await gateway.get(identity, key, content=content)

    async def _reply(self, key: str, message: Message, caller: Caller) -> None:
        """The gateway asks for the answers on the loop. A heavy message is read aside then, and offered again."""
        asked, answers = None, None

        def read(view: TaskView) -> Mapping[str, Answer]:
            if not caller.is_heavy:
                return read_answers(message, view)
            if answers is None or view.status.questions != asked:
                raise _NotRead(view)
            return answers

        while True:
            try:
                return await self._gateway.reply(caller.identity, key, message, read)
            except _NotRead as unread:
                asked = unread.view.status.questions
                answers = await caller.compute(read_answers, message, unread.view)

    async def _wait(self, view: TaskView, caller: Caller) -> TaskView:
        """The task at the end of its turn, or as it was last seen. An error now would cost the client the task's id."""
        last_seen, seconds = view, seconds_to_answer(caller.identity)

        def is_over(status: Status) -> bool:
            nonlocal last_seen
            if not _ends_turn(status):
                last_seen = replace(view, status=status)
            return _ends_turn(status)

        caller.keep_alive()
        try:
            return await self._gateway.wait(caller.identity, view.key, is_over, seconds, seen=view)
        except Exception as error:
            if _ends_turn(view.status):  # it has no content, and would pass for a task with no result
                raise
            if not isinstance(error, RequestError):
                logger.exception("The wait for task %s failed.", view.key)
            return last_seen

    async def _stream(
        self, view: TaskView, caller: Caller, replies: Replies, history_length: int | None, *, one_turn: bool
    ) -> AsyncGenerator[Event]:
        task = await replies.task(view, history_length)
        caller.has_replied = True
        yield task
        if one_turn and _ends_turn(view.status):
            if caller.speaks_0_3:  # whose streams end with a final status update
                yield await replies.status(view)
            return
        writer = replies.writer(view)
        async with aclosing(self._gateway.follow(caller.identity, view.key, view.revision)) as events:
            async for event in events:
                if update := await replies.update(writer, event):
                    yield update
                if one_turn and isinstance(event.body, Status) and _ends_turn(event.body):
                    return

    async def _list_with_content(self, caller: Caller, query: Query) -> Page[TaskView]:
        """A few tasks at a time, so that a page of very large ones can end early."""
        views: list[TaskView] = []
        room, left, total = PAGE_WEIGHT, query.limit, None
        while True:
            query = replace(query, limit=min(left, TASKS_AT_ONCE), count=total is None)
            page = await self._gateway.list(caller.identity, query, content=True)
            views += page.items
            total = page.total if total is None else total
            left -= query.limit
            room -= weight((view.content for view in page.items), room)
            if page.next is None or left <= 0 or room <= 0:
                return Page(tuple(views), page.next, total)
            query = replace(query, before=page.next)

    async def _configs(self, key: str, caller: Caller) -> list[a2a.TaskPushNotificationConfig]:
        subscriptions = await self._gateway.subscriptions(caller.identity, key, webhooks.SINK)
        return [webhooks.config_of(key, it) for it in sorted(subscriptions, key=lambda it: it.id)]

    def _subscription(self, config: a2a.TaskPushNotificationConfig, caller: Caller) -> Subscription:
        return webhooks.subscription_of(config, caller.speaks_0_3, self._options.webhook_networks)


class _NotRead(Exception):
    def __init__(self, view: TaskView) -> None:
        self.view = view


async def _resumed_on_the_loop(events: AsyncGenerator[Event]) -> AsyncGenerator[Event]:
    """The SDK may call for the first event while aside.

    It closes no stream. `events` is started on the loop, so the loop closes it once this is dropped.
    """
    await step_back()
    async for event in events:
        yield event
        await step_back()


def _with_whole_numbers(card: a2a.AgentCard, caller: Caller) -> a2a.AgentCard:
    """A copy whose schemas reach a JSON client with "maxLength": 3, and not 3.0."""
    if caller.inserts is None:
        return card
    marked = a2a.AgentCard()
    marked.CopyFrom(card)
    for extension in marked.capabilities.extensions:
        if params := read_data(extension.params):
            extension.params.Clear()
            extension.params.update(caller.inserts.mark(params))
    return marked


async def _caller(context: ServerCallContext) -> Caller:
    """Every method starts with this, since the SDK may have read the request aside."""
    await step_back()
    return caller_of(context)


def _ends_turn(status: Status) -> bool:
    return status.state.is_terminal or status.state == State.INPUT_REQUIRED


def _history_length(config: HistoryLengthConfig) -> int | None:
    validate_history_length(config)
    return config.history_length if config.HasField("history_length") else None


def _states(status: int, as_sent: object) -> frozenset[str]:
    if not status and as_sent in (None, "", 0, "0", "TASK_STATE_UNSPECIFIED"):
        return LISTED_STATES
    if states := frozenset(state for state, number in STATES.items() if number == status):
        return states
    raise InvalidInput("The status filter is not a task state, such as TASK_STATE_WORKING.")
