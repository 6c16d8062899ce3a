"""Questions and approvals, and their answers."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import Field, StrictBool, model_validator
from starlette.responses import Response

from durabridge import contract
from durabridge.contract import Query, WrongState
from durabridge.gateway import Waiting, decode_cursor, encode_cursor
from durabridge_control.api.endpoint import ApiCall, Endpoint, ListQuery, Model, moment


class Approval(Model):
    tool: str
    details: dict[str, Any]


class Refused(Model):
    """The task itself refused an answer, and so asks again under a new id."""

    question_id: str = Field(description="The id under which it first asked.")
    prompt: str = Field(description="The prompt without the reason.")
    problems: tuple[contract.FieldProblem, ...]

    @classmethod
    def of(cls, question: contract.Question) -> Self | None:
        refused = question.refused
        if not refused:
            return None
        return cls(question_id=question.id.rpartition("#")[0], prompt=refused.prompt, problems=refused.problems)


class Question(Model):
    task_id: str
    id: str
    prompt: str
    answer_schema: dict[str, Any] = Field(serialization_alias="schema")
    expires_at: datetime | None
    approval: Approval | None
    refused: Refused | None

    @classmethod
    def of(cls, key: str, question: contract.Question) -> Self:
        approval = question.approval
        return cls(
            task_id=key,
            id=question.id,
            prompt=question.prompt,
            answer_schema=question.schema,
            expires_at=None if question.expires_at is None else moment(question.expires_at),
            approval=Approval(tool=approval.tool, details=approval.details) if approval else None,
            refused=Refused.of(question),
        )


class Outcome(Model):
    state: Literal["approved", "denied", "expired", "withdrawn", "unknown"]
    at: datetime | None
    by: str | None
    reason: str | None

    @classmethod
    def of(cls, it: contract.ApprovalOutcome) -> Self:
        return cls(state=it.state, at=None if it.at is None else moment(it.at), by=it.by, reason=it.reason)


class AskedQuestion(Question):
    requester: str = Field(description="The actor who owns the task.")
    outcome: Outcome | None = Field(description="Only an approval that is over has one.")

    @classmethod
    def of_waiting(cls, it: Waiting) -> Self:
        outcome = Outcome.of(it.outcome) if it.outcome else None
        return cls(**dict(Question.of(it.key, it.question)), requester=it.requester, outcome=outcome)


class Questions(Model):
    questions: list[AskedQuestion]


class QuestionPage(Questions):
    next_cursor: str | None


class Reply(Model, extra="forbid"):
    """One of: `value`; `declined`; or, for an approval, `approved` with perhaps a `reason`."""

    value: Any = None
    declined: Literal[True] | None = None
    approved: StrictBool | None = None
    reason: str = ""

    @model_validator(mode="after")
    def _has_one_meaning(self) -> Self:
        if ["value" in self.model_fields_set, bool(self.declined), self.approved is not None].count(True) != 1:
            raise ValueError('give exactly one of "value", "declined" and "approved"')
        return self

    def as_answer(self) -> contract.Answer:
        if self.approved is not None:
            return contract.Answer({"approved": self.approved, "reason": self.reason})
        return contract.Answer(self.value, declined=bool(self.declined))


async def list_questions(call: ApiCall) -> QuestionPage:
    """List the questions and approvals that wait for you. `limit` counts tasks."""
    asked = call.query(ListQuery)
    page = await call.gateway.inbox(call.identity, Query(before=decode_cursor(asked.cursor), limit=asked.limit))
    questions = [AskedQuestion.of_waiting(waiting) for waiting in page.items]
    return QuestionPage(questions=questions, next_cursor=encode_cursor(page.next))


async def list_questions_of_task(call: ApiCall) -> Questions:
    """List one task's questions that wait for you, and your approvals in it that are over, with their outcomes."""
    asked = await call.gateway.questions(call.identity, call.key)
    return Questions(questions=[AskedQuestion.of_waiting(it) for it in asked])


async def answer(call: ApiCall) -> Response:
    """Answer a question, or decide an approval."""
    reply = await call.body(Reply)
    answers = {call.request.path_params["id"]: reply.as_answer()}
    if not await call.gateway.answer(call.identity, call.key, answers):
        raise WrongState("No question with this id is open to you.")
    return Response(status_code=204)


ENDPOINTS = (
    Endpoint("GET", "/questions", list_questions, query=ListQuery, gives=QuestionPage),
    Endpoint("GET", "/{taskId}/questions", list_questions_of_task, gives=Questions),
    Endpoint("POST", "/{taskId}/questions/{id:path}", answer, 204, takes=Reply, may_conflict=True),
)
