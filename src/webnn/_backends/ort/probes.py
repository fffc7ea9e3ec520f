"""What the engine's integer kernels do on this processor, found by running them.

The engine picks its kernels by instruction set, build and operating system, so a list of processors would go stale.
"""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx.parser
from onnx import numpy_helper

from ..._graph.data_types import Array
from ..settings import Settings
from .engine import open_session

SAFE_WEIGHT = 64  # Two products of a byte and a weight up to this magnitude fit in 16 bits.

# The sums of 64 products of 255 and 127 are 2072640, which the scales of the convolutions make 127.
_MODEL = """<ir_version: 10, opset_import: ["": 21]>
probe (uint8[1, 64] row, uint8[8, 64] rows, uint8[1, 64, 2, 2] image, uint8[1, 16, 8, 8] planes, float[67] nan)
=> (int32[1, 16] a, int32[8, 16] b, uint8[1, 16, 2, 2] c, uint8[1, 16, 1, 1] d, uint8[67] e)
<float one = {1}, float step = {16320}, uint8 zero = {0}, int8 centre = {0}, uint8 odd = {77}> {
    a = MatMulInteger(row, matrix)
    b = MatMulInteger(rows, matrix)
    c = QLinearConv(image, one, zero, dense, one, centre, step, zero)
    d = QLinearConv<group = 16>(planes, one, zero, depthwise, one, centre, step, zero)
    e = QuantizeLinear(nan, one, odd)
}"""
_WEIGHTS = {"matrix": (64, 16), "dense": (16, 64, 1, 1), "depthwise": (16, 1, 8, 8)}
_INPUTS = {"row": (1, 64), "rows": (8, 64), "image": (1, 64, 2, 2), "planes": (1, 16, 8, 8)}


class Behavior(NamedTuple):
    """The defaults are the worst case, which is assumed of an engine that runs elsewhere."""

    # Without VNNI, x86 adds two products of an unsigned and a signed byte in 16 bits, with saturation.
    saturates: bool = True
    saturates_depthwise: bool = True
    quantizes_nan_to_zero: bool = False  # For uint8.


def weight_magnitude(data: Array | None) -> int:
    """The greatest magnitude among bytes, with unsigned ones shifted to int8. None stands for unknown bytes."""
    if data is None:
        return 128
    middle = 128 if data.dtype == np.uint8 else 0
    return max(int(data.max(initial=middle)) - middle, middle - int(data.min(initial=middle)))


def run_probe(model: onnx.ModelProto, feeds: Mapping[str, Array]) -> list[Array]:
    """Run a small model once. An empty context keeps its session from the profiler."""
    session = contextvars.Context().run(open_session, model, {}, Settings(threads=1, spin=False, deterministic=False))
    return list(session.run(None, feeds))


@functools.cache
def behavior() -> Behavior:
    model = onnx.parser.parse_model(_MODEL)
    for name, shape in _WEIGHTS.items():
        model.graph.initializer.append(numpy_helper.from_array(np.full(shape, 127, np.int8), name))
    feeds = {name: np.full(shape, 255, np.uint8) for name, shape in _INPUTS.items()}
    row, rows, dense, depthwise, nan = run_probe(model, {**feeds, "nan": np.full(67, np.nan, np.float32)})
    is_exact = (row == 64 * 255 * 127).all() and (rows == row).all() and (dense == 127).all()
    return Behavior(not is_exact, bool((depthwise != 127).any()), not nan.any())
