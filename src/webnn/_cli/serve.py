"""`webnn serve`."""

from __future__ import annotations

import contextlib
import errno
import functools
import io
import os
from pathlib import Path
from typing import BinaryIO

import click

from .._export.server import FolderHandler, LoopbackServer
from .output import UserError, echo

_USUAL_PORT = 8000


@click.command("serve")
@click.argument("directory", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--port",
    metavar="N",
    type=click.IntRange(0, 65535),
    help=f"0 takes any free port. By default {_USUAL_PORT}, or any free port if that is in use.",
)
def command(directory: Path, port: int | None) -> None:
    """Serve DIR to browsers on this computer, until Ctrl-C.

    DIR is a folder that `webnn ship` or `webnn export` wrote. Its pages are cross-origin isolated, so WebAssembly can
    use threads.
    """
    with contextlib.suppress(KeyboardInterrupt), _listen(directory, port) as server:
        if not os.path.isfile(directory / "index.html"):
            echo(f"Note: {directory} has no index.html, so the address shows a list of its files.", err=True)
        echo(f"Serving {directory} at {server.origin}/ (Ctrl-C stops it)")
        server.serve_forever()


def _listen(directory: Path, port: int | None) -> LoopbackServer:
    handler = functools.partial(_Handler, directory=os.path.abspath(directory))
    try:
        return LoopbackServer(wanted := _USUAL_PORT if port is None else port, handler)
    except OSError as error:
        problem = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be opened: {error.strerror}"
        if port is not None:
            raise UserError(f"port {wanted} {problem}; choose another with --port, or 0 for any free one") from error
        echo(f"Note: port {wanted} {problem}.", err=True)
        return _listen(directory, 0)


class _Handler(FolderHandler):
    """Serves only what lies inside the folder, and always as it is now."""

    def send_head(self) -> io.BytesIO | BinaryIO | None:
        # A date cannot tell this folder's file from that of another folder which was served at the same address.
        del self.headers["If-Modified-Since"]
        try:
            path, root = self.translate_path(self.path), os.path.realpath(self.directory)
            candidates = [os.path.realpath(os.path.join(path, name)) for name in ("", "index.html", "index.htm")]
        except ValueError:  # No file can have this name.
            self.send_error(404)
            return None
        if not all(Path(candidate).is_relative_to(root) for candidate in candidates):
            self.send_error(403, explain="This is a link that leads out of the folder")
            return None
        return super().send_head()

    def end_headers(self) -> None:
        self.send_header("Cache-Control", "no-store")
        super().end_headers()
