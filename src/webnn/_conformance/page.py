"""A report as one HTML page, with no scripts and no other files."""

from __future__ import annotations

import collections
import html
from collections.abc import Iterable

import webnn

from .cases import Note
from .results import STATUSES, Mismatch, Report, Result, Summary

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif }
body { margin: 2rem }
table { border-collapse: collapse; margin: .5rem 0 1rem; font-variant-numeric: tabular-nums }
th, td { border: 1px solid #8886; padding: .25rem .6rem; text-align: left; vertical-align: top }
summary { cursor: pointer }
details details { margin: .25rem 0 0 1rem }
pre { white-space: pre-wrap; overflow-wrap: anywhere; max-width: 60rem }
small { opacity: .75 }
.passed { background: #2a42 }
.failed { background: #e334 }
.unsupported { background: #fb03 }
"""


class _Markup(str):
    """Text that is HTML already. `_tag` escapes everything else."""


def _tag(name: str, *children: object, style: str = "") -> _Markup:
    inner = "".join(child if isinstance(child, _Markup) else html.escape(str(child)) for child in children)
    attribute = f' class="{style}"' if style else ""
    return _Markup(f"<{name}{attribute}>{inner}</{name}>")


def _table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> _Markup:
    body = (_tag("tr", *(cell if isinstance(cell, _Markup) else _tag("td", cell) for cell in row)) for row in rows)
    return _tag("table", _tag("tr", *(_tag("th", heading) for heading in headings)), *body)


def render(report: Report) -> str:
    title = f"WebNN conformance of webnn {webnn.__version__}"
    encoding = _Markup('<meta charset="utf-8">')
    head = _tag("head", encoding, _tag("title", title), _tag("style", _Markup(_STYLE)))
    notes = [*_notes("Not read", report.unread), *_notes("Skipped", report.skipped)]
    body = _tag("body", _tag("h1", title), _totals(report), _tag("h2", "Operators"), _matrix(report), *notes)
    return f'<!doctype html>\n<html lang="en">{head}{body}</html>\n'


def _totals(report: Report) -> _Markup:
    rows = []
    for device in report.devices:
        summary = report.summary(device)
        rows.append([device.name, device.description, *summary.counts.values(), summary.share])
    return _table(["device", "description", *STATUSES, "wholly on the device"], rows)


def _notes(heading: str, notes: list[Note]) -> list[_Markup]:
    rows = [(note.file, note.reason) for note in notes]
    return [_tag("h2", heading), _table(["file", "reason"], rows)] if rows else []


def _matrix(report: Report) -> _Markup:
    cells = collections.defaultdict(list)
    for result in report.results:
        cells[result.operator, result.device].append(result)
    names = [device.name for device in report.devices]
    operators = sorted({operator for operator, _ in cells}, key=str.lower)
    rows = ([_tag("th", operator), *(_cell(cells[operator, name]) for name in names)] for operator in operators)
    return _table(["operator", *names], rows)


def _cell(results: list[Result]) -> _Markup:
    summary = Summary.of(results)
    passed, unsupported = summary.counts["passed"], summary.counts["unsupported"]
    label = [f"{passed}/{passed + summary.failures} passed" + (f", {unsupported} unsupported" if unsupported else "")]
    if summary.on_device < summary.graphs:
        label.append(_tag("small", f" wholly on the device: {summary.share}"))
    style = "failed" if summary.failures else "unsupported" if unsupported else "passed"
    if style == "passed":
        return _tag("td", *label, style=style)
    others = [result for result in results if result.outcome.status != "passed"]
    others.sort(key=lambda result: STATUSES.index(result.outcome.status))
    return _tag("td", _tag("details", _tag("summary", *label), *map(_case, others)), style=style)


def _case(result: Result) -> _Markup:
    outcome = result.outcome
    heading = _tag("summary", _tag("b", outcome.status), f" {result.name} ", _tag("small", result.file))
    return _tag("details", heading, *([*map(_mismatch, outcome.mismatches)] or [_tag("pre", outcome.message)]))


def _mismatch(mismatch: Mismatch) -> _Markup:
    rows = ([list(value.index), value.actual, value.expected, value.ulp, value.difference] for value in mismatch.values)
    table = _table(["index", "actual", "expected", "ULP distance", "difference"], rows)
    hidden = mismatch.wrong - len(mismatch.values)
    return _tag("div", _tag("p", mismatch), table, _tag("p", f"and {hidden} more") if hidden else "")
