"""The manual's programs run, and its tables agree with the code."""

import ast
import asyncio
import importlib
import os
import re
import runpy
import signal
import sys
from pathlib import Path

import pytest

from durabridge import Settings
from durabridge.testing import Harness
from durabridge_conformance import checks, reports
from scripts.state_diagram import diagram
from tests import tools
from tests.clients import a2a_client, http_client, send
from tests.processes import ROOT
from tests.programs import PAGES, URL, python_blocks, transcript, write_programs
from tests.support import eventually, served


async def output_of(program):
    process = await asyncio.create_subprocess_exec(sys.executable, program, stdout=asyncio.subprocess.PIPE)
    return (await process.communicate())[0].decode()


def test_every_block_compiles_and_no_two_share_a_file_name():
    for block in python_blocks():
        compile(block.code, str(block), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    names = [it.file_name for it in python_blocks() if it.file_name]
    assert sorted(names) == sorted(set(names))


@pytest.mark.parametrize("block", [it for it in python_blocks() if it.is_program], ids=str)
def test_every_program_loads(block, tmp_path, monkeypatch):
    """A program can import the manual's other programs, and the examples that its page links to."""
    write_programs(tmp_path)
    examples = re.findall(r"\]\([./]*(examples/\w+)\)", block.page.read_text())
    folders = [tmp_path, *(ROOT / it for it in examples)]
    for folder in folders:
        monkeypatch.syspath_prepend(folder)
    monkeypatch.chdir(tmp_path)
    for name in ("OPENAI_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.setenv(name, "none")
    monkeypatch.setenv("DATABASE_URL", "postgresql://127.0.0.1/unused")
    monkeypatch.setattr(asyncio, "run", lambda main: main.close())  # a script needs a server, and a test of its own
    modules = [file.stem for folder in folders for file in folder.glob("*.py")]
    for name in modules:
        monkeypatch.delitem(sys.modules, name, raising=False)
    program = tmp_path / "program.py"
    program.write_text(block.code)
    try:
        runpy.run_path(str(program))
    finally:
        for name in modules:
            sys.modules.pop(name, None)


def assert_shows(output, shown):
    """In the page, `…` stands for any text. Spacing does not count."""
    pattern = ".*".join(re.escape("".join(it.split())) for it in shown.split("…"))
    assert not shown or re.fullmatch(pattern, "".join(output.split())), output


async def type_in_a_shell(command, answers, folder):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
    shell = await asyncio.create_subprocess_shell(command, cwd=folder, env=env, **pipes)
    return (await shell.communicate(answers.encode()))[0].decode()


async def answer_as_the_console_does(url):
    async with http_client() as http:

        async def open_questions():
            return (await http.get(f"{url}/tasks/questions")).json()["questions"]

        async def has_completed():
            return (await http.get(f"{url}/tasks/{question['taskId']}")).json()["state"] == "completed"

        for answer in ({"value": True}, {"approved": True}):
            [question] = await eventually(open_questions)
            reply = await http.post(f"{url}/tasks/{question['taskId']}/questions/{question['id']}", json=answer)
            reply.raise_for_status()
        await eventually(has_completed)


async def test_the_tutorial_works_as_written(processes):
    write_programs(processes.folder)
    for other in set(processes.folder.glob("test_*.py")) - {processes.folder / "test_helpdesk.py"}:
        other.unlink()
    printed = []
    for command, shown in transcript(ROOT / "docs/tutorial.md"):
        if command.startswith("durabridge serve"):
            server = await processes.serve(*command.split()[2:-1])
            assert_shows(server.banner.replace(server.url, URL), shown)
        elif command.startswith("kill"):
            server.process.send_signal(signal.SIGKILL if "-9" in command else signal.SIGTERM)
            printed.append((await server.process.communicate())[0].decode().splitlines())
        else:
            if "--state completed" in command:
                await answer_as_the_console_does(server.url)
            typed = r"(?<=\] > ).+\n"
            answers = "".join(re.findall(typed, shown))
            output = await type_in_a_shell(command.replace(URL, server.url), answers, processes.folder)
            assert_shows(output, re.sub(typed, "", shown))
    assert printed == [["Looking up A-1"], ["Paying 40", "Looking up A-2", "Paying 40"]]


@pytest.mark.everyday
async def test_the_first_example_serves_both_of_the_manuals_clients(processes, tmp_path):
    write_programs(tmp_path)
    server = await processes.serve("shop.py:app")
    write_programs(tmp_path, server.url)
    outputs = await asyncio.gather(output_of(tmp_path / "call.py"), output_of(tmp_path / "call_a2a.py"))
    assert outputs == ["Refund 40?\nRefunded 40.\n"] * 2

    async def has_moved():
        await harness.advance(1)
        return task.state != "sleeping"

    for program in ("front.py", "refunds.py"):
        async with Harness(runpy.run_path(tmp_path / program)["app"]) as harness:
            task = await harness.start("complain", order="A-2")
            await eventually(has_moved)
            await task.answer("refund:confirm", True)
            await eventually(has_moved)
        assert task.result == "We are sorry. Refunded 15."


def test_the_example_of_a_driver_is_served(tmp_path):
    write_programs(tmp_path)
    [definition] = runpy.run_path(tmp_path / "renders.py")["app"].registry.latest.values()
    assert (definition.spec.name, definition.spec.input_schema["required"]) == ("render", ["scene"])


async def test_the_example_of_a_conversation(tmp_path):
    write_programs(tmp_path)
    async with Harness(runpy.run_path(tmp_path / "notes.py")["app"]) as harness:
        first = await harness.say("note", "tea")
        assert (await harness.say("note", "milk", after=first)).result == "tea, milk"


async def test_the_first_example_of_writing_tasks(tmp_path):
    write_programs(tmp_path)
    async with Harness(runpy.run_path(tmp_path / "reports.py")["app"]) as harness:
        task = await harness.start("report", topics=["Tea"])
        await harness.advance(86_401)
    assert task.result == "Report\nTea, in 50 words."


async def test_the_example_of_an_action(tmp_path):
    write_programs(tmp_path)
    async with Harness(runpy.run_path(tmp_path / "billing.py")["app"]) as harness:
        small = await harness.start("checkout", card="visa", cents=1000)
        large = await harness.start("checkout", card="visa", cents=1001)
        assert (small.state, large.state) == ("completed", "sleeping")
        await large.approve("charge", by="maria")
    assert large.result != small.result


async def test_the_example_of_child_tasks(tmp_path):
    write_programs(tmp_path)
    async with Harness(runpy.run_path(tmp_path / "family.py")["app"]) as harness:
        task = await harness.start("report", topic="tea")
        for id, question in list(task.questions.items()):
            await task.answer(id, question.prompt.upper())
    assert task.result == "WHAT IS TEA?\nWHO BUYS TEA?"


async def test_the_example_of_a_budget(tmp_path):
    write_programs(tmp_path)
    async with Harness(runpy.run_path(tmp_path / "budgets.py")["app"]) as harness:
        assert await harness.run("polish", text="Tea") == "Tea!!!"


async def test_the_embedding_example(tmp_path, monkeypatch):
    write_programs(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    async with served(runpy.run_path("main.py")["site"]) as url, a2a_client(f"{url}/agents") as client:
        assert (await send(client, "none")).status.message.parts[0].text == "Nothing to refund."


async def test_the_manuals_own_tests_pass(tmp_path):
    write_programs(tmp_path)
    assert "20 passed" in await tools.run(sys.executable, "-m", "pytest", "test_quota.py", "test_shop.py", cwd=tmp_path)


def test_the_checks_are_listed_as_the_code_has_them():
    assert reports.as_markdown(checks.CHECKS) in (ROOT / "docs/reference/checks.md").read_text()


def test_the_state_diagram_is_the_lifecycles_table():
    assert diagram() in (ROOT / "docs/reference/architecture.md").read_text()


@pytest.mark.parametrize(
    "module",
    [
        "durabridge",
        "durabridge.drivers",
        "durabridge.testing",
        "durabridge_a2a",
        "durabridge_mcp",
        "durabridge_control",
        "durabridge_adapters.agents",
    ],
)
def test_every_public_name_is_on_the_api_page(module):
    page = (ROOT / "docs/reference/api.md").read_text()
    assert not [name for name in importlib.import_module(module).__all__ if f"`{name}`" not in page]


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    pages = [it.relative_to(index.parent) for it in PAGES[2:] if it != index]
    assert not [it for it in pages if f"({it})" not in index.read_text()]


async def test_starting_a_task_from_ones_own_code(tmp_path):
    write_programs(tmp_path)
    assert await tools.run(sys.executable, "own_code.py", cwd=tmp_path) == "input_required Refund 40?\n"


def test_every_setting_is_listed_with_its_default():
    table = (ROOT / "docs/reference/configuration.md").read_text().partition("## Settings and limits")[2]
    listed = {
        name: float(number.replace(",", "")) * (2**20 if unit else 1)
        for name, number, unit in re.findall(r"^\| `(\w+)` \| ([\d.,]+)( MiB)? \|", table, re.MULTILINE)
    }
    assert listed == Settings().model_dump(exclude_none=True, exclude={"allowed_origins", "only_tasks", "except_tasks"})
    assert all(f"| `{name}` |" in table for name in Settings.model_fields)


def test_links_between_pages_lead_somewhere():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings], anchor
