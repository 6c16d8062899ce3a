"""The manual's pages, and the code and commands in them."""

import builtins
import re
import symtable
import textwrap
from dataclasses import dataclass
from pathlib import Path

from tests.processes import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
URL = "http://127.0.0.1:8000"


@dataclass
class Block:
    """A block of Python in a page."""

    page: Path
    line: int
    code: str

    def __str__(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"

    @property
    def file_name(self):
        """The name in its first line, if it has one."""
        found = re.match(r"# (\w+\.py)\n", self.code)
        return found and found[1]

    @property
    def is_program(self):
        """Whether it has a file name, or imports something and defines every name that it uses."""
        if self.file_name:
            return True
        if not re.search(r"^(import|from) ", self.code, re.MULTILINE):
            return False
        try:
            compile(self.code, str(self), "exec")
        except SyntaxError:  # an `await` outside a function
            return False
        module = symtable.symtable(self.code, str(self), "exec")
        defined = {it.get_name() for it in module.get_symbols() if it.is_assigned() or it.is_imported()}
        return _globals_used(module) <= defined | set(vars(builtins))


def _globals_used(table):
    names = {it.get_name() for it in table.get_symbols() if it.is_global() and it.is_referenced()}
    return names.union(*map(_globals_used, table.get_children()))


def python_blocks():
    for page in PAGES:
        text = page.read_text()
        for found in re.finditer(r"```python\n(.*?)```", text, re.DOTALL):
            yield Block(page, text.count("\n", 0, found.start()) + 1, textwrap.dedent(found[1]))


def write_programs(folder, url=URL):
    """Saves each block that starts with a file name."""
    for block in python_blocks():
        if block.file_name:
            (folder / block.file_name).write_text(block.code.replace(URL, url))


def transcript(page):
    """Each command in the page's `console` blocks, with the output that is shown for it."""
    for block in re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL):
        for entry in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, output = entry.partition("\n")
            yield command, output
