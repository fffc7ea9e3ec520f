"""Driving Chrome: reading its limits, and running an export in it."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import NotSupportedError, OperationError
from .._graph.data_types import Array, DataType, pack, parse_data_type, unpack, view_bytes
from .scripts import template
from .server import FolderHandler, LoopbackServer

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Page

_COMMANDS = "google-chrome google-chrome-stable chrome microsoft-edge msedge chromium chromium-browser".split()
_INSTALLED = (  # Installers on these systems leave PATH alone.
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    r"C:\Program Files\Google\Chrome\Application\chrome.exe",
    r"C:\Program Files (x86)\Microsoft\Edge\Application\msedge.exe",
)
_BLANK, _ARRAYS = "/.blank", "/.arrays/"
_OUTCOME = f"{_ARRAYS}outcome"
ENABLE_WEBNN = "--enable-features=WebMachineLearningNeuralNetwork"
_ENABLE_ANY_WEBGPU = "--enable-unsafe-webgpu"  # WebGPU may then use an untrusted driver, or the software one.
SWITCHES = (ENABLE_WEBNN, _ENABLE_ANY_WEBGPU)
BACKENDS = ("webnn", "webgpu", "wasm")
TIMEOUT = 300  # Seconds.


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
        with serve(directory, arrays) as origin, _our_errors(), self._browser.new_context() as context:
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

    def backends(self) -> list[str]:
        """Those of an export's back ends that this browser can offer."""
        probes = "navigator.ml?.createContext().catch(() => {})", "navigator.gpu?.requestAdapter()", "WebAssembly"
        with self.tab() as tab:
            return list(itertools.compress(BACKENDS, (tab.page.evaluate(f"async () => !!await {x}") for x in probes)))


class Tab:
    def __init__(self, page: Page, arrays: dict[str, bytes]) -> None:
        self.page = page
        self._arrays = arrays  # Arrays go through the server, because Playwright takes minutes over a large one.
        self._numbers = itertools.count()

    def run(self, feeds: Mapping[str, Array], module: str = "/model.mjs", **options: Any) -> dict[str, Array]:
        """Load an export and run it once. The `options` are those of `run_each`."""
        return self.run_each([feeds], module, **options)[0]

    def run_each(
        self,
        runs: Sequence[Mapping[str, Array]],
        module: str = "/model.mjs",
        *,
        backend: str | None = None,
        path: Sequence[str] = (),
        timeout: float = TIMEOUT,
    ) -> list[dict[str, Array]]:
        """Load an export, and run the graph at `path` on each set of arrays, which have its inputs' types."""
        described = [
            [(name, kind := parse_data_type(x.dtype), x.shape, self.offer(pack(x, kind).tobytes())) for name, x in run]
            for run in (feeds.items() for feeds in runs)
        ]
        request = {"url": module, "arrays": _ARRAYS, "backend": backend, "path": path, "runs": described}
        return [
            {name: self._result(f"{run}/{index}", x, tuple(shape)) for index, (name, x, shape) in enumerate(reply)}
            for run, reply in enumerate(self.call(template("run.js"), request, timeout))
        ]

    def offer(self, content: bytes) -> str:
        """An address from which the page can fetch these bytes, once."""
        self._arrays[address := f"{_ARRAYS}in/{next(self._numbers)}"] = content
        return address

    def call(self, function: str, argument: object, timeout: float = TIMEOUT) -> Any:
        """Call an async function in the page. Values go as JSON, since Playwright loses keys such as `__proto__`."""
        from playwright.sync_api import TimeoutError

        script = f"(request) => ({template('call.js')})({function}, request, {_OUTCOME!r})"
        with _our_errors():
            try:  # Unlike Playwright's other waits, this one ends even if the page is stuck in a loop.
                with self.page.expect_console_message(lambda x: x.text == _OUTCOME, timeout=timeout * 1000):
                    self.page.evaluate(script, json.dumps(argument))
            except TimeoutError:
                raise OperationError(f"in the browser: there was no result after {timeout:g} seconds") from None
        outcome = json.loads(self._arrays.pop(_OUTCOME))
        if "error" in outcome:
            raise OperationError(f"in the browser: {outcome['error']}")
        return outcome.get("result")

    def _result(self, place: str, data_type: DataType, shape: tuple[int, ...]) -> Array:
        memory = np.frombuffer(self._arrays.pop(f"{_ARRAYS}out/{place}"), np.uint8)
        return unpack(view_bytes(memory, shape, data_type), shape, data_type)


@contextlib.contextmanager
def _our_errors() -> Iterator[None]:
    from playwright.sync_api import Error

    try:
        yield
    except Error as error:
        message = error.message.splitlines()[0].removeprefix("Page.evaluate: ")
        raise OperationError(f"in the browser: {message}") from None


@contextlib.contextmanager
def open_chrome(program: str | None = None, switches: Sequence[str] = SWITCHES) -> Iterator[Chrome]:
    program, is_root = program or find_chrome(), hasattr(os, "geteuid") and os.geteuid() == 0
    try:
        from playwright.sync_api import Error, sync_playwright
    except ImportError:
        raise NotSupportedError("driving a browser needs the package playwright, from the extra `browser`") from None
    with sync_playwright() as playwright:
        try:  # Chrome's sandbox does not start as root.
            browser = playwright.chromium.launch(executable_path=program, args=switches, chromium_sandbox=not is_root)
        except Error as error:
            raise OperationError(f"{program} did not start: {error.message}") from None
        with browser:
            yield Chrome(browser)


class _Handler(FolderHandler):
    """Serves the folder, a blank page, and the arrays that pass between Python and the page."""

    def __init__(self, *args: Any, arrays: dict[str, bytes], directory: str) -> None:
        self._arrays = arrays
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


@contextlib.contextmanager
def serve(directory: Path | None, arrays: dict[str, bytes]) -> Iterator[str]:
    handler = functools.partial(_Handler, arrays=arrays, directory=os.fspath(directory or os.devnull))
    with LoopbackServer(0, handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            yield server.origin
        finally:
            server.shutdown()
            thread.join()
