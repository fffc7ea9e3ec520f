"""Saving, deleting and cleaning up where a file that is open or mapped cannot be touched, as on Windows."""

import os
import types
from pathlib import Path

import numpy as np
import pytest
from support import linux_only
from test_cache import factor_of, scaling

import webnn
from webnn._export import onnx_model
from webnn._formats import in_use

pytestmark = linux_only


def files_in_use():
    lines = Path("/proc/self/maps").read_text().splitlines()
    mapped = {line.split(maxsplit=5)[-1] for line in lines}
    return mapped | {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}


@pytest.fixture(autouse=True)
def windows(request, monkeypatch):
    """Refuse what Windows does. Whether it renames a folder depends on how the files in it are held."""
    renames_folders = getattr(request, "param", False)

    def refusing(real):
        def call(*paths, **options):
            parent = "." if options.get("dir_fd") is None else f"/proc/self/fd/{options['dir_fd']}"
            used = files_in_use()
            for path in (os.path.realpath(os.path.join(parent, path)) for path in paths):
                within = not renames_folders and any(x.startswith(path + "/") for x in used)
                if path in used or within:
                    raise PermissionError(13, "The file is being used by another process", path)
            return real(*paths, **options)

        return call

    for name in ("rename", "replace", "unlink", "remove"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_saving_over_and_deleting_the_file_of_a_live_graph(cached, tmp_path):
    scaling(cached, 2).save(path := tmp_path / "graph")
    (link := tmp_path / "link").symlink_to(path)
    first = webnn.load(link, cached)
    first.save(path)
    scaling(cached, 3).save(link)
    second = webnn.load(path, cached)
    path.unlink()
    first.save(path)
    assert [factor_of(cached, x) for x in (first, second, webnn.load(path, cached))] == [2, 3, 2]
    assert names(tmp_path) == ["graph", "link"]


def test_a_refused_file_can_be_replaced_while_its_error_is_handled(cached, tmp_path):
    scaling(cached, 2).save(path := tmp_path / "graph")
    for damaged in (path.read_bytes()[:40], path.read_bytes()[:-1]):
        path.write_bytes(damaged)
        with pytest.raises(webnn.ValidationError, match="truncated") as caught:
            webnn.load(path, cached)
        scaling(cached, 3).save(path)
        assert (factor_of(cached, webnn.load(path, cached)), bool(caught.traceback)) == (3, True)


def test_a_file_that_a_program_holds_is_waited_for_or_left_as_it_was(cached, tmp_path, monkeypatch):
    scaling(cached, 2).save(path := tmp_path / "graph")
    graph = scaling(cached, 3)
    with path.open("rb") as held:
        monkeypatch.setattr(in_use, "_PAUSES", [0])
        with pytest.raises(webnn.OperationError, match="open in a program"):
            graph.save(path)
        assert (factor_of(cached, webnn.load(path, cached)), names(tmp_path)) == (2, ["graph"])
        monkeypatch.setattr(in_use, "time", types.SimpleNamespace(sleep=lambda _: held.close()))
        graph.save(path)
    assert factor_of(cached, webnn.load(path, cached)) == 3


def mapping_product(context, factor):
    """The engine maps these weights for as long as it runs them, since it does not repack them."""
    b = webnn.MLGraphBuilder(context)
    return b.build({"z": (b.input("x", ["n", 64]) + b.input("y", [1, 1])) * np.full((99, 1, 64), factor)})


def first_of(context, graph):
    return context.compute(graph, {"x": np.ones((2, 64)), "y": [[0]]})[0].max()


@pytest.mark.parametrize("windows", [False, True], indirect=True)
def test_the_cache_while_its_graphs_live(cached, tmp_path, caplog):
    cached.save_graph("k", mapping_product(cached, 2))
    first = cached.load_graph("k")
    assert any(path.startswith(str(tmp_path)) for path in files_in_use())
    cached.save_graph("k", first)
    cached.save_graph("k", mapping_product(cached, 3))
    second = cached.load_graph("k")
    cached.delete_graph("k")
    assert cached.list_graphs() == []
    with pytest.raises(webnn.ValidationError, match="no graph 'k'"):
        cached.load_graph("k")
    cached.save_graph("k", first)
    third = cached.load_graph("k")
    cached.delete_graph("k")
    assert ([first_of(cached, x) for x in (first, second, third)], caplog.text) == ([2, 3, 2], "")
    for graph in (first, second, third):
        graph.destroy()
    cached.delete_graph("another")
    assert names(tmp_path / "graphs") == []


@pytest.mark.parametrize("limit", [2**30, 0])
def test_exporting_over_a_model_s_own_files(cached, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(onnx_model, "_MAX_PROTOBUF", limit)
    monkeypatch.setattr(in_use, "_PAUSES", ())

    def imported():
        b = webnn.MLGraphBuilder(cached)
        return b.build(webnn.onnx.load(path, b))

    webnn.export_onnx(mapping_product(cached, 2), path := tmp_path / "model.onnx")
    graph, before = imported(), names(tmp_path)
    assert not any(x.startswith(str(tmp_path)) for x in files_in_use())
    webnn.export_onnx(graph, path)
    assert (first_of(cached, imported()), names(tmp_path)) == (2, before)
    webnn.export_onnx(mapping_product(cached, 3), path)
    assert [first_of(cached, x) for x in (graph, imported())] == [2, 3]
