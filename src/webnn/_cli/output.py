"""What the subcommands share for their output."""

from __future__ import annotations

import contextlib
import io
import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table

from .._errors import printable


class UserError(click.ClickException):
    """An error in the user's input, for which the usage line would be no help."""

    exit_code = 2

    def show(self, file: IO[Any] | None = None) -> None:
        echo(f"Error: {self.message}", err=True)


def echo(text: str = "", *, err: bool = False) -> None:
    """Print a line. Characters that the stream cannot encode are escaped, as are undecodable bytes in file names."""
    stream = sys.stderr if err else sys.stdout
    try:
        click.echo(_encodable(text, stream), stream)
    except BrokenPipeError:  # Click handles this by exiting quietly.
        raise
    except OSError as error:
        sys.stdout = io.StringIO()  # Otherwise Python would fail again as it flushes at exit.
        raise UserError(f"the output cannot be written: {error.strerror}") from error


def _encodable(text: str, stream: IO[Any] | None) -> str:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def progress_bar(*columns: ProgressColumn, auto_refresh: bool = True) -> contextlib.AbstractContextManager[Progress]:
    """A bar that shows only on a terminal. Older versions of rich print an empty line even for a disabled bar."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), *columns, TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), auto_refresh=auto_refresh, transient=True)
    return bar if bar.console.is_terminal else contextlib.nullcontext(bar)


@contextlib.contextmanager
def working(description: str, *, measured: bool = False) -> Iterator[Callable[[float], None]]:
    """Show a progress bar during a block, and turn running out of memory into a message.

    Work that is `measured` reports the share that is done. Its bar is redrawn only at those reports, since a
    thread that redrew it would disturb the timings.
    """

    def show(done: float) -> None:
        if (percent := int(100 * done)) > bar.tasks[0].completed:
            bar.update(task, completed=percent, refresh=True)

    try:
        with progress_bar(auto_refresh=not measured) as bar:
            task = bar.add_task(description, total=100 if measured else None)
            yield show
    except MemoryError as error:
        raise UserError(f"{description}: out of memory") from error


def finite_or_none(number: float) -> float | None:
    """JSON has no NaN or infinity."""
    return number if math.isfinite(number) else None


def print_json(content: object) -> None:
    echo(json.dumps(content, indent=2, allow_nan=False))


def print_table(headings: Iterable[str], rows: Iterable[Iterable[object]], *, show_header: bool = True) -> None:
    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, box=None, pad_edge=False, show_header=show_header)
    for row in rows:
        # A name in a model must not send control codes to the terminal, and its escaped form counts towards the width.
        table.add_row(*(_encodable(printable(str(cell)), sys.stdout) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:  # A program that reads the table wants each row on one line.
        console.width = 10_000
    console.file = rendered = io.StringIO()
    console.print(table)
    echo("\n".join(line.rstrip() for line in rendered.getvalue().splitlines()))


def print_facts(facts: Mapping[str, object]) -> None:
    """Print one fact on each line, leaving out those whose value is None."""
    print_table(["", ""], (pair for pair in facts.items() if pair[1] is not None), show_header=False)


def scaled(number: float, unit: str = "") -> str:
    """Format a number to three digits, with a decimal prefix: `90.4 MB`."""
    prefixes = ["", *"kMGTP"]
    while number >= 999.5 and len(prefixes) > 1:
        number, prefixes = number / 1000, prefixes[1:]
    return f"{number:.3g} {prefixes[0]}{unit}".rstrip()


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3f} ms"


def assignments(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def check_output(path: Path, *inputs: Path) -> None:
    """Before any slow work, refuse an output file that clearly cannot be written or that is also an input."""
    if not os.path.isdir(path.parent):
        raise UserError(f"{path} cannot be written: there is no folder {path.parent}")
    if os.path.isdir(path):
        raise UserError(f"{path} cannot be written: it is a folder")
    for source in inputs:
        with contextlib.suppress(OSError):
            if path.samefile(source):
                raise UserError(f"{path} is also read by this command, and would be lost; choose another name")
