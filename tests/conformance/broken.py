"""Deployments that are broken on purpose: a host and the real bridges, each with one fault."""

import asyncio
import itertools
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from a2a.utils import errors

from durabridge import contract as c
from durabridge.gateway import Gateway, views
from durabridge_a2a.server import handler
from durabridge_a2a.server.transports import grpc_server
from durabridge_conformance import jobs
from durabridge_conformance.bindings import MAIN, PROTOCOL_OF
from durabridge_conformance.checks import CHECKS
from examples.own_host import app as example
from examples.own_host import host
from examples.own_host.host import Jobs
from tests.support import ANN, TOKENS

FAULTS = {}


def caught_by(on=PROTOCOL_OF, **checks):
    """Names each check that must fail `on` those bindings, with a pattern for what it says it expected."""

    def register(fault):
        wanted = {name.replace("__", ".").replace("_", "-"): words for name, words in checks.items()}
        named = {it: wanted.get(it.name) or wanted.get(f"{it.protocol}.{it.name}") for it in CHECKS if it.binding in on}
        FAULTS[fault.__name__] = fault, {check: words for check, words in named.items() if words}
        return fault

    return register


def change_requests(d, method, change):
    """A2A's, on every binding."""

    def changed(original, self, params, context):
        change(params)
        return original(self, params, context)

    d.wrap(handler.Handler, method, changed)


# Restarts.


@caught_by(
    restart__acknowledged="reply",
    restart__finished="reply",
    restart__retry="the task",
    restart__question="reply",
    restart__stream="reply",
)
def forgets_on_restart(d):
    d.after_stop = partial(d.sql, "DELETE FROM jobs")


@caught_by(MAIN, restart__acknowledged="valid")
def acknowledges_before_storing(d):
    """The last task of each protocol never reaches the disk. Only A2A's have a message."""
    protocol = "(SELECT count(*) FROM events WHERE key = jobs.key AND instr(event, 'role'))"
    d.after_stop = partial(d.sql, f"DELETE FROM jobs WHERE rowid IN (SELECT max(rowid) FROM jobs GROUP BY {protocol})")


@caught_by(restart__running="another process", restart__timer="completes")
def does_not_resume(d):
    d.after_stop = lambda: d.patch(Jobs, "start", lambda jobs, key: None)


@caught_by(restart__running="first steps", restart__stream="streamed before")
def runs_finished_steps_again(d):
    async def start_again(job, **arguments):
        if job.memory.pop("first", example.PROCESS) != example.PROCESS:
            return job.write(f"1 {example.PROCESS}\n2 {example.PROCESS}\n")
        return await example.count(job, **arguments)

    d.job(jobs.COUNT, start_again)


@caught_by(restart__running="each once", restart__stream="each once")
def repeats_output_after_a_restart(d):
    d.after_stop = partial(d.sql, "UPDATE jobs SET memory = json_set(memory, '$.done', 1)")


@caught_by(restart__action="at most one")
def dispatches_again_after_a_restart(d):
    d.after_stop = partial(d.sql, "UPDATE jobs SET memory = json_remove(memory, '$.intent')")


@caught_by(cancel__running="canceled", cancel__waiting="canceled", restart__cancel="canceled")
def drops_cancels(d):
    d.patch(Jobs, "cancel", lambda jobs, key: asyncio.sleep(0))


# Owners.


@caught_by(
    isolation__read="refusal",
    isolation__change="refusal",
    isolation__stream="refusal",
    isolation__like_unknown="unknown id",
)
def ignores_the_owner(d):
    d.wrap(Gateway, "_permitted", lambda permit, gateway, _, *args, **options: permit(gateway, ANN, *args, **options))


@caught_by(isolation__list="without", isolation__same_key="two tasks", isolation__conversation="refusal")
def has_one_owner_in_its_store(d):
    d.patch(host, "owner_of", lambda identity: "everyone")
    d.patch(c.Identity, "is_same_actor", lambda one, other: True)


@caught_by(isolation__like_unknown="unknown id")
def tells_foreign_from_unknown(d):
    async def find(original, gateway, identity, key, *args, **options):
        if identity != ANN and await gateway._supervisor.get(key):
            raise c.NotFound("Not yours")
        return await original(gateway, identity, key, *args, **options)

    d.wrap(Gateway, "_find", find)


@caught_by(auth__required="refusal", auth__outsiders="refusal")
def lets_anyone_in(d):
    async def auth(credentials, audience):
        return TOKENS.get(credentials.token, ANN)

    d.auth = auth


# Leaks.


@caught_by(leaks__exception="private-error")
def leaks_an_exception(d):
    d.patch(views, "project_status", lambda status: status)


@caught_by(["jsonrpc", "rest", "extension", "http"], leaks__exception="private-error", leaks__steps="private-value")
def leaks_in_streams_only(d):
    private = f"{jobs.PRIVATE_ERROR} {jobs.PRIVATE_VALUE}"
    d.rewrite(r"(?m)^data: (?=.*(?:\bstate\b|notifications/tasks))", f": {private}\ndata: ")


@caught_by(leaks__steps="private-value")
def shows_an_actions_arguments(d):
    d.patch(c, "ApprovalRequest", lambda tool, _: views.ApprovalRequest(tool, {"arguments": jobs.PRIVATE_VALUE}))


@caught_by(lifecycle__own_error="fails with")
def hides_the_tasks_own_error(d):
    d.job(jobs.FAIL, lambda job, public: example.fail(job, False))


# The lifecycle.


@caught_by(lifecycle__readable="reply")
def is_eventually_consistent(d):
    async def start(original, gateway, identity, request):
        return replace(await original(gateway, identity, request), key="f" * 32)

    d.wrap(Gateway, "start", start)


@caught_by(lifecycle__settles="ends or asks")
def runs_nothing(d):
    d.patch(Jobs, "start", lambda jobs, key: None)


@caught_by(lifecycle__result="the result")
def mangles_text(d):
    d.job(jobs.ECHO, lambda job, text: example.echo(job, text.encode("ascii", "replace").decode()))


@caught_by(lifecycle__final="as it was", cancel__finished="the error")
def revives_a_finished_task(d):
    revived = set()

    async def cancel(gateway, identity, key):
        revived.add(key)
        gateway._supervisor.record(key, c.Status(c.State.RUNNING))

    d.patch(Gateway, "cancel", cancel)
    d.wrap(Jobs, "start", lambda start, jobs, key: key in revived or start(jobs, key))


@caught_by(a2a__cancel__running="as it was", control__cancel__running="as it was")
def reports_canceled_and_goes_on(d):
    async def cancel(jobs, key):
        jobs.record(key, c.Status(c.State.CANCELED))

    d.patch(Jobs, "cancel", cancel)


@caught_by(send__blocks="ended")
def never_blocks(d):
    change_requests(d, "on_message_send", lambda it: setattr(it.configuration, "return_immediately", True))


@caught_by(send__returns_immediately="the state")
def always_blocks(d):
    change_requests(d, "on_message_send", lambda it: setattr(it.configuration, "return_immediately", False))


# Retries and questions.


@caught_by(retry__same_task="number of tasks", retry__other_content="refusal", replicas__retry="number of tasks")
def ignores_message_ids(d):
    d.wrap(Jobs, "create", lambda create, jobs, who, request: create(jobs, who, replace(request, idempotency_key=None)))


@caught_by(retry__answer="as it was", input__unknown_key="as it was")
def takes_any_answer_for_the_open_question(d):
    async def answer(gateway, identity, key, *rest):
        questions = (await gateway.get(identity, key)).status.questions
        return await gateway._supervisor.answer(key, {it.id: c.Answer("red") for it in questions}, None)

    d.patch(Gateway, "answer", answer)
    d.patch(Gateway, "reply", answer)


@caught_by(input__answered="asks|valid", protocols__answer="asks", replicas__change="asks")
def loses_answers(d):
    d.patch(Jobs, "answer", lambda *_: asyncio.sleep(0, True))


@caught_by(input__several="two open")
def shows_one_question_at_a_time(d):
    d.job(jobs.ASK, lambda job, questions, together: example.ask(job, questions))


@caught_by(approval__approved="dispatched 1", approval__denied="dispatched 0")
def acts_before_the_decision(d):
    async def act(job, **arguments):
        job.remember(marks=1)
        await example.act(job, **arguments)

    d.job(jobs.ACT, act)


# Streams.


def tamper_with_events(d, times):
    async def follow(original, *args):
        async for event in original(*args):
            for _ in range(times if isinstance(event.body, c.Chunk) and event.id % 3 == 0 else 1):
                yield event

    d.wrap(Gateway, "follow", follow)


STREAMS = {"stream__late": "each once", "replicas__stream": "each once", "cursor__resumes": "event ids"}


@caught_by(a2a__stream__equals_read="adds up", control__stream__equals_read="adds up", **STREAMS)
def drops_an_event(d):
    tamper_with_events(d, 0)


@caught_by(a2a__stream__equals_read="adds up", control__stream__equals_read="adds up")
def doubles_an_event(d):
    tamper_with_events(d, 2)


@caught_by(stream__dropped="completes")
def cancels_when_the_reader_leaves(d):
    async def follow(original, gateway, identity, key, after):
        try:
            async for event in original(gateway, identity, key, after):
                yield event
        finally:
            await gateway._supervisor.cancel(key)

    d.wrap(Gateway, "follow", follow)


@caught_by(mcp__stream__equals_read="notification's result")
def notifies_of_another_result(d):
    d.rewrite('(notifications/tasks.*)"done"', r'\1"undone"')


@caught_by(cursor__invalid="the status")
def accepts_any_cursor(d):
    d.wrap(Gateway, "events", lambda events, gateway, identity, key, after: events(gateway, identity, key, None))


# Agreement.


@caught_by(replicas__read="reply")
def has_a_store_for_each_replica(d):
    d.shares_store = False


@caught_by(protocols__read="the state")
def shows_another_state_over_http(d):
    d.rewrite('"state":"completed","revision"', '"state":"failed","revision"')


@caught_by(older_clients="the status")
def shows_another_state_to_older_clients(d):
    d.rewrite('"status":"completed"(.*"ttl":)', r'"status":"failed"\1')


@caught_by(bindings__agree="jsonrpc-03")
def shows_another_state_to_a2a_0_3(d):
    d.rewrite('"state":"completed"', '"state":"failed"')


# The wire.


@caught_by(
    errors__read_unknown="the error",
    errors__change_unknown="the error",
    errors__finished="the error",
    errors__json_rpc="the error",
    errors__version="the error",
    list__bad_input="the error",
    push__declared="the error",
    extension__required="the error",
)
def has_one_error_for_everything(d):
    d.rewrite(r'"code": ?-32\d+', '"code":-32000')
    d.rewrite('^{"error":"Task not found"}', '{"error":{"code":400}}')
    d.rewrite("VERSION_NOT_SUPPORTED", "CONTENT_TYPE_NOT_SUPPORTED")
    d.patch(grpc_server, "VersionNotSupportedError", errors.ContentTypeNotSupportedError)

    @contextmanager
    def one_error(original, *args, **options):
        try:
            with original(*args, **options):
                yield
        except errors.A2AError:
            raise errors.ContentTypeNotSupportedError from None

    d.wrap(handler, "a2a_errors", one_error)


@caught_by(context__kept="contextId", context__mismatch="refusal")
def ignores_context_ids(d):
    change_requests(d, "on_message_send", lambda it: it.message.ClearField("context_id"))


@caught_by(history__length="latest [01]")
def ignores_history_length(d):
    change_requests(d, "on_get_task", lambda it: it.ClearField("history_length"))


@caught_by(list__pages="the tasks")
def lists_a_page_in_the_wrong_order(d):
    async def backwards(original, *args):
        page = await original(*args)
        return replace(page, items=page.items[::-1])

    d.wrap(Jobs, "list", backwards)


@caught_by(extension__declared="capabilities", wire__fields="required field")
def leaves_fields_out(d):
    d.rewrite('"io.modelcontextprotocol/tasks":{}', "")
    d.rewrite('"ttlMs":null,', "")


@caught_by(wire__ids="guessed")
def counts_its_ids(d):
    numbers = itertools.count()
    d.patch(Jobs, "new_key", lambda jobs: f"{next(numbers):032}")


@caught_by(discovery="reply")
def answers_rubbish(d):
    d.rewrite("(?s).+", "<html>\x1b[2J")
