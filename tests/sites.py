"""A static host that can misbehave, and visits to it in the browsers that lack WebNN."""

import contextlib
import functools
import http.server
import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import types
from pathlib import Path

from support import eventually, unavailable

from webnn._export import browser

# Every script of a test has these. `attempt` gives the text of an error in place of throwing it.
_PRELUDE = """
    const attempt = async (work) => { try { return await work(); } catch (error) { return String(error); } };
    const load = async (folder, options) => (await import(`/${folder}/model.mjs`)).load(options);
    const floats = (...values) => Float32Array.from(values);
    const calls = {};
    const count = (type, method) => {
        const original = type.prototype[method];
        calls[method] = 0;
        type.prototype[method] = function (...given) { calls[method]++; return original.apply(this, given); };
    };
"""
# Firefox would otherwise report to its maker, and look for updates.
_FIREFOX_PREFERENCES = {
    "app.normandy.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "toolkit.telemetry.enabled": False,
}


class Host(http.server.ThreadingHTTPServer):
    """A host that is not cross-origin isolated. `faults` maps a path to a function that answers in its place."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), functools.partial(_Handler, directory=root))
        self.origin, self.requests, self.faults = f"http://127.0.0.1:{self.server_port}", [], {}
        self.closing = threading.Event()

    def fetched(self, suffix=""):
        """The files that were asked for since the last call."""
        found, self.requests[:] = sorted(path for path in self.requests if path.endswith(suffix)), []
        return found


class _Handler(http.server.SimpleHTTPRequestHandler):
    extensions_map = {".mjs": "text/javascript", ".js": "text/javascript"}  # noqa: RUF012

    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.requests.append(path)
        with contextlib.suppress(ConnectionError):
            self.server.faults.get(path, http.server.SimpleHTTPRequestHandler.do_GET)(self)

    def end_headers(self):
        self.send_header("Cache-Control", "no-store")  # So only Cache Storage can spare a download.
        super().end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def hosting(root):
    with Host(root) as host:
        threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield host
        finally:
            host.closing.set()
            host.shutdown()


def half_of_the_file(handler, *, hangs=False):
    """A fault: the connection ends, or stays silent, in the middle of the file."""
    content = Path(handler.translate_path(handler.path)).read_bytes()
    handler.send_response(200)
    handler.send_header("Content-Length", str(len(content)))
    handler.end_headers()
    handler.wfile.write(content[: len(content) // 2])
    handler.server.closing.wait(None if hangs else 0)


class Visit:
    """A visitor with empty caches, on a blank page of the host."""

    def __init__(self, page, host, root):
        self.page, self.host, self.root, self.warnings = page, host, root, []
        page.on("console", lambda message: message.type == "warning" and self.warnings.append(message.text))
        page.goto(f"{host.origin}/blank.html")

    def __call__(self, script, given=None):
        """Run the body of an async function in a fresh page."""
        self.page.reload()
        return self.page.evaluate(f"async (given) => {{ {_PRELUDE} {script} }}", given)


@contextlib.contextmanager
def visiting(chrome, root):
    (root / "blank.html").write_text("<!doctype html><link rel=icon href=data:,>")
    with hosting(root) as host, chrome.tab() as tab:
        yield Visit(tab.page, host, root)


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or unavailable(f"{names[0]} is not on PATH")


def plain_chromium():
    """The system's Chromium, with no switch that turns on WebNN or WebGPU."""
    return browser.open_chrome(program("chromium", "chromium-browser"), ())


@contextlib.contextmanager
def firefox_tab(root):
    """A tab for one call of `run_each`. Playwright drives only its own Firefox, so here a page starts the run."""
    arrays, outcome = {}, "/.arrays/outcome"
    with contextlib.ExitStack() as stack:
        origin = stack.enter_context(browser.serve(root, arrays))
        profile = stack.enter_context(tempfile.TemporaryDirectory())
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(x)});" for name, x in _FIREFOX_PREFERENCES.items())
        Path(profile, "user.js").write_text("\n".join(lines))

        def evaluate(script, argument):
            source = f"({script})({json.dumps(argument)})"
            (root / "firefox.html").write_text(f'<!doctype html><script type="module">{source}</script>')
            command = [program("firefox-esr", "firefox"), "--headless", "--no-remote", "--profile", profile]
            quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
            process = stack.enter_context(
                subprocess.Popen([*command, f"{origin}/firefox.html"], process_group=0, **quiet)
            )
            stack.callback(os.killpg, process.pid, signal.SIGKILL)

        @contextlib.contextmanager
        def wait(*_, **__):
            yield
            eventually(lambda: outcome in arrays)

        yield browser.Tab(types.SimpleNamespace(evaluate=evaluate, expect_console_message=wait), arrays)
