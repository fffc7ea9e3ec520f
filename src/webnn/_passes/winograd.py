"""Winograd's F(4x4, 3x3) convolution (Lavin and Gray, 2016), as two gathers and three matrix products.

A tile of 6 x 6 inputs gives 4 x 4 outputs with 36 multiplications for each pair of channels, where a direct convolution
takes 144. But the tiles must be gathered and transformed, and the filter grows fourfold. Whether it is faster depends
on the layer and the machine, so it is not one of the usual passes, but a variant that the tuner measures.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping

import numpy as np

from .._graph.data_types import Array
from .._graph.descriptor import is_static
from .._graph.nodes import Graph, Node, Value
from .._graph.signature import evaluate_shape
from .._operators.windows import permutation, rearranged
from .driver import Replacement, Rewriter, on, reopen, sweep

_KERNEL, _STEP = 3, 4
_TILE = _STEP + _KERNEL - 1
_LEAST_TILES = 48  # With fewer, reading the larger filter takes longer than the multiplications that it saves.
_MOST_ELEMENTS = 1 << 27  # Of the transformed input or product, which are over twice the size of the images.
# The polynomials are evaluated at these points and at infinity. Small ones keep the rounding error small.
_POINTS = (0, 1, -1, 0.5, -2)


def _evaluation(coefficients: int) -> Array:
    """The matrix that evaluates a polynomial at each point. Its value at infinity is its leading coefficient."""
    return np.vstack([np.vander(_POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


def _transforms() -> list[Array]:
    """The transforms of a flattened input tile, filter and product: Toom-Cook multiplication, transposed."""
    return [np.kron(x, x) for x in (np.linalg.inv(_evaluation(_TILE)).T, _evaluation(_KERNEL), _evaluation(_STEP).T)]


def suits_winograd(node: Node, constants: Mapping[Value, Array], least_channels: int) -> bool:
    """Whether it is a plain 3 x 3 convolution of fixed sizes, with enough tiles, and channels on both sides."""
    if node.op != "conv2d" or node.inputs[1] not in constants or not is_static(node.inputs[0].shape):
        return False
    options, filter = node.options, _filter(node, constants)
    is_plain = options["groups"] == 1 and options["strides"] == options["dilations"] == (1, 1)
    if not is_plain or filter.shape[:2] != (_KERNEL, _KERNEL) or min(filter.shape[2:]) < least_channels:
        return False
    tiles = _Tiling(node).count
    fits = _TILE**2 * tiles * max(filter.shape) <= _MOST_ELEMENTS
    return tiles >= _LEAST_TILES and fits and filter.dtype == np.float32 and bool(np.isfinite(filter).all())


def winograd(graph: Graph, least_channels: int) -> Graph:
    """Rewrite the convolutions that it suits, if there are any, and add a last output: the *checksum*, a scalar.

    The transforms spread a NaN or an infinity over a whole tile. So the results hold only if the checksum is finite.
    """
    samples: list[Value] = []

    @on("conv2d")
    def rewrite(b: Rewriter, node: Node) -> Replacement:
        if not suits_winograd(node, b.constants, least_channels):
            return None
        result, tiles = _convolve(b, node)
        samples.append(tiles)
        return result

    rewritten = sweep(graph, rewrite)
    if not samples:
        return graph
    b = reopen(rewritten)
    # Whatever spoils a tile reaches all its channels, so the first is enough.
    sums = [b.reduce_sum(b.gather(tiles, b.scalar(0, "int32"), axis=1)) for tiles in samples]
    name = max(graph.outputs, key=len) + " checksum"  # It is longer than any other name, and so is unique.
    return b.finish(rewritten.inputs, {**rewritten.outputs, name: functools.reduce(b.add, sums)})


def _filter(node: Node, constants: Mapping[Value, Array]) -> Array:
    return constants[node.inputs[1]].transpose(permutation(node.options["filter_layout"], "hwio"))


class _Tiling:
    """Where the pixels of each tile lie in a convolution's input and output, with all images flattened together."""

    def __init__(self, node: Node) -> None:
        layout, (self._top, _, self._left, _) = node.options["input_layout"], node.options["padding"]
        self._input, self._output = (
            evaluate_shape(tuple(rearranged(x.shape, layout, "nhwc")[:3]), {}) for x in (node.inputs[0], node.output)
        )
        batch, height, width = self._output
        self._grid = batch, -(-height // _STEP), -(-width // _STEP)
        self.count, self.pixels = math.prod(self._grid), math.prod(self._input)

    def sources(self) -> Array:
        """The input pixel for each place in each tile. For padding it is one past the last pixel."""
        _, height, width = self._input
        dy, dx, image, row, column = np.indices((_TILE, _TILE, *self._grid), sparse=True)
        y, x = row * _STEP + dy - self._top, column * _STEP + dx - self._left
        is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        return np.where(is_inside, (image * height + y) * width + x, self.pixels).astype(np.int32).reshape(-1)

    def places(self) -> Array:
        """For each output pixel, its place among the results of all tiles."""
        image, y, x = np.indices(self._output, sparse=True)
        place = y % _STEP, x % _STEP, image, y // _STEP, x // _STEP
        return np.asarray(np.ravel_multi_index(place, (_STEP, _STEP, *self._grid)), np.int32)


def _convolve(b: Rewriter, node: Node) -> tuple[Value, Value]:
    """The result, and the outputs of all tiles as [pixels, channels]."""
    filter, tiling = _filter(node, b.constants), _Tiling(node)
    layout, (inputs, outputs), area = node.options["input_layout"], filter.shape[2:], _TILE**2
    of_input, of_filter, of_product = _transforms()
    weights = (of_filter @ filter.reshape(_KERNEL**2, -1)).astype(np.float32).reshape(area, inputs, outputs)

    x = b.reshape(b.transpose(node.inputs[0], permutation=permutation(layout, "nhwc")), [tiling.pixels, inputs])
    x = b.gather(b.concat([x, b.array(np.zeros((1, inputs), np.float32))], 0), b.array(tiling.sources()))
    x = b.matmul(b.array(of_input.astype(np.float32)), b.reshape(x, [area, tiling.count * inputs]))
    y = b.matmul(b.reshape(x, [area, tiling.count, inputs]), b.array(weights))
    y = b.matmul(b.array(of_product.astype(np.float32)), b.reshape(y, [area, tiling.count * outputs]))
    tiles = b.reshape(y, [_STEP**2 * tiling.count, outputs])
    y = b.gather(tiles, b.array(tiling.places()))
    if "bias" in node.operands:
        y = b.add(y, node.operands["bias"])
    return b.transpose(y, permutation=permutation("nhwc", layout)), tiles
