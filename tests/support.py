"""Helpers that several test files share."""

import dataclasses
import os
import re
import subprocess
import sys
import textwrap
import time
import zlib

import numpy as np
import pytest

import webnn

TOLERANCES = {"float32": 2e-5, "float16": 2e-3}  # For one operator, both relative and absolute.
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or caps the address space")

PATIENCE = 60  # Seconds to wait for what should take an instant.

# Given a `context`, it makes a graph that runs for far longer than any test may, and tensors for it.
ENDLESS = """
b = webnn.MLGraphBuilder(context)
first = last = b.input("x", [4096, 4096])
for _ in range(1000):
    last = b.matmul(last, first)
endless = b.build({"y": last})
source, target = (context.create_tensor([4096, 4096], readable=True) for _ in range(2))
"""


_generators = []


def seeded_generator():
    """A generator for a module's own use. `reseed` restarts it before each test."""
    _generators.append(generator := np.random.default_rng(0))
    return generator


def reseed(test_name):
    """Make a test's random data and PyTorch's weights depend on its name alone, and not on the tests before it."""
    seed = zlib.crc32(ascii(test_name).encode())
    for generator in _generators:
        generator.bit_generator.state = np.random.PCG64(seed).state
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def unary(context, op, shape):
    """A graph of one operator, from "x" to "y"."""
    b = webnn.MLGraphBuilder(context)
    return b.build({"y": getattr(b, op)(b.input("x", shape))})


def run(context, function, **arrays):
    """Build `function(b, **inputs)` on the arrays as inputs, and return its result or list of results."""
    b = webnn.MLGraphBuilder(context)
    result = function(b, **{name: b.input(name, array.shape, array.dtype) for name, array in arrays.items()})
    graph = b.build({str(i): y for i, y in enumerate(result if isinstance(result, list) else [result])})
    results = list(context.compute(graph, {name: arrays[name] for name in graph.inputs}).values())
    return results if isinstance(result, list) else results[0]


def as_relaxed(graph):
    """The graph as if it had been imported from a model."""
    nodes = [dataclasses.replace(node, accuracy="relaxed") for node in graph.nodes]
    return dataclasses.replace(graph, nodes=nodes)


def refuses(message, error=webnn.ValidationError):
    """As `pytest.raises`, for an error that holds this very text."""
    return pytest.raises(error, match=re.escape(message))


def f32(values):
    return np.array(values, np.float32)


def assert_close(actual, expected, note=""):
    """Integers must be equal. Floats may differ by what rounding within an operator explains."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), note
    if actual.dtype.kind == "f":
        tolerance = TOLERANCES.get(actual.dtype.name, TOLERANCES["float32"])
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), tolerance, tolerance, err_msg=note)
    else:
        assert actual.tolist() == expected.tolist(), note


def python(*parts, **options):
    """Run a script in a new interpreter, which must end cleanly and say nothing on stderr. Returns its stdout."""
    script = "\n".join(map(textwrap.dedent, parts))
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def unavailable(reason):
    """Skip a test for want of data or a tool. CI must have everything, so there it fails."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)
