"""Which task the words on the command line name, and which parameter their text is for."""

from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches

from durabridge.cli.call import listing, schemas
from durabridge.cli.call.errors import CallError
from durabridge.contract import MESSAGE_FORMAT, PROMPT_KEYWORD, Question, Schema, TaskSpec
from durabridge.drivers.terminal import CallRequest, Offer


def choose(offer: Offer, first: str | None, second: str | None) -> tuple[TaskSpec | None, str | None]:
    """The task and the text. A single argument is text only if no task name is needed, and it resembles none."""
    tasks = {task.name: task for task in offer.tasks}
    if first is not None and first in tasks:
        return tasks[first], second
    names = f"There are: {', '.join(tasks)}." if tasks else "This server lists none."
    only = offer.tasks[0] if len(tasks) == 1 and offer.addressable else None
    needs_name = offer.addressable and not only
    if first is None:
        if needs_name:
            raise CallError(f"Name a task. {names}")
        return only, None
    folded = {name.casefold(): name for name in tasks}
    close = get_close_matches(first.casefold(), folded, 1, 0.6 if needs_name else 0.75) if len(first) < 200 else []
    meant = folded[close[0]] if close else None
    if second is None and not needs_name and not (meant and len(first.split()) == 1):
        return only, first
    problem = f"There is no task {first[:80]!r}. " + (f"Did you mean {meant}?" if meant else names)
    if not needs_name:
        problem += (
            f" To send it as text, put {meant} before it." if second is None else " Put text in one pair of quotes."
        )
    raise CallError(problem)


def complete(request: CallRequest) -> tuple[CallRequest, list[Question]]:
    """The request with a parameter for its text, and a question for each argument that the task wants asked for."""
    task = request.task
    if not (task and task.input_schema):
        if request.text is None and not request.arguments and not request.files:
            raise CallError("There is nothing to send. Give TEXT, --arguments or --file.")
        return request, []
    root = task.input_schema
    fields = schemas.fields(root)
    unknown = [name for name in request.arguments if name not in fields]
    if unknown and root.get("additionalProperties") is False and not root.get("patternProperties"):
        raise _wrong(task, f"has no parameter {unknown[0]!r}")
    given = {*request.arguments, *(name for name, it in fields.items() if request.files and schemas.is_file(it, root))}
    whole = next((name for name, it in fields.items() if it.get("format") == MESSAGE_FORMAT), None)
    if request.text is not None:
        request = replace(request, text_parameter=whole or _text_parameter(task, fields, given))
    if whole and (request.files or request.arguments):  # the task reads the message itself, so any parts will do
        given.add(whole)
    missing = [name for name in root.get("required", ()) if name not in given and name != request.text_parameter]
    if unasked := [name for name in missing if PROMPT_KEYWORD not in fields.get(name, {})]:
        raise _wrong(task, f"needs {', '.join(unasked)}")
    definitions = {"$defs": root.get("$defs", {})}
    return request, [Question(name, fields[name][PROMPT_KEYWORD], fields[name] | definitions) for name in missing]


def _text_parameter(task: TaskSpec, fields: Mapping[str, Schema], given: set[str]) -> str:
    root = task.input_schema
    strings = [
        name
        for name, it in fields.items()
        if name not in given and schemas.takes_text(it, root) and not schemas.is_file(it, root)
    ]
    required = [name for name in strings if name in root.get("required", ())]
    wanted = [name for name in required if PROMPT_KEYWORD not in fields[name]] or required or strings
    if len(wanted) != 1:
        raise _wrong(task, f"could take the text as {' or '.join(wanted)}" if wanted else "has no parameter for text")
    return wanted[0]


def _wrong(task: TaskSpec, problem: str) -> CallError:
    lines = list(listing.parameters(task))
    advice = "Give its parameters as TEXT, --arguments or --file:" if lines else "It takes no parameters."
    return CallError("\n".join([f"{task.name} {problem}. {advice}", *lines]))
