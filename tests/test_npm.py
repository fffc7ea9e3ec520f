"""Fetching a pinned npm package, from a registry that the test serves on the loopback interface."""

import base64
import concurrent.futures
import dataclasses
import hashlib
import http.server
import io
import json
import os
import shutil
import socket
import tarfile
import threading

import pytest
from export_support import files_in
from support import unavailable

import webnn
from webnn._export import npm

FILES = {"dist/a.mjs": b"export default 1;", "dist/unwanted.js": b"2", "../outside.js": b"3"}


def tarball_of(name):
    manifest = json.dumps({"name": name, "version": "1.2.3"}).encode()
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w:gz") as archive:
        for path, data in {"package.json": manifest, **FILES}.items():
            member = tarfile.TarInfo(f"package/{path}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
        link = tarfile.TarInfo("package/link.js")
        link.type, link.linkname = tarfile.SYMTYPE, "dist/a.mjs"
        archive.addfile(link)
    return stream.getvalue()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        body = self.server.pages.get(self.path.lower().replace("%2f", "/"))
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, *arguments):
        pass


class Registry(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.pages, self.requests = f"http://127.0.0.1:{self.server_port}/", {}, []

    def publish(self, name="thing"):
        data, path = tarball_of(name), f"{name}/-/{name.split('/')[-1]}-1.2.3.tgz"
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()
        version = {"name": name, "version": "1.2.3", "dist": {"tarball": self.url + path, "integrity": integrity}}
        self.pages[f"/{name}"] = json.dumps({"name": name, "versions": {"1.2.3": version}}).encode()
        self.pages[f"/{path}"] = data
        return npm.Package(name, "1.2.3", integrity, ("dist/a.mjs",))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(npm.platformdirs, "user_cache_path", lambda *_, **__: tmp_path / "cache")
    return tmp_path / "cache" / "packages"


@pytest.fixture
def registry(tmp_path, monkeypatch, cache):
    """The user's .npmrc names it, and npm is not on the PATH."""
    for name in [name for name in os.environ if name.lower().startswith("npm_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name in ("userconfig", "globalconfig", "cache"):
        monkeypatch.setenv(f"npm_config_{name}", str(tmp_path / f"npm-{name}"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "package.json").write_text("{}")
    with Registry() as server:
        server.npmrc, server.path = tmp_path / "npm-userconfig", os.environ["PATH"]
        server.npmrc.write_text(f"; A comment.\nregistry = {server.url}\n")
        monkeypatch.setenv("PATH", str(tmp_path))
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture(params=["npm", "https"])
def client(request, registry, monkeypatch):
    if request.param == "npm":
        if not shutil.which("npm", path=registry.path):
            unavailable("npm is not installed")
        monkeypatch.setenv("PATH", registry.path)
    return request.param


@pytest.fixture
def port():
    """A socket of our own, which refuses connections until it listens, and never answers."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


def url_of(port):
    return f"http://127.0.0.1:{port.getsockname()[1]}/"


def assert_fails(package, cause):
    with pytest.raises(webnn.OperationError, match=f"thing@1.2.3.*({cause}).*--runtime DIR.*fallback=DIR"):
        npm.fetch(package)


def test_a_scoped_package_is_fetched_once_from_its_registry(registry, client, cache, port):
    token = f"{registry.url.removeprefix('http:')}:_authToken=made-up"
    registry.npmrc.write_text(f"registry={url_of(port)}\n@some:registry={registry.url}\n{token}\n")
    folder = npm.fetch(package := registry.publish("@some/thing"))
    assert files_in(cache) == [f"{folder.name}/dist/a.mjs", f"{folder.name}/package.json"]
    assert (folder / "dist/a.mjs").read_bytes() == FILES["dist/a.mjs"]
    assert {token for _, token in registry.requests} == {"Bearer made-up" if client == "npm" else None}
    registry.requests.clear()
    assert npm.fetch(package) == folder
    assert not registry.requests


def test_a_download_of_the_wrong_integrity_is_not_unpacked(registry, client, cache):
    assert_fails(dataclasses.replace(registry.publish(), integrity="sha512-AAAA"), "integrity.*must be sha512-AAAA")
    assert not list(cache.iterdir())


def test_a_registry_that_is_down(registry, client, port, monkeypatch):
    monkeypatch.setenv("npm_config_registry", url_of(port))
    monkeypatch.setattr(npm, "TOTAL_SECONDS", 9)  # npm's first retry would come after 10 seconds.
    assert_fails(registry.publish(), "ECONNREFUSED|refused")


def test_a_registry_that_never_answers(registry, client, port, monkeypatch):
    port.listen()
    monkeypatch.setenv("npm_config_registry", url_of(port))
    monkeypatch.setattr(npm, "ANSWER_SECONDS", 0.2)
    assert_fails(registry.publish(), "did not answer|timed out")


def test_a_version_that_is_not_published(registry):
    package = registry.publish()
    registry.pages.clear()
    assert_fails(package, "HTTP status 404")


def test_a_file_that_has_gone_is_fetched_again(registry):
    folder = npm.fetch(package := registry.publish())
    shutil.rmtree(folder / "dist")
    assert files_in(npm.fetch(package)) == ["dist/a.mjs", "package.json"]


@pytest.mark.parametrize("name", ["absent.js", "link.js"])
def test_a_wanted_file_must_be_a_regular_file_of_the_package(registry, name):
    assert_fails(dataclasses.replace(registry.publish(), files=(name,)), f"has no file {name}")


def test_an_interruption_leaves_no_partial_file(registry, cache, monkeypatch):
    def interrupted(source, stream, length):
        stream.write(source.read(1))
        raise KeyboardInterrupt

    package = registry.publish()
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfileobj", interrupted)
        with pytest.raises(KeyboardInterrupt):
            npm.fetch(package)
    assert not list(cache.iterdir())
    assert files_in(npm.fetch(package)) == ["dist/a.mjs", "package.json"]


def test_rival_fetches_agree(registry, cache):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        (folder,) = set(pool.map(npm.fetch, [registry.publish()] * 4))
    assert list(cache.iterdir()) == [folder]
    assert (folder / "dist/a.mjs").read_bytes() == FILES["dist/a.mjs"]


def test_a_cache_that_cannot_be_written(registry, cache):
    cache.parent.write_text("")
    assert_fails(registry.publish(), "cache")
