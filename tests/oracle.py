"""Judging a device's results for a graph of several operators.

No fixed tolerance suits a graph: `floor` after `exp` turns one ULP into 1, and a tolerance for that would hide any
fault. So a result must be within what one operator is allowed. An element that is not must lie among those that the
reference itself gives when each operator is off by a few ULPs.
"""

import dataclasses

import numpy as np
from support import TOLERANCES

from webnn._graph.data_types import unpack
from webnn._graph.listing import listing
from webnn._graph.nodes import Value
from webnn._kernels.table import KernelCall

_TRIALS = 48
_TINY = np.finfo(np.float32).tiny
_ULPS = {"float32": 8 * 2.0**-23, "float16": 2.0**-10}
_EXACT = set(
    "abs arg_max arg_min cast ceil clamp concat expand floor gather gather_elements gather_nd identity max max_pool2d "
    "min neg pad reduce_max reduce_min relu reshape reverse round_even scatter_elements scatter_nd sign slice split "
    "tile transpose triangular where".split()
)
_ROUNDED_ONCE = {"add", "sub", "mul", "div"}
_ROUNDING = {"cast", "ceil", "floor", "round_even", "sign"}
_SQUARING = {"instance_normalization", "l2_pool2d", "layer_normalization", "reduce_l2"}
# Near zero, the error of these is absolute rather than relative.
_NEAR_ZERO = set("cos elu erf gelu gru gru_cell lstm lstm_cell sigmoid sin softplus tanh".split())

# For these operands, docs/spec.md leaves open what NaN and infinities give.
FINITE_ONLY = {"conv2d": "filter", "instance_normalization": "scale", "resample2d": "input", "max_pool2d": "input"}
# docs/devices.md leaves that open for these operators on WebGPU.
_FINITE_ON_WEBGPU = set("clamp gru gru_cell hard_sigmoid lstm lstm_cell pow relu sigmoid softmax".split())
# docs/browser.md leaves it to Chromium where no exact rewrite is cheap: in any node of these, and in a relaxed one.
_FINITE_IN_BROWSERS = {"conv2d", "conv_transpose2d"}
_FINITE_IF_RELAXED = {"average_pool2d", "gemm", "quantize_linear"}
_PERIODIC, _GREATEST_ANGLE, _GREATEST_SQUARE = {"cos", "sin", "tan"}, 2.0**24, 2.0**126


class Open(Exception):
    """The graph meets a case that has no one right answer."""


def judge(case, actual, expected, device):
    """Returns "close", "rounding" or "open". It raises if the results are wrong."""
    note = f"on {device}\n{listing(case.graph)}"
    assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected], note
    if all(_among(a, [e]).all() for a, e in zip(actual, expected, strict=True)):
        return "close"
    try:
        with np.errstate(all="ignore"):
            trials = [_trial(case, seed, device) for seed in range(_TRIALS)]
    except Open:
        return "open"
    for name, a, e, *others in zip(case.graph.outputs, actual, expected, *trials, strict=True):
        wrong = ~_among(a, [e, *others])
        assert not wrong.any(), f"{name} has {a[wrong][:6]} for {e[wrong][:6]}, in {wrong.sum()} of {a.size}, {note}"
    return "rounding"


def _among(actual, trials):
    """For each element, whether it is within the trials' range, widened by that range and one operator's tolerance."""
    if actual.dtype.kind != "f":
        return np.any([(x == actual) | (x != trials[0]) for x in trials], 0)
    stack, tolerance = np.array(trials, float), TOLERANCES[actual.dtype.name]
    with np.errstate(all="ignore"):
        same = (stack == actual) | (np.isnan(stack) & np.isnan(actual))
        low, high = stack.min(0), stack.max(0)
        slack = high - low + tolerance * (1 + np.abs(stack[0]))
        steady = ((stack == stack[0]) | (np.isnan(stack) & np.isnan(stack[0]))).all(0)
        wild = high - low > 1 + np.abs(stack).max(0)  # It jumps across a pole, so no digit of it is known.
        within = wild | ((low - slack <= actual) & (actual <= high + slack))
        return same.any(0) | np.where(np.isfinite(slack), within, ~steady)


def _trial(case, seed, device):
    """The outputs of the reference's kernels, with each operator's inputs and results a little off.

    Every other trial keeps float16 in float32, as the CPU does. The first does only that.
    """
    graph, sizes, numbers, wide = case.graph, case.sizes, np.random.default_rng(seed), seed % 2 == 0
    arrays = {value: unpack(data, value.shape, value.data_type) for value, data in graph.constants.items()}
    arrays |= {value: case.feeds[name] for name, value in graph.inputs.items()}
    rounds_float16 = device != "browser" or seed % 4 != 2  # Chromium rounds only at outputs and at casts to float16.
    attends = device == "cpu" and {"matmul", "softmax"} <= {node.op for node in graph.nodes}

    def off(x, value, floor=0.0):
        if value.data_type not in _ULPS or not seed:
            return x
        step = _ULPS[value.data_type] * numbers.uniform(-1, 1, x.shape)
        return np.asarray(x * (1 + step) + floor * _ULPS["float32"] * numbers.uniform(-1, 1, x.shape)).astype(x.dtype)

    for node in graph.nodes:
        inputs = [arrays[value] for value in node.inputs]
        if _is_open(node, arrays, device) or (attends and _masks_non_finite(node.op, inputs)):
            raise Open
        if rounds_float16 and (node.op in _ROUNDING or node.output.data_type != "float16"):
            inputs = [
                x.astype("f2") if v.data_type == "float16" else x for x, v in zip(inputs, node.inputs, strict=True)
            ]
        if node.op not in _EXACT | _ROUNDED_ONCE and (node.output.data_type in _ULPS or node.op == "quantize_linear"):
            inputs = [x if node.op == "pow" and at else off(x, node.inputs[at]) for at, x in enumerate(inputs)]
        outputs = node.outputs
        if wide and node.output.data_type == "float16" and node.op not in _ROUNDING:
            node = dataclasses.replace(node, outputs=tuple(Value(x.shape, "float32") for x in outputs))
        for value, y in zip(outputs, KernelCall(node, sizes)(inputs), strict=True):
            if y.dtype.kind == "f":
                y = y if node.op in _EXACT else off(y, value, node.op in _NEAR_ZERO)
                # The sign of a zero is open, and a result that is all rounding error may come out as 0.
                least = 0 if node.op in _EXACT else _TINY if node.op in _ROUNDED_ONCE else _ULPS["float32"]
                y = np.where((np.abs(y.astype(float)) <= least) & (numbers.random(y.shape) < 0.5), y * -0.0, y)
            arrays[value] = y
        if device == "browser" and _is_open_in_browsers(node, inputs, y):
            raise Open
        if "relu" in node.options.get("activations", ()) and not (np.abs(y) < 6e4).all():
            raise Open  # The state has run away, so the sums within a step may overflow.
        if attends and node.op == "matmul" and np.isneginf(y).all(-1).any():
            raise Open
    return [arrays[x].astype("f2") if x.data_type == "float16" else arrays[x] for x in graph.outputs.values()]


def _is_open(node, arrays, device):
    watched = [node.operands[name]] if (name := FINITE_ONLY.get(node.op)) in node.operands else []
    if (
        node.op in _SQUARING
        and (np.abs(np.nan_to_num(arrays[node.inputs[0]].astype(float), posinf=0, neginf=0)) > 1e18).any()
    ):
        return True
    if (
        node.op == "reduce_product"
        and np.prod(np.fmax(np.abs(arrays[node.inputs[0]].astype(float)), 1), node.options["axes"]).max(initial=0)
        > 3e38
    ):
        return True
    if node.op == "quantize_linear" and node.accuracy == "relaxed" and np.isnan(arrays[node.inputs[0]]).any():
        return True  # docs/onnx.md leaves that to the engine.
    if device == "webgpu" and node.op in _FINITE_ON_WEBGPU:
        watched = node.inputs
    return not all(np.isfinite(arrays[value].astype(float)).all() for value in watched)


def _is_open_in_browsers(node, inputs, result):
    is_relaxed = node.accuracy == "relaxed"
    if node.op in _FINITE_IN_BROWSERS or (is_relaxed and node.op in _FINITE_IF_RELAXED):
        return not all(np.isfinite(x.astype(float)).all() for x in (*inputs, result))
    if node.op in _PERIODIC or (is_relaxed and node.op == "sqrt"):
        x = np.abs(inputs[0].astype(float))
        return ((x > (_GREATEST_SQUARE if node.op == "sqrt" else _GREATEST_ANGLE)) & (x < np.inf)).any()
    return False


def _masks_non_finite(op, inputs):
    """Whether it masks a score that is NaN or infinite, or gives such a value a weight of 0."""
    if op == "matmul":
        return ((inputs[0] == 0).astype(float) @ ~np.isfinite(inputs[1])).any()
    if op not in ("where", "add"):
        return False
    a, b = (x.astype(float) for x in inputs[-2:])
    if op == "where":
        return ((np.where(inputs[0], a, b) <= -1e30) & ~np.isfinite(np.where(inputs[0], b, a))).any()
    return ((np.fmin(a, b) <= -1e30) & ~(a + b < np.inf)).any()
