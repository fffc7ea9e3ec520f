"""The `webnn` command. Each subcommand is the `command` of the module of the same name."""

from __future__ import annotations

import importlib
import re
import signal

import click

import webnn

from .output import UserError, echo

_COMMANDS = ["bench", "check", "conformance", "convert", "devices", "export", "inspect", "run", "serve", "ship"]


class _LazyGroup(click.Group):
    """Loads only the subcommand that is asked for, so that no command pays for another's imports."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        """Turn the library's errors into a message and exit status 2, naming `--dim` as the user knows it."""
        try:
            return super().invoke(ctx)
        except webnn.Error as error:
            raise UserError(re.sub(r"^free_dimension_\w+", "--dim", str(error))) from error
        except KeyboardInterrupt:  # Click would exit with 1, which is a command's verdict on a model or a test case.
            echo("Interrupted", err=True)
            raise SystemExit(128 + signal.SIGINT) from None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(webnn.__version__, message="webnn %(version)s")
def main() -> None:
    """The W3C Web Neural Network API for Python."""
