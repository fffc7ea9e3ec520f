"""`webnn serve`."""

import contextlib
import http.client
import mimetypes
import os
import re
import signal
import socket
import subprocess
import sys
import threading

import pytest
from click.testing import CliRunner

from webnn._cli import main, serve


@pytest.fixture
def site(tmp_path):
    (folder := tmp_path / "site").mkdir()
    (folder / "index.html").write_text("the page")
    (tmp_path / "private.txt").write_text("private")
    return folder


@contextlib.contextmanager
def serving(folder, port=0):
    with serve._listen(folder, port) as server:
        threading.Thread(target=server.serve_forever, args=(0.001,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def get(port, path, method="GET", **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request(method, path, headers={name.replace("_", "-"): x for name, x in headers.items()})
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers


@pytest.mark.skipif(os.name == "nt", reason="it sends SIGINT")
def test_the_command_prints_its_address_serves_and_stops_at_ctrl_c(site):
    (site / "index.html").rename(site / "other.html")
    (site / "large.bin").write_bytes(bytes(20_000_000))
    # A process that a shell started in the background ignores SIGINT, and so do its children.
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import webnn._cli as c; c.main()"
    command = [sys.executable, "-c", script, "serve", site, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = int(re.search(r"http://127\.0\.0\.1:(\d+)/", process.stdout.readline())[1])
            assert "other.html" in get(port, "/")[1]
            with socket.create_connection(("127.0.0.1", port)) as abandoned:
                abandoned.sendall(b"GET /large.bin HTTP/1.0\r\n\r\n")
                abandoned.recv(1)
            with socket.create_connection(("127.0.0.1", port)):  # Browsers keep idle connections open.
                assert get(port, "/other.html")[:2] == (200, "the page")
                process.send_signal(signal.SIGINT)
                errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 0
    assert errors == f"Note: {site} has no index.html, so the address shows a list of its files.\n"


def test_it_listens_only_on_the_loopback_address(site):
    with serve._listen(site, 0) as server:
        assert server.socket.getsockname()[0] == "127.0.0.1"


def test_files_have_their_media_types_and_the_headers_for_threads(site, monkeypatch):
    monkeypatch.setattr(mimetypes, "guess_type", lambda *_: ("text/plain", None))  # As some Windows registries say.
    types = {"a.mjs": "text/javascript", "a.js": "text/javascript", "a.wasm": "application/wasm", "a.html": "text/html"}
    with serving(site) as port:
        for name, expected in types.items():
            (site / name).write_text(name)
            status, body, headers = get(port, f"/{name}?v=1")
            assert (status, body, headers["Content-Type"]) == (200, name, expected)
            assert headers["Cross-Origin-Opener-Policy"] == "same-origin"
            assert headers["Cross-Origin-Embedder-Policy"] == "require-corp"
        assert get(port, "/a.mjs", "PUT")[0] == 501


def test_a_folder_that_is_written_again_is_never_stale(site):
    with serving(site) as port:
        headers = get(port, "/")[2]
        assert headers["Cache-Control"] == "no-store"
        site.rename(site.with_name("old"))
        site.mkdir()
        (site / "index.html").write_text("another page")
        os.utime(site / "index.html", (1e9, 1e9))
        assert get(port, "/", If_Modified_Since=headers["Last-Modified"])[:2] == (200, "another page")


def test_nothing_outside_the_folder_is_served(site):
    (site / "file").symlink_to(site.parent / "private.txt")
    (site / "parent").symlink_to(site.parent)
    (site / "inner").mkdir()
    (site / "inner" / "index.html").symlink_to(site.parent / "private.txt")
    (site / "é #.html").symlink_to("index.html")
    (link := site.with_name("link")).symlink_to(site)
    with serving(link) as port:
        for path in ("/../private.txt", "/%2e%2e/private.txt", "/..%2fprivate.txt", "/%00", "/missing"):
            assert get(port, path)[0] == 404, path
        for path in ("/file", "/parent/", "/parent/private.txt", "/inner/"):
            assert get(port, path)[0] == get(port, path, "HEAD")[0] == 403, path
        assert get(port, "/%C3%A9%20%23.html")[:2] == (200, "the page")


def test_only_loopback_host_names_are_answered(site):
    with serving(site) as port:
        for host in ("localhost", f"LOCALHOST:{port}", "127.0.0.1:9000", "demo.localhost:80"):
            assert get(port, "/", Host=host)[0] == 200, host
        for host in (f"site.example:{port}", "localhost.example", "127.0.0.1.example", "notlocalhost", ""):
            assert get(port, "/", Host=host)[0] == 403, host


def test_a_port_in_use_is_an_error_only_if_it_was_asked_for(site, monkeypatch, capsys):
    with serving(site) as taken:
        result = CliRunner().invoke(main, ["serve", str(site), "--port", str(taken)])
        assert result.exit_code == 2
        assert f"port {taken} is in use; choose another with --port" in result.output
        monkeypatch.setattr(serve, "_USUAL_PORT", taken)
        with serving(site, None) as port:
            assert port != taken
            assert get(port, "/")[1] == "the page"
    assert capsys.readouterr().err == f"Note: port {taken} is in use.\n"
    with serving(site, None) as port:  # A port is free again as soon as its server stops.
        assert port == taken


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["missing"], "does not exist"), (["index.html"], "is a file"), ([".", "--port", "65536"], "not in the range")],
)
def test_bad_arguments_are_named(site, monkeypatch, arguments, message):
    monkeypatch.chdir(site)
    result = CliRunner().invoke(main, ["serve", *arguments])
    assert result.exit_code == 2
    assert message in result.output
