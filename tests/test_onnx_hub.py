"""Models on the Hugging Face hub: addresses, and external data in each layout of the cache.

huggingface_hub downloads from a small server that these tests run, so the cache is the one that it really writes.
"""

import hashlib
import http.server
import os
import pickle
import re
import shutil
import threading
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import onnx
import pytest
from huggingface_hub import constants, hf_hub_download
from onnx_support import model

import webnn
from webnn.onnx import InferenceSession

FIRST, SECOND = "a" * 40, "b" * 40
ADDRESS = "hf://me/big/onnx/model.onnx"


def repository(scale=1):
    """A model with a data file for each place in which ONNX can hold a tensor. It returns x + 11111 * scale."""
    proto = model(
        """g (float[1] x) => (float[1] y) <float[1] w = {1}, int64 once = {1}, bool go = {1}> {
            c = Constant<value = float[1] {10}>()
            a = Sum(x, w, c)
            y = Loop(once, go, a) <body = b (int64 i, bool on, float[1] u) => (bool still, float[1] v)
                <float[1] inner = {100}> {
                    still = Identity(on)  k = Constant<value = float[1] {1000}>()  v = Sum(u, inner, k, sparse)
                }>
        }"""
    )
    body = proto.graph.node[-1].attribute[0].g
    values = onnx.numpy_helper.from_array(np.float32([10000]), "sparse")
    body.sparse_initializer.append(
        onnx.helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(np.int64([0])), [1])
    )
    files = {}
    for location, tensor in {
        "model.onnx_data": proto.graph.initializer[0],
        "./constant.bin": proto.graph.node[0].attribute[0].t,
        "deep/er/inner.bin": body.initializer[0],
        "deep/../k 1@2.bin": body.node[1].attribute[0].t,
        "sparse.bin": body.sparse_initializer[0].values,
    }.items():
        files[os.path.normpath(f"onnx/{location}")] = (onnx.numpy_helper.to_array(tensor) * scale).tobytes()
        move_out(tensor, location)
    return {"onnx/model.onnx": proto.SerializeToString(), **files}


def move_out(tensor, location):
    for field in ("raw_data", "float_data", "external_data"):
        tensor.ClearField(field)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=str(location))


def result(source):
    session = source if isinstance(source, InferenceSession) else InferenceSession(source)
    return session.run(None, {"x": [0]})[0].item()


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        found = re.fullmatch(r"/(.*)/resolve/([^/]+)/(.*)", self.path)
        name, revision, file = map(unquote, found.groups() if found else ["", "", ""])
        commit = self.server.refs.get((name, revision), revision)
        data = self.server.commits.get(commit, {}).get(file)
        self.send_response(404 if data is None else 200)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("Content-Length", len(data or b""))
        if data is None:
            self.send_header("X-Error-Code", "EntryNotFound")
        else:
            self.send_header("ETag", hashlib.sha256(data).hexdigest())
        self.end_headers()
        return data or b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())
        self.server.after_download()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.commits, server.refs = {FIRST: repository(), SECOND: repository(2)}, {("me/big", "main"): FIRST}
        server.after_download, server.cache = lambda: None, tmp_path / "home/hub"
        endpoint = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(server.cache),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def share_blobs(cache, wanted=lambda blob: True):
    """What huggingface_hub 2 does with the files that it gets through Xet, which is all but the small ones."""
    for blob in filter(wanted, list(cache.glob("models--*/blobs/*"))):
        shared = cache / "blobs" / blob.name[:2] / blob.name
        shared.parent.mkdir(parents=True, exist_ok=True)
        blob.rename(shared)
        blob.symlink_to(os.path.relpath(shared, blob.parent))


def copy_blobs(cache):
    """What it does where it cannot make links, as on Windows."""
    for link in [file for file in cache.glob("models--*/snapshots/**/*") if file.is_symlink()]:
        link.resolve().replace(link)


LAYOUTS = {
    "blobs of the repository": lambda cache: None,
    "shared blobs": share_blobs,
    "shared data": lambda cache: share_blobs(cache, lambda blob: blob.stat().st_size == 4),
    "a shared model": lambda cache: share_blobs(cache, lambda blob: blob.stat().st_size > 4),
    "no links": copy_blobs,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_external_data_in_every_layout_of_the_cache(hub, layout, tmp_path, monkeypatch):
    assert result(ADDRESS) == 11111
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    LAYOUTS[layout](hub.cache)
    path = Path(hf_hub_download("me/big", "onnx/model.onnx"))
    assert [result(ADDRESS), result(path)] == [11111] * 2

    moved = Path(shutil.move(hub.cache, tmp_path / "another disk"))
    hub.cache.symlink_to(moved)
    (tmp_path / "shortcut").symlink_to(path.parent)
    monkeypatch.chdir(path.parent)
    for source in (ADDRESS, path, moved / path.relative_to(hub.cache), tmp_path / "shortcut/model.onnx", "model.onnx"):
        assert result(source) == 11111


@pytest.mark.parametrize("layout", ["blobs of the repository", "shared blobs", "shared data"])
def test_a_folder_of_links_into_the_cache(hub, layout, tmp_path):
    result(ADDRESS)
    LAYOUTS[layout](hub.cache)
    shutil.copytree(hub.cache / "models--me--big/snapshots" / FIRST, tmp_path / "mine", copy_function=os.symlink)
    assert result(tmp_path / "mine/onnx/model.onnx") == 11111


@pytest.mark.parametrize("layout", LAYOUTS)
def test_data_outside_the_repository_is_refused(hub, layout, tmp_path):
    result(ADDRESS)
    LAYOUTS[layout](hub.cache)
    folder = hub.cache / "models--me--big/snapshots" / FIRST / "onnx"
    for name in ("../token", "stray", "models--me--other/blobs/1", "blobs-old/1", "../../elsewhere/blobs/1"):
        (secret := hub.cache / name).parent.mkdir(parents=True, exist_ok=True)
        secret.write_bytes(bytes(4))
        (folder / "model.onnx_data").unlink()
        (folder / "model.onnx_data").symlink_to(secret)
        for source in (ADDRESS, folder / "model.onnx"):
            with pytest.raises(webnn.ValidationError, match="points outside the model's folder: it is a link to"):
                InferenceSession(source)


def test_locations_outside_the_folder_are_refused_before_any_download(hub):
    downloads = []
    hub.after_download = lambda: downloads.append(1)
    hub.commits[FIRST]["w.bin"] = bytes(4)
    locations = ["../w.bin", "../../../../../token", hub.cache / "../token", "../../../blobs/1", "C:/token"]
    for index, location in enumerate(locations):
        proto = model("g (float[1] x) => (float[1] y) { y = Add(x, w) }", w=np.float32([1]))
        move_out(proto.graph.initializer[0], location)
        hub.commits[FIRST][f"onnx/{index}.onnx"] = proto.SerializeToString()
        with pytest.raises(webnn.ValidationError, match="points outside the model's folder"):
            InferenceSession(f"hf://me/big/onnx/{index}.onnx")
    assert len(downloads) == len(locations)


def test_data_and_pickles_come_from_the_models_commit_though_the_branch_moves(hub):
    hub.after_download = lambda: hub.refs.update({("me/big", "main"): SECOND})
    session = InferenceSession(ADDRESS)
    assert [result(session), result(pickle.loads(pickle.dumps(session))), result(ADDRESS)] == [11111, 11111, 22222]


def test_missing_data_is_named(hub):
    with pytest.raises(webnn.ValidationError, match=r"'model.onnx_data', is missing.*by its hf:// address"):
        InferenceSession(hf_hub_download("me/big", "onnx/model.onnx"))
    del hub.commits[FIRST]["onnx/model.onnx_data"]
    with pytest.raises(webnn.ValidationError, match=r"onnx/model\.onnx_data is not on the hub"):
        InferenceSession(ADDRESS)


@pytest.mark.parametrize(
    ("start", "name", "revision"),
    [
        ("o/r", "o/r", "main"),
        ("o/r@", "o/r", "main"),
        ("o/r@v1.0", "o/r", "v1.0"),
        ("o/r@refs/pr/3", "o/r", "refs/pr/3"),
        ("o/r@feature%2Fint8", "o/r", "feature/int8"),
        ("models/o/r", "o/r", "main"),
        ("datasets/o/r@v2", "datasets/o/r", "v2"),
        ("spaces/o/r", "spaces/o/r", "main"),
    ],
)
def test_the_forms_of_an_address(hub, start, name, revision):
    hub.refs = {(name, revision): SECOND}
    assert result(f"hf://{start}/onnx/model.onnx") == 22222


@pytest.mark.parametrize(
    ("address", "error", "message"),
    [
        ("hf://", webnn.ValidationError, "must have the form hf://owner/repo/file"),
        ("hf://me/big@v1", webnn.ValidationError, "names a repository but no file"),
        ("hf://dataset/me/big/m.onnx", webnn.ValidationError, "must be plural"),
        ("hf://me/b g/m.onnx", webnn.ValidationError, "must have the form"),
        ("hf://buckets/me/big/m.onnx", webnn.NotSupportedError, "is in a bucket"),
        ("hf://me/big/absent.onnx", webnn.ValidationError, "is not on the hub"),
    ],
)
def test_bad_addresses(hub, address, error, message):
    with pytest.raises(error, match=message):
        InferenceSession(address)
