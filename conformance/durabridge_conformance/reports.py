"""Results as text for a terminal, as JSON and as JUnit XML."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree

from rich.console import Console
from rich.table import Table
from rich.text import Text

from durabridge_conformance.checks import Check
from durabridge_conformance.runner import Result

_MARKS = {"passed": ("pass", "green"), "failed": ("FAIL", "bold red"), "skipped": ("skip", "yellow")}
_LEVELS = {"must": "Specification, MUST", "should": "Specification, SHOULD", "promise": "durabridge's promises"}


def line(result: Result) -> Text:
    return Text.assemble(
        _MARKS[result.outcome], f"  {result.check.id}", (result.why_skipped and f"  {result.why_skipped}", "dim")
    )


def explanation(result: Result) -> str:
    lines = [f"Expected: {result.expected}", *([f"Got:      {result.got}"] if result.got else [])]
    lines += [f"Request:  {request}\nReply:    {reply}" for request, reply in result.exchanges]
    return "\n".join(lines)


def print_summary(console: Console, results: Sequence[Result], seconds: float) -> None:
    for result in results:
        if result.outcome == "failed":
            check = result.check
            console.print(Text(f"\n{check.id} ({check.rule.level}: {check.source})", "bold red"))
            console.print(Text(f"{check.title}\n{explanation(result)}"), soft_wrap=True)
    counts = Counter[tuple[str, str, str]]((it.check.protocol, it.check.rule.level, it.outcome) for it in results)
    table = Table("protocol", "level", *_MARKS, box=None)
    for protocol in dict.fromkeys(it.check.protocol for it in results):
        for level, name in _LEVELS.items():
            if any(row := [counts[protocol, level, outcome] for outcome in _MARKS]):
                table.add_row(protocol, name, *map(str, row))
    console.print("", table, "")
    for needs, count in Counter(it.needs for it in results if it.needs).most_common():
        console.print(Text(f"{count} skipped for want of {needs}."), soft_wrap=True)
    for excuse, count in Counter(it.excuse for it in results if it.excuse).most_common():
        console.print(Text(f"{count} skipped on request: {excuse}"), soft_wrap=True)
    if left := [id for result in results for id in result.left]:
        console.print(Text(f"These tasks may still be running: {', '.join(dict.fromkeys(left))}"), soft_wrap=True)
    totals = Counter[str](result.outcome for result in results)
    console.print(Text(", ".join(f"{totals[it]} {it}" for it in _MARKS) + f" in {seconds:.1f} s"))


def as_json(results: Sequence[Result]) -> str:
    totals = Counter[str](result.outcome for result in results)
    checks = [
        {
            "id": it.check.id,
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
    return json.dumps({"summary": {outcome: totals[outcome] for outcome in _MARKS}, "checks": checks}, indent=2)


def as_junit(results: Sequence[Result]) -> str:
    totals = Counter[str](result.outcome for result in results)
    counts = {"tests": str(len(results)), "failures": str(totals["failed"]), "skipped": str(totals["skipped"])}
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
    """The list of checks. An id is a column's protocol, a dot and a row's name."""
    rows: dict[str, dict[str, Check]] = defaultdict(dict)
    for check in checks:
        rows[check.name][check.protocol] = check
    lines = ["| name | what it checks | `a2a` | `mcp` | `control` |", "|---|---|---|---|---|"]
    for name, row in rows.items():
        rules = [row[it].rule if it in row else None for it in ("a2a", "mcp", "control")]
        cells = [(it.source if it.level == "promise" else f"{it.level}: {it.source}") if it else "" for it in rules]
        lines.append(f"| `{name}` | {' | '.join([next(iter(row.values())).title, *cells])} |")
    return "\n".join(lines)
