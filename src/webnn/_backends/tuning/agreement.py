"""Whether a variant's results are the same as the default's, but for rounding."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from ..._graph.data_types import Array
from ..._graph.nodes import Graph
from ..settings import Settings

# Two correct programs round differently, and each layer passes the difference on. So how far apart they may be depends
# on the coarsest arithmetic that the graph and the context allow.
_FLOAT32, _FLOAT16, _EIGHT_BITS = 1e-4, 1e-2, 5e-2


def tolerance(graph: Graph, settings: Settings) -> float:
    """The greatest `relative_error` that rounding explains."""
    ops = {node.op for node in graph.nodes}
    rounds_products = any(node.options.get("reduced") for node in graph.nodes) or (
        settings.reduced and not ops.isdisjoint(("dequantize_linear", "blockwise_matmul"))
    )
    quantizes = not ops.isdisjoint(("quantize_linear", "dynamic_quantize"))
    if settings.precision == "bfloat16" or rounds_products or quantizes:
        return _EIGHT_BITS
    return _FLOAT16 if any(node.output.data_type == "float16" for node in graph.nodes) else _FLOAT32


def relative_error(actual: Iterable[Array], expected: Iterable[Array]) -> float:
    """The largest difference in any output, over that output's largest magnitude.

    It is infinite if they differ in what does not round: a shape, a NaN, an infinity, or an integer wider than a byte.
    """
    return max(map(_error, actual, expected), default=0.0)


def _error(actual: Array, expected: Array) -> float:
    if np.array_equal(actual, expected):
        return 0.0
    if actual.shape != expected.shape or (expected.dtype.kind != "f" and expected.itemsize > 1):
        return math.inf
    finite = np.isfinite(expected)
    if not (np.array_equal(actual[~finite], expected[~finite], equal_nan=True) and np.isfinite(actual[finite]).all()):
        return math.inf
    actual, expected = (x[finite].astype(np.float64) for x in (actual, expected))
    difference, scale = (float(np.abs(x).max(initial=0)) for x in (actual - expected, expected))
    return difference / scale if scale else math.inf if difference else 0.0
