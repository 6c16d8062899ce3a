"""Results as one self-contained HTML file. It is built as an element tree, which escapes whatever a server sent."""

from collections import Counter
from collections.abc import Sequence
from typing import Final
from xml.etree.ElementTree import Element, SubElement, tostring

from durabridge_conformance.bindings import PROTOCOL_OF
from durabridge_conformance.reports import LEVELS, MARKS, explanation, left_running, tally, totals
from durabridge_conformance.runner import Result

TITLE: Final = "durabridge conformance"
POLICY: Final = "default-src 'none'; style-src 'unsafe-inline'"
STYLE: Final = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 80rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse }
th, td { padding: .3rem .5rem; border-bottom: 1px solid #8884; text-align: center }
th[scope=row] { text-align: left; font-weight: normal }
thead th { position: sticky; top: 0; background: Canvas; white-space: nowrap }
small { display: block; opacity: .75; font-weight: normal }
pre { padding: .7rem; background: #8882; white-space: pre-wrap }
pre, li, p, h3 { overflow-wrap: anywhere }
a { color: inherit }
.passed { background: #2a52 }
.failed { background: #e336; font-weight: bold }
.skipped { background: #ca23 }
"""


def as_html(results: Sequence[Result]) -> str:
    page = Element("html", lang="en")
    head, body = SubElement(page, "head"), SubElement(page, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": POLICY})
    SubElement(head, "meta", name="viewport", content="width=device-width")
    _add(head, "title", TITLE)
    _add(head, "style", STYLE)
    _add(body, "h1", TITLE)
    _add(body, "p", f"{totals(results)}. {left_running(results)}")
    bindings = [binding for binding in PROTOCOL_OF if any(it.check.binding == binding for it in results)]
    _add_summary(body, results, bindings)
    _add_failures(body, results)
    _add_skips(body, results)
    _add_checks(body, results, bindings)
    return f"<!doctype html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _add_summary(body: Element, results: Sequence[Result], bindings: Sequence[str]) -> None:
    table = _add_table(body, "Passed, failed and skipped", bindings)
    for level, name in LEVELS.items():
        row = SubElement(table, "tr")
        _add(row, "th", name, scope="row")
        for binding in bindings:
            passed, failed, skipped = tally(results, binding, level)
            cell = _add(row, "td", f"{passed}, {failed}, {skipped}" if passed or failed or skipped else "")
            cell.set("class", "failed" if failed else "passed" if passed else "")


def _add_failures(body: Element, results: Sequence[Result]) -> None:
    failures = [it for it in results if it.outcome == "failed"]
    if failures:
        _add(body, "h2", "Failures")
    for it in failures:
        _add(body, "h3", it.check.id, id=it.check.id)
        _add(body, "p", f"{it.check.title} ({it.check.rule.level}: {it.check.source})")
        _add(body, "pre", explanation(it))


def _add_skips(body: Element, results: Sequence[Result]) -> None:
    reasons = Counter(it.why_skipped for it in results if it.outcome == "skipped")
    if reasons:
        _add(body, "h2", "Skips")
    for reason, count in reasons.most_common():
        details = SubElement(body, "details")
        _add(details, "summary", f"{count} skipped, {reason}")
        _add(details, "p", ", ".join(it.check.id for it in results if it.why_skipped == reason))


def _add_checks(body: Element, results: Sequence[Result], bindings: Sequence[str]) -> None:
    _add(body, "h2", "Every check")
    table = _add_table(body, "Check", bindings)
    for name in dict.fromkeys(it.check.name for it in results):
        found = {it.check.binding: it for it in results if it.check.name == name}
        row = SubElement(table, "tr")
        heading = SubElement(row, "th", scope="row")
        _add(heading, "code", name)
        _add(heading, "small", next(iter(found.values())).check.title)
        for binding in bindings:
            cell = SubElement(row, "td")
            if it := found.get(binding):
                cell.attrib |= {"class": it.outcome, "title": it.why_skipped or it.check.source}
                link = {"href": f"#{it.check.id}"} if it.outcome == "failed" else {}
                _add(cell, "a", MARKS[it.outcome], **link)


def _add_table(body: Element, corner: str, bindings: Sequence[str]) -> Element:
    """Returns the body of a table that has a column for each binding."""
    table = SubElement(body, "table")
    row = SubElement(SubElement(table, "thead"), "tr")
    _add(row, "th", corner)
    for binding in bindings:
        _add(_add(row, "th", PROTOCOL_OF[binding], scope="col"), "small", binding)
    return SubElement(table, "tbody")


def _add(parent: Element, tag: str, text: str, **attributes: str) -> Element:
    element = SubElement(parent, tag, attributes)
    element.text = text
    return element
