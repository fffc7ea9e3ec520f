"""The notation, the functions and the layers against PyTorch itself: eagerly, traced, and with dynamic sizes."""

import collections
import re
import warnings

import numpy as np
import pytest
from habit_cases import CASES, EAGER, FIXED, INPUTS
from sampling import SPEC_OPERATORS
from support import unavailable
from test_eager import default  # noqa: F401  (It is a fixture.)

import webnn
from webnn import nn, ops
from webnn._functional.table import FUNCTIONS
from webnn._tracing.nests import leaves

try:
    import torch
except ImportError:
    unavailable("PyTorch is not installed")


OURS = {"torch": ops, "F": ops, "nn": nn, "OrderedDict": collections.OrderedDict}
THEIRS = {**OURS, "torch": torch, "F": torch.nn.functional, "nn": torch.nn}


def randomized(module):
    rng = np.random.default_rng(0)
    for name, value in module.state_dict().items():
        if value.is_floating_point():
            value.copy_(torch.from_numpy(rng.uniform(0.1 if name.endswith("var") else -1, 1, value.shape)))
    return module.eval()


def descriptor(name):
    array, sizes = INPUTS[name]
    shape = [int(size) if size.isdigit() else size for size in sizes.split()]
    return webnn.MLOperandDescriptor(shape, "uint8" if array.dtype == bool else array.dtype)


def assert_same(actual, expected):
    for (_, ours), (_, theirs) in zip(leaves(actual), leaves(expected), strict=True):
        if ours is not None or theirs is not None:
            wanted = (theirs.to(torch.uint8) if theirs.dtype == torch.bool else theirs).numpy()
            tolerance = {"float32": 1e-4, "float16": 2e-3}.get(wanted.dtype.name, 0)
            np.testing.assert_allclose(ours.numpy(), wanted, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("case", CASES)
def test_case(case):
    layer, _, call = case.rpartition(" -> ") if case.startswith("nn.") else ("", "", case)
    arrays = {name: INPUTS[name][0] for name in INPUTS if re.search(rf"(?<![\w.']){name}\b(?![=(])", call)}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        theirs = layer and randomized(eval(layer, THEIRS))
        expected = eval(call, {**THEIRS, "layer": theirs, **{name: torch.tensor(x) for name, x in arrays.items()}})
    ours = layer and eval(layer, OURS).load_state_dict(theirs.state_dict()).eval()

    def run(inputs):
        return eval(call, {**OURS, "layer": ours, **inputs})

    assert_same(run({name: webnn.tensor(x) for name, x in arrays.items()}), expected)
    if not case.endswith(EAGER):
        assert_same(webnn.function(run)(arrays), expected)
    if not case.endswith((EAGER, FIXED)):
        assert_same(webnn.function(run).concrete({name: descriptor(name) for name in arrays})(arrays), expected)


def test_the_table_has_every_method_function_and_layer():
    text = "\n".join(CASES)
    methods = {name for name in dir(webnn.MLOperand) if hasattr(torch.Tensor, name)} - {"numpy"}
    wanted = [rf"\.{name}\b" for name in methods - {*SPEC_OPERATORS} if not name.startswith("_")]
    wanted += [rf"\b(torch|F)\.{name}\(" for name in FUNCTIONS.keys() - {*SPEC_OPERATORS}]
    wanted += [rf"\bnn\.{name}\(" for name in {*nn.__all__} - {"Module", "Parameter"}]
    assert [pattern for pattern in wanted if not re.search(pattern, text)] == []
