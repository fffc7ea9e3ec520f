"""What the subcommands share for printing."""

from __future__ import annotations

import json
from collections.abc import Iterable

import click
from rich.console import Console
from rich.table import Column, Table


class UserError(click.ClickException):
    """A fault in what the user gave, for which the usage line would be no help."""

    exit_code = 2


def print_json(content: object) -> None:
    click.echo(json.dumps(content, indent=2, allow_nan=False))


def print_table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:  # A program that reads the table wants each row on one line.
        console.width = 10_000
    console.print(table)
