"""Driving Chrome: reading its limits, and running an export in it."""

from __future__ import annotations

import base64
import contextlib
import functools
import http.server
import json
import os
import shutil
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import NotSupportedError, OperationError
from .._graph.data_types import Array, pack, parse_data_type, unpack, view_bytes
from .module import template

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Page

_COMMANDS = "google-chrome google-chrome-stable chrome microsoft-edge msedge chromium chromium-browser".split()
_INSTALLED = (  # Installers on these systems leave PATH alone.
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    r"C:\Program Files\Google\Chrome\Application\chrome.exe",
    r"C:\Program Files (x86)\Microsoft\Edge\Application\msedge.exe",
)
_BLANK = "/.blank"


def find_chrome() -> str:
    if chosen := os.environ.get("WEBNN_CHROME"):
        if (path := shutil.which(chosen)) is None:
            raise NotSupportedError(f"WEBNN_CHROME is {chosen!r}, which is not a program")
        return path
    if (path := next(filter(None, map(shutil.which, (*_COMMANDS, *_INSTALLED))), None)) is None:
        raise NotSupportedError("no Chrome or Edge is on PATH; set WEBNN_CHROME to the browser's program")
    return path


class Chrome:
    """A headless browser with a profile of its own. Make one with `open_chrome`."""

    def __init__(self, browser: Browser) -> None:
        self._browser = browser
        self.version = browser.version

    @contextlib.contextmanager
    def page(self, directory: Path | None = None, path: str = _BLANK) -> Iterator[Page]:
        """A page with an empty cache, from a loopback server of `directory`."""
        from playwright.sync_api import Error

        with _serve(directory) as origin, self._browser.new_context() as context:
            try:
                page = context.new_page()
                page.goto(origin + path)
                yield page
            except Error as error:
                message = error.message.splitlines()[0].removeprefix("Page.evaluate: ")
                raise OperationError(f"in the browser: {message}") from None

    def limits(self) -> dict[str, Any]:
        """The `opSupportLimits()` of a default context."""
        with self.page() as page:
            found = page.evaluate("async () => (await navigator.ml?.createContext())?.opSupportLimits()")
        if not found:
            raise NotSupportedError(f"the browser, version {self.version}, has no WebNN; set WEBNN_CHROME to another")
        return dict(found)

    def run(self, directory: Path, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Load the export in a directory and run it once, on arrays of its inputs' types."""
        with self.page(directory) as page:
            return run_module(page, "/model.mjs", feeds)


def run_module(page: Page, url: str, feeds: Mapping[str, Array]) -> dict[str, Array]:
    # As JSON text of lists, because the driver's own encoding loses some names.
    sent = [(name, base64.b64encode(pack(x, parse_data_type(x.dtype)).tobytes()).decode()) for name, x in feeds.items()]
    results = {}
    for name, data_type, shape, text in json.loads(page.evaluate(template("run.js"), json.dumps([url, sent]))):
        stored = view_bytes(np.frombuffer(base64.b64decode(text), np.uint8), tuple(shape), data_type)
        results[name] = unpack(stored, tuple(shape), data_type)
    return results


@contextlib.contextmanager
def open_chrome(*, webnn: bool = True) -> Iterator[Chrome]:
    try:
        from playwright.sync_api import Error, sync_playwright
    except ImportError:
        raise NotSupportedError("driving a browser needs the package playwright, from the extra `browser`") from None
    program, is_root = find_chrome(), hasattr(os, "geteuid") and os.geteuid() == 0
    switch = f"--{'enable' if webnn else 'disable'}-features=WebMachineLearningNeuralNetwork"
    with sync_playwright() as playwright:
        try:  # Chrome's sandbox does not start as root.
            browser = playwright.chromium.launch(executable_path=program, args=[switch], chromium_sandbox=not is_root)
        except Error as error:
            raise OperationError(f"{program} did not start: {error.message}") from None
        with browser:
            yield Chrome(browser)


class _Handler(http.server.SimpleHTTPRequestHandler):
    # The system's own table may lack these, and browsers insist on them.
    extensions_map = {".mjs": "text/javascript", ".wasm": "application/wasm"}  # noqa: RUF012

    def do_GET(self) -> None:
        if self.path != _BLANK:
            with contextlib.suppress(ConnectionError):  # The page was closed in mid-download.
                super().do_GET()
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!doctype html><link rel=icon href=data:,>")

    def log_message(self, format: str, *args: object) -> None:
        """Stay quiet."""


@contextlib.contextmanager
def _serve(directory: Path | None) -> Iterator[str]:
    handler = functools.partial(_Handler, directory=os.fspath(directory or os.devnull))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
