"""How a call ends: the reply, its files, what to do next, and the exit code."""

import shlex
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any

from durabridge.cli.call import files
from durabridge.cli.call.errors import FAILURES, text_of
from durabridge.cli.call.follower import TerminalFollower
from durabridge.cli.call.reply import ReplyPrinter
from durabridge.cli.call.terminal import Terminal
from durabridge.contract import State
from durabridge.drivers.terminal import RemoteServer


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    ERROR = 2  # as for a mistake on the command line
    CANCELED = 3
    UNFINISHED = 4
    INTERRUPTED = 130


def tell_ending(terminal: Terminal, follower: TerminalFollower, *, canceling: bool) -> Exit:
    state = follower.report.state
    text = _status_text(follower)
    if canceling:
        terminal.say("The task is canceled." if state == State.CANCELED else f"Too late: the task ended as {state}.")
        return Exit.DONE if state == State.CANCELED else Exit.FAILED
    if state == State.COMPLETED:
        return Exit.DONE
    ending = "failed" if state == State.FAILED else f"was {state}"
    terminal.say(f"The task {ending}: {text}" if text else f"The task {ending}.")
    return Exit.CANCELED if state == State.CANCELED else Exit.FAILED


def tell_next(terminal: Terminal, follower: TerminalFollower, command: Sequence[str], key: str | None) -> None:
    """Says how to pick up an unfinished task. `key` is given if the request is safe to repeat."""
    if follower.task_id:
        attach = shlex.join([*command, "--attach", follower.task_id])
        terminal.say(f"The task is left {'waiting' if follower.questions else 'running'}.")
        terminal.say(f"  To attach: {attach}")
        terminal.say(f"  To cancel: {attach} --cancel")
    elif follower.questions:
        terminal.say("The server made no task, so there is nothing to attach to.")
    elif follower.may_have_started:
        again = f" To pick it up, repeat the command with --key {shlex.quote(key)}" if key else ""
        terminal.say(f"The work may have started.{again}")


async def save_files(terminal: Terminal, server: RemoteServer, reply: ReplyPrinter, folder: Path) -> dict[int, Path]:
    """Saves the attachments, and returns their paths by position. One that fails does not stop the rest."""
    saved = {}
    for index, file in enumerate(reply.attachments()):
        try:
            data = await server.download(file) if file.data is None else file.data
            saved[index] = files.save(folder, file, data)
            terminal.say(f"Saved {saved[index]}")
        except (*FAILURES, OSError) as error:
            terminal.say(f"Could not save {file.filename}: {text_of(error)}")
    return saved


def as_json(follower: TerminalFollower, reply: ReplyPrinter, saved: dict[int, Path]) -> dict[str, Any]:
    attachments = [
        {
            "name": file.filename,
            "mediaType": file.media_type,
            "size": file.size,
            "url": file.url or None,
            "path": str(saved[index]) if index in saved else None,
        }
        for index, file in enumerate(reply.attachments())
    ]
    return {
        "taskId": follower.task_id or None,
        "conversationId": follower.conversation_id or None,
        "state": _state(follower),
        "text": _status_text(follower) or None,
        "reply": reply.value,
        "files": attachments,
        "questions": [{"id": it.id, "prompt": it.prompt, "schema": it.schema} for it in follower.questions],
    }


def _state(follower: TerminalFollower) -> str | None:
    report = follower.report
    if report.has_ended or not report.state:
        return report.state or None
    return State.INPUT_REQUIRED if follower.questions else State.RUNNING


def _status_text(follower: TerminalFollower) -> str:
    report = follower.report
    return "" if report.questions else report.status or report.problem
