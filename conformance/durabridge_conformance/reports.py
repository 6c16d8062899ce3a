"""Results as text for a terminal, as JSON and as JUnit XML."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree

from rich.console import Console
from rich.table import Table
from rich.text import Text

from durabridge_conformance.bindings import BINDINGS, NO_TASKS, PROTOCOL_OF
from durabridge_conformance.checks import Check
from durabridge_conformance.runner import Result

MARKS = {"passed": "pass", "failed": "FAIL", "skipped": "skip"}
_COLORS = {"passed": "green", "failed": "bold red", "skipped": "yellow"}
LEVELS = {"must": "Specification, MUST", "should": "Specification, SHOULD", "promise": "durabridge's promises"}


def line(result: Result) -> Text:
    mark = (MARKS[result.outcome], _COLORS[result.outcome])
    why = (result.why_skipped and f"  {result.why_skipped}", "dim")
    return Text.assemble(mark, f"  {result.check.id}", why)


def explanation(result: Result) -> str:
    lines = [f"Expected: {result.expected}"]
    if result.got:
        lines.append(f"Got:      {result.got}")
    lines += [f"Request:  {request}\nReply:    {reply}" for request, reply in result.exchanges]
    return "\n".join(lines)


def print_summary(console: Console, results: Sequence[Result], seconds: float) -> None:
    for result in results:
        if result.outcome == "failed":
            check = result.check
            console.print(Text(f"\n{check.id} ({check.rule.level}: {check.source})", "bold red"))
            console.print(Text(f"{check.title}\n{explanation(result)}"), soft_wrap=True)
    table = Table("protocol", "binding", "level", *MARKS, box=None)
    for binding, protocol in PROTOCOL_OF.items():
        for level, name in LEVELS.items():
            row = tally(results, binding, level)
            if any(row):
                table.add_row(protocol, binding, name, *map(str, row))
    console.print("", table, "")
    for needs, count in Counter(it.needs for it in results if it.needs).most_common():
        console.print(Text(f"{count} skipped for want of {needs}."), soft_wrap=True)
    for excuse, count in Counter(it.excuse for it in results if it.excuse).most_common():
        console.print(Text(f"{count} skipped on request: {excuse}"), soft_wrap=True)
    if left := left_running(results):
        console.print(Text(left), soft_wrap=True)
    console.print(Text(f"{totals(results)} in {seconds:.1f} s"))


def tally(results: Sequence[Result], binding: str, level: str) -> list[int]:
    """How many checks of one binding and level passed, failed and were skipped."""
    chosen = [it for it in results if it.check.binding == binding and it.check.rule.level == level]
    return list(_counts(chosen).values())


def totals(results: Sequence[Result]) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in _counts(results).items())


def left_running(results: Sequence[Result]) -> str:
    left = dict.fromkeys(id for result in results for id in result.left)
    return f"These tasks may still be running: {', '.join(left)}" if left else ""


def _counts(results: Sequence[Result]) -> dict[str, int]:
    return {outcome: sum(it.outcome == outcome for it in results) for outcome in MARKS}


def as_json(results: Sequence[Result]) -> str:
    checks = [
        {
            "id": it.check.id,
            "binding": it.check.binding,
            "title": it.check.title,
            "level": it.check.rule.level,
            "source": it.check.source,
            "outcome": it.outcome,
            "seconds": round(it.seconds, 3),
            "needs": it.needs or None,
            "excuse": it.excuse or None,
            "expected": it.expected or None,
            "got": it.got or None,
            "exchanges": [{"request": request, "reply": reply} for request, reply in it.exchanges],
            "leftRunning": it.left,
        }
        for it in results
    ]
    return json.dumps({"summary": _counts(results), "checks": checks}, indent=2)


def as_junit(results: Sequence[Result]) -> str:
    found = _counts(results)
    counts = {"tests": str(len(results)), "failures": str(found["failed"]), "skipped": str(found["skipped"])}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", counts, name="durabridge conformance", errors="0")
    for it in results:
        case = ElementTree.SubElement(suite, "testcase", classname=it.check.protocol, name=it.check.id)
        case.set("time", f"{it.seconds:.3f}")
        if it.outcome == "skipped":
            ElementTree.SubElement(case, "skipped", message=f"Needs {it.needs}." if it.needs else it.excuse)
        elif it.outcome == "failed":
            message = f"{it.check.source}: expected {it.expected}"
            ElementTree.SubElement(case, "failure", message=message, type=it.check.rule.level).text = explanation(it)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True)


def as_markdown(checks: Sequence[Check]) -> str:
    """The list of checks, with the rule on each protocol's first binding that has the check."""
    rows: dict[str, list[Check]] = defaultdict(list)
    for check in checks:
        rows[check.name].append(check)
    lines = ["| name | what it checks | `a2a` | `mcp` | `control` |", "|---|---|---|---|---|"]
    for name, row in rows.items():
        cells = [_cell([it for it in row if it.protocol == protocol]) for protocol in BINDINGS]
        lines.append(f"| `{name}` | {' | '.join([row[0].title, *cells])} |")
    return "\n".join(lines)


def _cell(checks: Sequence[Check]) -> str:
    if not checks:
        return ""
    first, here = checks[0], [it.binding for it in checks]
    rule = first.rule.source if first.rule.level == "promise" else f"{first.rule.level}: {first.rule.source}"
    missing = [it for it in BINDINGS[first.protocol] if it not in (*here, NO_TASKS)]
    if len(here) == 1 and missing:
        return f"{rule} (only `{first.binding}`)"
    notes = ["not " + ", ".join(f"`{it}`" for it in missing)] if missing else []
    notes += [f"also `{NO_TASKS}`"] if NO_TASKS in here else []
    return f"{rule} ({'; '.join(notes)})" if notes else rule
