"""The command's options, and one call from start to end."""

import asyncio
import json
import logging
import uuid
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from durabridge.cli.call import inputs, listing, orders, outcome
from durabridge.cli.call.discovery import reach
from durabridge.cli.call.errors import FAILURES, CallError, Unfinished, text_of, wants_credentials
from durabridge.cli.call.follower import TerminalFollower
from durabridge.cli.call.outcome import Exit
from durabridge.cli.call.prompts import Prompter
from durabridge.cli.call.reply import ReplyPrinter
from durabridge.cli.call.terminal import Terminal
from durabridge.drivers.terminal import CallRequest, Offer, RemoteServer


def call(
    url: Annotated[str, typer.Argument(metavar="URL", help="The server, its A2A or MCP endpoint, or an agent card.")],
    task: Annotated[str | None, typer.Argument(metavar="TASK", help="A task, skill or tool.")] = None,
    text: Annotated[
        str | None, typer.Argument(metavar="TEXT", help="Its one string parameter. - reads standard input.")
    ] = None,
    arguments: Annotated[
        str | None, typer.Option("--arguments", "-a", metavar="JSON", help="An object, @file, or - for standard input.")
    ] = None,
    file: Annotated[list[Path] | None, typer.Option(metavar="PATH", help="Send a file. Repeatable.")] = None,
    output: Annotated[Path | None, typer.Option(metavar="DIR", help="Save the reply's files here.")] = None,
    attach: Annotated[str | None, typer.Option(metavar="ID", help="Follow a task that has been started.")] = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="Cancel the task of --attach.")] = False,
    conversation: Annotated[str | None, typer.Option(metavar="ID", help="Continue a conversation.")] = None,
    key: Annotated[str | None, typer.Option(help="An idempotency key: the same again gives the same task.")] = None,
    protocol: Annotated[str | None, typer.Option(metavar="a2a|mcp", help="Found out if not given.")] = None,
    token: Annotated[str | None, typer.Option(envvar="DURABRIDGE_TOKEN", help="A bearer token.")] = None,
    header: Annotated[list[str] | None, typer.Option("--header", "-H", help="'Name: value'. Repeatable.")] = None,
    patience: Annotated[float, typer.Option(min=0, metavar="SECONDS", help="For a server that goes away.")] = 60,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, for scripts.")] = False,
) -> None:
    """Call any A2A or MCP server. With only a URL, list what it offers.

    Exit codes: 0 completed, 1 failed, 2 could not run, 3 canceled, 4 left unfinished, 130 interrupted.
    """
    for sdk in ("a2a", "mcp", "client"):  # they would log a server's text as it came, and errors that we report
        logging.getLogger(sdk).addHandler(logging.NullHandler())
    run = _Run(url, protocol, attach, cancel, output, patience, as_json)
    try:
        inputs.check_url(url)
        run.headers = inputs.read_headers(header or (), token)
        sends = any(it is not None for it in (task, arguments, file, conversation, key))
        if cancel and not attach:
            raise CallError("--cancel needs the task's id: --attach ID --cancel.")
        if attach is not None and (sends or not attach):
            raise CallError("--attach takes the id of a task that has been started, and nothing to send.")
        if arguments == "-" and "-" in (task, text):
            raise CallError("Standard input can hold TEXT or --arguments, and not both.")
        request = CallRequest(
            key or str(uuid.uuid4()),
            None,
            {} if arguments is None else inputs.read_arguments(arguments),
            files=tuple(map(inputs.read_file, file or ())),
            conversation_id=conversation or "",
        )
        code = asyncio.run(run.main(_Words(task, text, request, has_key=bool(key)) if sends else None))
    except FAILURES as error:
        code = run.report(error)
    if as_json and run.summary:
        run.terminal.write(json.dumps(run.summary) + "\n")
    raise typer.Exit(code)


@dataclass(frozen=True, slots=True)
class _Words:
    """What to send, as far as it is known before the server has said what it offers."""

    first: str | None
    second: str | None
    request: CallRequest
    has_key: bool


@dataclass(slots=True)
class _Run:
    url: str
    protocol: str | None
    attach: str | None
    cancel: bool
    output: Path | None
    patience: float
    as_json: bool
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    summary: dict[str, Any] = field(default_factory=dict)
    terminal: Terminal = field(default_factory=Terminal)

    async def main(self, words: _Words | None) -> Exit:
        protocol, server = await reach(self.url, self.headers, self.protocol)
        if words or self.attach:
            request = await self._request(server.offer, protocol, words) if words else None
            return await self._see_through(server, request)
        if self.as_json:
            self.summary = listing.as_json(server.offer, protocol)
        else:
            self.terminal.write(listing.as_text(server.offer, protocol))
        return Exit.DONE

    def report(self, error: Exception) -> Exit:
        text = text_of(error)
        if wants_credentials(error):
            text += " Check the credentials." if self.headers else " Give credentials with --token or --header."
        self.terminal.say(f"Error: {text}")
        self.summary["error"] = text
        return Exit.ERROR

    async def _request(self, offer: Offer, protocol: str, words: _Words) -> CallRequest:
        for feature, given in (("file", words.request.files), ("conversation", words.request.conversation_id)):
            if given and feature not in offer.features:
                raise CallError(
                    f"{protocol.upper()} cannot carry --{feature}. Use the server's A2A URL, if it has one."
                )
        task, text = orders.choose(offer, words.first, words.second)
        if words.has_key and not (task and task.name in offer.repeatable):
            raise CallError("This server does not promise to recognise a repeat, so --key would protect nothing.")
        request, questions = orders.complete(replace(words.request, task=task, text=text and inputs.read_text(text)))
        try:
            asked = {it.id: (await Prompter(self.terminal).ask(it)).value for it in questions}
        except EOFError:
            raise CallError("The input ended, so nothing was started. Give the answer in --arguments.") from None
        return replace(request, arguments={**request.arguments, **asked})

    async def _see_through(self, server: RemoteServer, request: CallRequest | None) -> Exit:
        terminal, saved = self.terminal, {}
        try:
            if self.output:  # first, so that no work is done for nothing
                self.output.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise CallError(f"Cannot make the folder {self.output}: {error.strerror}.") from None
        prints = not (self.as_json or self.cancel)
        reply = ReplyPrinter(terminal, live=prints and terminal.is_live)
        follower = TerminalFollower(server, request.task if request else None, terminal, reply, self.patience)
        try:
            if request:
                await follower.start(request)
            elif self.cancel:
                await follower.cancel(self.attach or "")
            else:
                await follower.attach(self.attach or "")
        except FAILURES as error:
            code = self.report(error)
        except (Unfinished, asyncio.CancelledError) as stop:  # Ctrl-C cancels
            self.summary["error"] = why = str(stop) or "Interrupted."
            terminal.say(why)
            command = ["durabridge", "call", self.url, *(("--protocol", self.protocol) if self.protocol else ())]
            key = request.key if request and follower.is_repeatable else None
            outcome.tell_next(terminal, follower, command, key)
            code = Exit.UNFINISHED if isinstance(stop, Unfinished) else Exit.INTERRUPTED
        else:
            if prints:
                reply.finish()
            follower.list_files()
            code = outcome.tell_ending(terminal, follower, canceling=self.cancel)
            if self.output:
                saved = await outcome.save_files(terminal, server, reply, self.output)
                if len(saved) < len(reply.attachments()):
                    code = max(self.report(CallError("Not every file was saved.")), code)
        self.summary = outcome.as_json(follower, reply, saved) | {"error": self.summary.get("error")}
        return code
