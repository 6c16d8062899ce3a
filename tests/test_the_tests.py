"""Rules for the tests themselves. Ruff finds `thing._private`, and these find what it does not."""

import ast
import re
import tomllib

from tests.processes import ROOT

FILES = sorted((ROOT / "tests").rglob("*.py"))
IGNORES = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]["lint"]["per-file-ignores"]
MAY_REACH_INSIDE = {file for pattern, rules in IGNORES.items() if "SLF" in rules for file in ROOT.glob(pattern)}

A_TEST_MODULE = r"(^|\.)test_"
A_PRIVATE_NAME = r"^durabridge.*\._[^_]"
PATCHING_A_PRIVATE_NAME = r"""(?:attr|patch|object|wrap)\(\s*(?:[^,\n]+,\s*"|"durabridge[\w.]*\.)_[^_"]\w*"."""


def names_imported_by(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (it.name for it in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{it.name}" for it in node.names)


def test_none_imports_another_test_or_a_private_name():
    forbidden = re.compile(f"{A_TEST_MODULE}|{A_PRIVATE_NAME}")
    assert not [(file, name) for file in FILES for name in names_imported_by(file) if forbidden.search(name)]


def test_none_patches_a_private_name():
    files = [file for file in FILES if file not in MAY_REACH_INSIDE]
    assert not [(file, patch) for file in files for patch in re.findall(PATCHING_A_PRIVATE_NAME, file.read_text())]
