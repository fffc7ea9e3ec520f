"""`webnn conformance`."""

from __future__ import annotations

import contextlib
import textwrap
from pathlib import Path

import click
from rich.progress import MofNCompleteColumn, TextColumn

import webnn

from .._conformance import page, reading, runner
from .._conformance.cases import Case, Suite
from .._conformance.results import FAILURES, STATUSES, Report, Result
from .._errors import printable
from .options import takes_timeout
from .output import UserError, check_output, echo, print_json, print_table, progress_bar

_MAX_TIMEOUT = 86_400


@click.command("conformance")
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--device",
    "names",
    metavar="NAME",
    multiple=True,
    help="A device to run on, or 'all'. May be repeated. By default, that of the default context.",
)
@click.option(
    "--filter",
    "filters",
    metavar="TEXT",
    multiple=True,
    help="Run only the cases with TEXT in 'FILE: NAME', ignoring case. May be repeated, to add more cases.",
)
@takes_timeout(120, "How long one case may take.", longest=_MAX_TIMEOUT)
@click.option("--json", "as_json", is_flag=True, help="Print every result as JSON instead of the summary.")
@click.option(
    "--html",
    metavar="FILE",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also write an operator-by-device matrix to FILE.",
)
def command(
    path: Path, names: tuple[str, ...], filters: tuple[str, ...], timeout: float, as_json: bool, html: Path | None
) -> None:
    """Run WebNN's test cases on one or more devices.

    PATH is a JSON file of cases, a folder of them, or a web-platform-tests checkout (which needs Node.js).

    The exit status is 0 if no case fails, 1 if one does or a part of a checkout cannot be read, and 2 for a fault in
    the arguments or the JSON files.
    """
    if html:
        check_output(html)
    devices, suite = _devices(names), reading.read(path)
    for kind, notes in (("skipped", suite.skipped), ("not read", suite.unread)):
        for note in notes:
            echo(f"{kind}: {note.file}: {note.reason}", err=True)
    report = Report(devices, _run(_select(suite, path, filters), devices, timeout), suite.unread, suite.skipped)
    if as_json:
        print_json(report.as_json())
    else:
        _print_summary(report)
    if html:
        try:
            html.write_text(page.render(report), encoding="utf-8", errors="backslashreplace")
        except OSError as error:
            raise UserError(f"{html} cannot be written: {error.strerror}") from error
    raise SystemExit(0 if report.ok else 1)


def _devices(names: tuple[str, ...]) -> list[webnn.Device]:
    chosen = [] if names else [webnn.default_context().device]
    for name in names:
        if name == "all":
            chosen += webnn.devices()
        else:
            with runner.open_context(name) as context:
                chosen.append(context.device)
    return list(dict.fromkeys(chosen))


def _select(suite: Suite, path: Path, filters: tuple[str, ...]) -> list[Case]:
    if not suite.cases:
        raise UserError(f"there are no cases in {path}")
    wanted = [text.casefold() for text in filters] or [""]
    cases = [case for case in suite.cases if any(text in f"{case.file}: {case.name}".casefold() for text in wanted)]
    if not cases:
        raise UserError(f"none of the {len(suite.cases)} cases in {path} matches {' or '.join(map(repr, filters))}")
    return cases


def _run(cases: list[Case], devices: list[webnn.Device], timeout: float) -> list[Result]:
    results = []
    with progress_bar(MofNCompleteColumn(), TextColumn("{task.fields[failures]} failing")) as progress:
        for device in devices:
            task, failing = progress.add_task(device.name, total=len(cases), failures=0), 0
            with contextlib.closing(runner.run(cases, device.name, timeout)) as stream:
                for result in stream:
                    results.append(result)
                    failing += result.outcome.status in FAILURES
                    progress.update(task, advance=1, failures=failing)
    return results


def _print_summary(report: Report) -> None:
    for result in report.failures:
        status = click.style(result.outcome.status.upper(), fg="red")
        echo(f"{status} on {result.device}: {printable(result.file)}: {printable(result.name)}")
        echo(textwrap.indent(result.outcome.message, "    "))
    if report.failures:
        echo()
    summaries = {device.name: report.summary(device) for device in report.devices}
    rows = ([name, *summary.counts.values(), summary.share] for name, summary in summaries.items())
    print_table(["device", *STATUSES, "wholly on the device"], rows)
    if report.unread:
        echo(f"\nFiles or cases that could not be read: {len(report.unread)}")
