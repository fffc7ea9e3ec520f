"""Driving Chrome: reading its limits, and running an export in it."""

from __future__ import annotations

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
_BLANK, _ARRAYS = "/.blank", "/.arrays/"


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
    def tab(self, directory: Path | None = None, path: str = _BLANK) -> Iterator[Tab]:
        """A page with an empty cache, from a loopback server of `directory`."""
        arrays: dict[str, bytes] = {}
        with _serve(directory, arrays) as origin, _our_errors(), self._browser.new_context() as context:
            page = context.new_page()
            page.goto(origin + path)
            yield Tab(page, arrays)

    def limits(self) -> dict[str, Any]:
        """The `opSupportLimits()` of a default context."""
        with self.tab() as tab:
            found = tab.page.evaluate("async () => (await navigator.ml?.createContext())?.opSupportLimits()")
        if not found:
            raise NotSupportedError(f"the browser, version {self.version}, has no WebNN; set WEBNN_CHROME to another")
        return dict(found)


class Tab:
    def __init__(self, page: Page, arrays: dict[str, bytes]) -> None:
        self.page = page
        self._arrays = arrays  # They go through the server, because the driver takes minutes over a large one.

    def run(self, feeds: Mapping[str, Array], module: str = "/model.mjs") -> dict[str, Array]:
        """Load an export and run it once, on arrays of its inputs' types."""
        for index, array in enumerate(feeds.values()):
            self._arrays[f"{_ARRAYS}in{index}"] = pack(array, parse_data_type(array.dtype)).tobytes()
        with _our_errors():  # Names go as JSON text, because the driver's own encoding loses some.
            reply = self.page.evaluate(template("run.js"), json.dumps([module, _ARRAYS, list(feeds)]))
        results = {}
        for index, (name, data_type, shape) in enumerate(json.loads(reply)):
            memory = np.frombuffer(self._arrays.pop(f"{_ARRAYS}out{index}"), np.uint8)
            results[name] = unpack(view_bytes(memory, tuple(shape), data_type), tuple(shape), data_type)
        return results


@contextlib.contextmanager
def _our_errors() -> Iterator[None]:
    from playwright.sync_api import Error

    try:
        yield
    except Error as error:
        message = error.message.splitlines()[0].removeprefix("Page.evaluate: ")
        raise OperationError(f"in the browser: {message}") from None


@contextlib.contextmanager
def open_chrome() -> Iterator[Chrome]:
    program, is_root = find_chrome(), hasattr(os, "geteuid") and os.geteuid() == 0
    try:
        from playwright.sync_api import Error, sync_playwright
    except ImportError:
        raise NotSupportedError("driving a browser needs the package playwright, from the extra `browser`") from None
    switch = "--enable-features=WebMachineLearningNeuralNetwork"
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

    def __init__(self, *args: Any, arrays: dict[str, bytes], directory: str) -> None:
        self._arrays = arrays
        with contextlib.suppress(ConnectionError):  # The page was closed in mid-download.
            super().__init__(*args, directory=directory)

    def do_GET(self) -> None:
        if self.path == _BLANK:
            self._reply("text/html", b"<!doctype html><link rel=icon href=data:,>")
        elif self.path in self._arrays:
            self._reply("application/octet-stream", self._arrays.pop(self.path))
        else:
            super().do_GET()

    def do_PUT(self) -> None:
        if not self.path.startswith(_ARRAYS):
            return self.send_error(405)
        self._arrays[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        return self._reply("text/plain", b"")

    def _reply(self, content_type: str, body: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Stay quiet."""


@contextlib.contextmanager
def _serve(directory: Path | None, arrays: dict[str, bytes]) -> Iterator[str]:
    handler = functools.partial(_Handler, arrays=arrays, directory=os.fspath(directory or os.devnull))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
