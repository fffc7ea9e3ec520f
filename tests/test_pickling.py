"""Modules, functions and sessions, in other processes."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from support import f32

import webnn
from webnn import nn
from webnn._functional.table import FUNCTIONS

X = f32([[1, 2]])
MODEL = """<ir_version: 10, opset_import: ["": 21]>
m (float[n, 2] x) => (float[n, 2] y) <float[2] c = {10, 20}> { y = Add(x, c) }"""

WORK = f"""
import numpy as np, onnx.parser, webnn
from webnn import nn

@webnn.function
def power(x, times=2):
    return x * power(x, times - 1) if times > 1 else x

class Shifted(nn.Module):
    def __init__(self):
        self.linear = nn.Linear(2, 1).load_state_dict({{"weight": [[1, 1]], "bias": [4]}})

    @webnn.function
    def forward(self, x):
        return self.linear(x)

def call(thing, x):
    return np.asarray(thing.run(None, {{"x": x}})[0] if hasattr(thing, "run") else thing(x)).tolist()

def check(submit):
    module, session = Shifted(), webnn.onnx.InferenceSession(onnx.parser.parse_model({MODEL!r}))
    concrete = power.concrete(webnn.MLOperandDescriptor(["n", 2]), 3)
    things = power, concrete, module, module.forward, webnn.function(module.linear), session
    print([submit(call, thing, np.float32([[1, 2]])).result()[0] for thing in things])
"""
POOL = """
if __name__ == "__main__":
    import concurrent.futures, multiprocessing
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        check(pool.submit)
"""
DASK = """
from distributed import Client
with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as client:
    check(client.submit)
"""


@pytest.mark.parametrize("runner", ["pool", "dask"])
def test_workers_get_what_a_script_defines(tmp_path, runner):
    (script := tmp_path / "script.py").write_text(WORK + POOL)
    # With -c, as in a notebook, the workers have no file to import the code from.
    arguments = [script] if runner == "pool" else ["-c", WORK + DASK]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.stdout.strip() == "[[1.0, 4.0], [1.0, 8.0], [7.0], [7.0], [7.0], [11.0, 22.0]]", done.stderr


@webnn.function
def negated(x):
    return -x


def again(thing):
    return pickle.loads(pickle.dumps(thing))


def test_a_function_that_can_be_imported_keeps_its_traces():
    assert again(negated) is negated


def test_every_function_of_ops_is_pickled_by_its_public_name():
    for name in FUNCTIONS:
        function = getattr(webnn.ops, name)
        assert again(function) is function
        assert pickle.dumps(function, 0).startswith(f"cwebnn.ops\n{name}\n".encode())


def test_the_device_and_the_options_travel(reference):
    with webnn.use(reference):
        concrete = webnn.function(nn.ReLU()).concrete(X)
        session = webnn.onnx.InferenceSession(onnx.parser.parse_model(MODEL), None, {"n": 1}, None, "ml-tensor")
    concrete, session = again((concrete, session))
    result = concrete(session.run(None, {"x": X})[0])
    assert (result.device.name, result.numpy().tolist()) == ("reference", [[11, 22]])
    assert session.get_inputs()[0].shape == [1, 2]


@pytest.mark.parametrize("external", [False, True])
def test_a_session_never_comes_back_as_another_model(tmp_path, external):
    model = onnx.parser.parse_model(MODEL)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(f32([10, 20]), "c"))
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=external, location="w", size_threshold=0)
    session = webnn.onnx.InferenceSession(path)
    pickled = pickle.dumps(session)
    assert pickle.loads(pickled).run(None, {"x": X})[0].tolist() == [[11, 22]]
    os.utime(tmp_path / "w" if external else path, (0, 0))
    with pytest.raises(webnn.InvalidStateError, match="has changed"):
        pickle.dumps(session)
    if external:
        with pytest.raises(webnn.InvalidStateError, match="has changed"):
            pickle.loads(pickled)
    else:
        path.unlink()
        np.testing.assert_equal(pickle.loads(pickled).run(None, {"x": X}), [[[11, 22]]])
    session.destroy()
    with pytest.raises(webnn.InvalidStateError, match="destroyed"):
        pickle.dumps(session)


def released_layers(nn):
    """Each layer of the first release that has settings, with an input. That release pickled them for the next test."""
    image, steps = np.float32(np.arange(40).reshape(1, 2, 4, 5) % 7), np.float32(np.arange(12).reshape(3, 2, 2) / 9)
    on_images = [
        nn.Conv2d(2, 2, 3, padding=1), nn.ConvTranspose2d(2, 1, 2, 2, output_padding=1),
        nn.MaxPool2d(2, ceil_mode=True), nn.AvgPool2d(2, padding=1), nn.AdaptiveAvgPool2d((2, 3)),
        nn.BatchNorm2d(2), nn.LayerNorm(5), nn.RMSNorm(5),
        nn.Sequential(nn.Linear(5, 1), nn.LeakyReLU(), nn.GELU(), nn.Softmax(1), nn.Flatten()),
    ]  # fmt: skip
    pairs = [(layer, [image]) for layer in on_images]
    pairs += [(nn.LSTM(2, 1), [steps]), (nn.GRU(2, 1), [steps]), (nn.MultiheadAttention(2, 1), [steps] * 3)]
    for layer, _ in pairs:
        shapes = {name: x.shape for name, x in layer.named_parameters()}
        layer.load_state_dict({name: np.linspace(0.1, 1, np.prod(x)).reshape(x) for name, x in shapes.items()})
    return pairs


def test_each_layer_that_the_first_release_pickled_gives_what_a_new_one_does():
    stored = pickle.loads((Path(__file__).parent / "data/version-1-layers.pickle").read_bytes())
    for old, (new, args) in zip(stored, released_layers(webnn.nn), strict=True):
        assert (type(old), repr(old).partition("(")[0]) == (type(new), type(new).__name__)
        np.testing.assert_array_equal(old(*args)[0].numpy(), new(*args)[0].numpy())


def test_a_module_that_the_first_release_pickled_opens():
    module = pickle.loads((Path(__file__).parent / "data/version-1-module.pickle").read_bytes())
    np.testing.assert_allclose(module(np.float32([[1, 3]])).numpy(), [[0, 1]], atol=1e-4)
