"""What the drivers make of a workflow before anything runs: its schemas, and the errors for what cannot work."""

import pytest

from durabridge import App, SetupError
from durabridge.drivers import Answer
from durabridge_adapters import dbos, temporal
from durabridge_adapters.dbos import DBOSApplication
from durabridge_adapters.temporal import Ask, TemporalService
from tests.engines import dbos_workflows
from tests.engines.temporal_workflows import Book, PlanTrip, Quiz
from tests.processes import ROOT

pytestmark = pytest.mark.install

SERVICE = TemporalService("127.0.0.1:1")
APPLICATION = DBOSApplication("postgresql://app@127.0.0.1:1/app")


class Opaque:
    async def takes(self, it: "Opaque") -> str: ...

    async def gives(self) -> "Opaque": ...


def served(run, **options):
    return App("test").add(SERVICE.workflow(run, task_queue="q", **options))


async def test_schemas_come_from_the_signature_and_nothing_connects(app, launch):
    app.add(SERVICE.workflow(PlanTrip.run, task_queue="q"))
    app.add(SERVICE.workflow(Book.run, task_queue="q"))
    app.add(APPLICATION.workflow(dbos_workflows.quiz))
    trip, book, quiz = map((await launch(app)).gateway.spec, ["plan_trip", "book", "quiz"])
    assert trip.description == "Plans a trip."
    assert (list(trip.input_schema["properties"]), trip.input_schema["required"]) == (["city", "stops"], ["city"])
    assert not trip.input_schema["additionalProperties"]
    assert book.input_schema["properties"]["day"]["format"] == "date"
    assert book.output_schema["required"] == ["day", "code"]
    assert quiz.input_schema["properties"]["prompt"]["default"] == "Round {}?"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: served(Quiz), "run method"),
        (lambda: served(Opaque.takes), "`arguments=`"),
        (lambda: served(Opaque.gives), "`result=`"),
        (lambda: served(Quiz.run, start={"id": "mine", "colour": 1}), "cannot have colour, id"),
        (lambda: served(Quiz.run, public_errors="Told"), "a list of names"),
        (lambda: served(Quiz.run, poll_seconds=0), "more than 0"),
        (lambda: TemporalService("127.0.0.1:1", name_space="a"), "name_space"),
        (lambda: Ask(Quiz.pending), "either a `signal` or an `update`"),
        (lambda: Ask(Quiz.pending, signal=Quiz.accept), "accept must take the answer"),
        (
            lambda: Ask(Quiz.pending, signal=Quiz.accept, approval=True, arguments=lambda _: []),
            "could not tell a denial",
        ),
        (lambda: Ask(Quiz.pending, signal=Quiz.guess), "guess has @workflow.update, but is given as the signal"),
        (lambda: Ask(Quiz.pending, update=Quiz.say), "say has @workflow.signal, but is given as the update"),
        (lambda: Ask(Quiz.say, signal=Quiz.say), "given as the query"),
        (lambda: served(Quiz.run, status=Quiz.say), "given as the query"),
        (lambda: served(Quiz.run, asks=Ask(Quiz.pending, signal=Quiz.say)), "`asks` is a list"),
        (lambda: served(Quiz.run, asks=[dbos.Ask("pending")]), "Ask from durabridge_adapters.temporal"),
        (lambda: APPLICATION.workflow("a", asks=dbos.Ask("pending")), "`asks` is a list"),
        (lambda: APPLICATION.workflow(dbos_workflows.sell), "@DBOS.workflow"),
        (lambda: Ask(Quiz.pending, signal=Quiz.say, approval=True), "one bool"),
        (lambda: Ask(Quiz.pending, signal=Quiz.say, deny=Quiz.reject, approval=True), "say must take no argument"),
        (lambda: Ask(Quiz.pending, signal=Quiz.accept, deny=Quiz.reject), "needs approval=True"),
        (lambda: dbos.Ask("pending", approval=True, type=int), "takes no `type`"),
        (lambda: DBOSApplication("postgresql://app@127.0.0.1:1/app", pool=1), "argument .pool"),
        (lambda: APPLICATION.workflow(print), "@DBOS.workflow"),
        (lambda: APPLICATION.workflow("a", enqueue={"deduplication_id": "x"}), "cannot have deduplication_id"),
        (lambda: APPLICATION.workflow("a", stream="text", channel=True), "not from both"),
    ],
)
def test_what_cannot_work_is_refused_at_once(make, message):
    with pytest.raises(SetupError, match=message):
        make()


def test_a_prompt_holds_all_that_the_workflow_shows():
    ask = dbos.Ask("pending", prompt="Pay?", approval=True)
    prompts = [ask.prompt_for(it) for it in (None, False, "", True, {"cents": 40})]
    assert prompts == [None, None, None, "Pay?", 'Pay?\n{"cents": 40}']


def test_a_function_of_the_users_gets_a_denial_as_false():
    def made(answer):
        return [answer.value, answer.by, answer.reason]

    on_dbos = dbos.Ask("pending", approval=True, message=made)
    on_temporal = Ask("pending", signal="decide", approval=True, arguments=made)
    denial = Answer("id", on_dbos.question("id", "Pay?"), {"approved": False, "reason": "Too dear."}, "bob")
    assert on_dbos.message_for(denial) == on_temporal.call_for(denial)[1] == [False, "bob", "Too dear."]


@pytest.mark.parametrize("module", [dbos, temporal])
def test_every_public_name_is_on_the_api_page(module):
    [row] = [it for it in (ROOT / "docs/reference/api.md").read_text().splitlines() if f"`{module.__name__}`" in it]
    assert not [name for name in module.__all__ if f"`{name}`" not in row]
