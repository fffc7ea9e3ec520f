"""The cache of compiled graphs."""

import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import xxhash
from test_saving import awkward, check_awkward

import webnn
from webnn._backends.ort import compilation


@pytest.fixture
def compiles(monkeypatch):
    calls, real = [], compilation.compile_graph
    monkeypatch.setattr(compilation, "compile_graph", lambda *args: calls.append(1) or real(*args))
    return calls


def scaling(context, factor):
    b = webnn.MLGraphBuilder(context)
    x = b.input("x", ["n", 64]) + b.input("y", ["m", 1])
    return b.build({"z": b.matmul(x, b.constant(np.eye(64) * factor), label="scale")})


def factor_of(context, graph):
    return context.compute(graph, {"x": np.ones((2, 64)), "y": [[0]]})[0][1, 63]


def test_a_warm_load_compiles_nothing_and_is_the_same_graph(cached, compiles, tmp_path):
    cached.save_graph("awkward", awkward(cached))
    cached.save_graph("scaling", scaling(cached, 3))
    compiles.clear()
    first, second = cached.load_graph("awkward"), cached.load_graph("scaling")
    for key in cached.list_graphs():
        cached.delete_graph(key)
    assert (factor_of(cached, second), compiles, list((tmp_path / "graphs").iterdir())) == (3, [], [])
    with pytest.raises(webnn.ValidationError, match="do not broadcast"):
        cached.compute(second, {"x": np.ones((2, 64)), "y": np.ones((3, 1))})
    check_awkward(cached, first)


def test_any_string_is_a_key(cached, tmp_path):
    keys = ["", "..", "../../x", "/a\\b", "A", "a", "CON", "\0", "\udc80", "é" * 5000]
    for index, key in enumerate(keys):
        cached.save_graph(key, scaling(cached, index))
    assert [factor_of(cached, cached.load_graph(key)) for key in keys] == list(range(len(keys)))
    assert (cached.list_graphs(), [path.name for path in tmp_path.iterdir()]) == (sorted(keys), ["graphs"])
    with pytest.raises(webnn.ValidationError, match=r"no graph 'CONE' \(did you mean 'CON'"):
        cached.load_graph("CONE")


def test_saving_again_replaces_both_forms(cached, tmp_path):
    for factor in (2, 5):
        cached.save_graph("k", scaling(cached, factor))
    assert (factor_of(cached, cached.load_graph("k")), len(list((tmp_path / "graphs").iterdir()))) == (5, 2)


def test_another_engine_or_device_compiles_again(cached, context, compiles, tmp_path, monkeypatch):
    cached.save_graph("k", scaling(cached, 2))
    monkeypatch.setattr(compilation, "fingerprint", lambda settings: "another")
    for expected in (True, False):
        compiles.clear()
        assert (factor_of(cached, cached.load_graph("k")), bool(compiles)) == (2, expected)
    with webnn.create_context(device=context.device, cache_dir=tmp_path) as other:
        assert factor_of(other, other.load_graph("k")) == 2


def test_a_form_that_earlier_code_of_the_same_version_compiled_is_not_used(cached, tmp_path):
    """The first release named it by the version and the engine alone. Here its lowering gives 9 in place of 2."""
    cached.save_graph("k", scaling(cached, 9))
    wrong = next(tmp_path.glob("graphs/*.*.*")).rename(tmp_path / "wrong")
    cached.save_graph("k", scaling(cached, 2))
    (right,) = tmp_path.glob("graphs/*.*.*")
    shutil.rmtree(right)
    target = xxhash.xxh3_64_hexdigest(f"{webnn.__version__} {cached._backend.fingerprint()}".encode())
    earlier = wrong.rename(right.with_suffix(f".{target}"))
    assert factor_of(cached, cached.load_graph("k")) == 2
    shutil.rmtree(right)
    earlier.rename(right)  # Under today's name it would have been used.
    assert factor_of(cached, cached.load_graph("k")) == 9


def test_damage_to_the_compiled_form_is_repaired_and_logged(cached, compiles, tmp_path, caplog):
    cached.save_graph("k", scaling(cached, 2))
    files = list(tmp_path.glob("graphs/*/*"))
    for file in files:
        file.write_bytes(file.read_bytes()[:-1] + b"?")
        assert factor_of(cached, cached.load_graph("k")) == 2
    compiles.clear()
    assert (factor_of(cached, cached.load_graph("k")), compiles) == (2, [])
    assert caplog.text.count("is damaged") == len(files) == 5


def test_rival_writers_and_kills_leave_a_whole_entry(cached, tmp_path):
    script = f"""
import sys; sys.path[:0] = {sys.path!r}
import itertools, webnn, test_cache
context = webnn.create_context(device="cpu", threads=1, cache_dir={str(tmp_path)!r})
for graph in itertools.cycle([test_cache.scaling(context, int(sys.argv[1]) + i) for i in range(2)]):
    context.save_graph("k", graph)
    print(end="." , flush=True)
"""
    writers = [subprocess.Popen([sys.executable, "-c", script, start], stdout=subprocess.PIPE) for start in "13"]
    try:
        assert [writer.stdout.read(1) for writer in writers] == [b"."] * 2
        for _ in range(60):
            assert factor_of(cached, cached.load_graph("k")) in (1, 2, 3, 4)
            time.sleep(0.003)
        assert [writer.poll() for writer in writers] == [None] * 2
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()
    assert (factor_of(cached, cached.load_graph("k")) in (1, 2, 3, 4), cached.list_graphs()) == (True, ["k"])
