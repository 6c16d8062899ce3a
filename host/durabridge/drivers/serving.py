"""Work that runs elsewhere, as a task of an app: its schemas, its files, and what clients hear of a failure."""

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from typing import Any, Final

from durabridge import App, Context, Hints, Rejected, SetupError, TaskError
from durabridge.contract import REPLY, Schema
from durabridge.drivers.errors import Refused, RemoteFailed
from durabridge.drivers.messages import RemoteFile
from durabridge.logs import logger

_CONTEXT: Final = inspect.Parameter("_durabridge_ctx", inspect.Parameter.POSITIONAL_ONLY, annotation=Context)


@dataclass(frozen=True, slots=True)
class Description:
    """`input` is a JSON Schema of an object, or else a signature, a model or a function whose parameters are typed.

    `output` is a JSON Schema or a type.
    """

    name: str | None = None
    description: str = ""
    input: Schema | inspect.Signature | Callable[..., Any] = field(default_factory=lambda: {"type": "object"})
    output: Any = Any
    hints: Hints | None = None


def add_task(
    app: App, about: Description, run: Callable[[Context, Mapping[str, Any]], Awaitable[Any]], /, **options: Any
) -> None:
    """`options` are fields to replace in `about`, and the options of `app.task`."""
    about = replace(about, **{it.name: options.pop(it.name) for it in fields(about) if it.name in options})

    async def task(ctx: Context, /, **arguments: Any) -> Any:
        return await run(ctx, arguments)

    if not about.name:
        raise SetupError('Give this work a name: app.add(work, name="...").')
    parameters, returns = [], about.output
    if isinstance(about.input, dict):
        options = {**options, "input_schema": about.input}
    else:
        parameters = _named_parameters(about.input)
    if isinstance(about.output, dict):
        options, returns = {**options, "output_schema": about.output}, Any
    vars(task)["__signature__"] = inspect.Signature([_CONTEXT, *parameters], return_annotation=returns)
    task.__doc__ = about.description
    app.task(name=about.name, hints=about.hints, **options)(task)


def _named_parameters(input: inspect.Signature | Callable[..., Any]) -> list[inspect.Parameter]:
    signature = input if isinstance(input, inspect.Signature) else inspect.signature(input, eval_str=True)
    fixed = [it for it in signature.parameters.values() if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
    return [it.replace(kind=it.KEYWORD_ONLY) for it in fixed]


@contextmanager
def failing_in_public(ctx: Context, unavailable: str) -> Iterator[None]:
    """Turns `RemoteFailed` into an error for the task's client, leaving out any text that is private."""
    try:
        yield
    except Refused as refusal:
        raise TaskError(str(refusal)) from refusal
    except RemoteFailed as error:
        if error.result is None:
            logger.warning("Task %s failed. %s %s", ctx.key, unavailable, error)
            raise TaskError(unavailable) from error
        if error.result.problem and not error.result.status:
            raise
        raise (Rejected if error.result.state == "rejected" else TaskError)(str(error)) from error


async def attach_files(ctx: Context, files: Sequence[RemoteFile]) -> None:
    """Attaches the files to the task as artifacts. A name that is already taken gets a number."""
    if files:
        await ctx.step("files", _attach, ctx, files)


async def _attach(ctx: Context, files: Sequence[RemoteFile]) -> None:
    names = {"", REPLY}
    for number, file in enumerate(files, 1):
        name = file.name
        while name in names:
            name = f"{number}-{name or 'file'}"
        names.add(name)
        content = {"url": file.url, "media_type": file.media_type} if file.url else file.data
        await ctx.attach(name, content, media_type=file.media_type)
