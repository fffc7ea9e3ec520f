"""Helpers that several test files share."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest

import webnn

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or caps the address space")


def run(context, function, **arrays):
    """Build `function(b, **inputs)` on the arrays as inputs, and return its result or list of results."""
    b = webnn.MLGraphBuilder(context)
    result = function(b, **{name: b.input(name, array.shape, array.dtype) for name, array in arrays.items()})
    graph = b.build({str(i): y for i, y in enumerate(result if isinstance(result, list) else [result])})
    results = list(context.compute(graph, {name: arrays[name] for name in graph.inputs}).values())
    return results if isinstance(result, list) else results[0]


def f32(values):
    return np.array(values, np.float32)


def assert_close(actual, expected, note=""):
    """Integers must be equal. Floats may differ by what rounding within an operator explains."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), note
    if actual.dtype.kind == "f":
        tolerance = 2e-3 if actual.dtype == np.float16 else 2e-5
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), tolerance, tolerance, err_msg=note)
    else:
        assert actual.tolist() == expected.tolist(), note


def python(script, **options):
    """Run a script in a new interpreter, which must end cleanly and say nothing on stderr. Returns its stdout."""
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()
