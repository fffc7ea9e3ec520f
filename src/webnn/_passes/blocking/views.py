"""Computing on the images that other tensors are views of: the signals of 1-D convolutions, and rows of features.

A product of rows with a weight is a pointwise convolution. Next to another convolution, that form spares transposes.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._graph.nodes import Graph, Node, Value, readers_of
from ..._graph.sizes import Shape, bounds, product
from ..._operators.definition import OPERATORS
from ..._operators.recorder import padded
from ..driver import Replacement, Rewriter, if_relaxed, map_operands, reopen, sweep, values_of
from ..fusion.products import as_product
from ..matching import is_constant, keeps_rows, made_by, only_made_by
from ..simplification import transposed
from ..weights import ARITHMETIC, fold_into_weights
from .layout import ANY_LAYOUT, FEWEST_ROWS, WIDE_BLOCK, is_plain_convolution, reads_blocks

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_BY_CHANNEL = ANY_LAYOUT | {"add", "mul"}


class _View(NamedTuple):
    """A tensor that holds an image's elements, with the channels either on axis 1 or on its last axis."""

    image: Value
    channels_last: bool

    def shaped(self, b: Rewriter, shape: Shape) -> Value:
        return b.shaped(transposed(b, self.image, _TO_LAST) if self.channels_last else self.image, shape)


def compute_on_images(graph: Graph, block: int) -> Graph:
    starts = _rows_before_convolutions(graph, block) if block >= WIDE_BLOCK else {}
    return sweep(graph, if_relaxed(_Views(starts, block).rewrite))


class _Views:
    def __init__(self, starts: dict[Value, Shape], block: int) -> None:
        """`starts` has the results of the products that are to become images even if their inputs are not."""
        self._starts, self._block = starts, block
        self._views: dict[Value, _View] = {}

    def rewrite(self, b: Rewriter, node: Node) -> Replacement:
        if is_plain_convolution(b, node):
            image = _from_rows(b, node.inputs[0])
            result = b.repeat(node, input=image)[0] if image else None
            self._views[result or node.output] = _View(result or node.output, False)
            return result
        images = (x for x in node.inputs if x.shape == node.output.shape and self._views.get(x) == _View(x, False))
        if OPERATORS[node.op].elementwise and any(images):  # It works on the image already.
            self._views[node.output] = _View(node.output, False)
            return None
        view = self._moved(node) or self._product(b, node) or self._elementwise(b, node)
        if view is None:
            return None
        result = view.shaped(b, node.output.shape)
        self._views[result] = view
        return result

    def _moved(self, node: Node) -> _View | None:
        if node.op not in ("reshape", "transpose") or not (view := self._views.get(node.inputs[0])):
            return None
        old, new = node.inputs[0].shape, node.output.shape
        if node.op == "reshape":
            kept = slice(-1, None) if view.channels_last else slice(2)
            return view if len(new) > 1 and old[kept] == new[kept] else None
        last = len(old) - 1
        order = (0, last, *range(1, last)) if view.channels_last else (0, *range(2, last + 1), 1)
        if last > 1 and old[0] == view.image.shape[0] and node.options["permutation"] == order:
            return _View(view.image, not view.channels_last)
        return None

    def _product(self, b: Rewriter, node: Node) -> _View | None:
        if self._block < WIDE_BLOCK or not _is_linear_layer(b, node, self._block):
            return None
        layer: Any = as_product(b, node)
        view = self._views.get(node.inputs[0])
        if view and view.channels_last and bounds(product(node.output.shape[:-1]))[1] >= FEWEST_ROWS:
            image = view.image
        elif node.output in self._starts:
            rows = b.shaped(layer.input, [*self._starts[node.output], layer.input.shape[-1]])
            image = transposed(b, rows, _TO_FIRST)
        else:
            return None
        weight = layer.weight if layer.is_transposed else b.transpose(layer.weight)
        bias = node.operands.get("c")
        bias = bias and b.shaped(bias, weight.shape[:1])
        return _View(b.conv2d(image, b.shaped(weight, [*weight.shape, 1, 1]), bias=bias), True)

    def _elementwise(self, b: Rewriter, node: Node) -> _View | None:
        shape = node.output.shape
        view = next((self._views[x] for x in node.inputs if x in self._views and x.shape == shape), None)
        if not view or not OPERATORS[node.op].elementwise or (view.channels_last and node.op not in _BY_CHANNEL):
            return None
        operands = {}
        for x in node.inputs:
            other = self._views.get(x)
            sizes, axis = padded(x.shape, len(shape)), -1 if view.channels_last else 1
            if other and (other.image.shape, other.channels_last) == (view.image.shape, view.channels_last):
                operands[x] = other.image if x.shape == shape else None
            elif is_constant(b, x) and product(sizes) == sizes[axis]:
                operands[x] = b.shaped(x, [1, sizes[axis], 1, 1])
            elif x.shape == shape and not view.channels_last:
                operands[x] = b.shaped(x, view.image.shape)
        if not all(operands.get(x) for x in node.inputs):
            return None
        (image,) = b.repeat(node, **map_operands(node, operands.get))
        if node.op in ARITHMETIC and all(b.readers(x) <= 1 for x in node.inputs if x in self._views):
            (image,) = values_of(fold_into_weights(b, b.nodes[-1]) or image)
        return _View(image, view.channels_last)


def _from_rows(b: Rewriter, image: Value) -> Value | None:
    """Rows that are transposed and then reshaped into an image, in the order that the engine reads in one step."""
    reshape = made_by(b, image, "reshape")
    transpose = reshape and only_made_by(b, reshape.inputs[0], "transpose")
    if not transpose or transpose.options["permutation"] != (0, 2, 1) or transpose.output.shape[:2] != image.shape[:2]:
        return None
    return transposed(b, b.shaped(transpose.inputs[0], [image.shape[axis] for axis in _TO_LAST]), _TO_FIRST)


def _is_linear_layer(b: Rewriter, node: Node, block: int) -> bool:
    layer = as_product(b, node) if node.op in ("fully_connected", "gemm", "matmul") else None
    if not layer or not all(is_constant(b, x) for x in node.inputs[1:]) or is_constant(b, layer.input):
        return False
    bias, width = node.operands.get("c"), node.output.shape[-1]
    has_plain_bias = bias is None or padded(bias.shape, 2) == (1, width)
    return has_plain_bias and reads_blocks(layer.input.shape[-1], block)


def _rows_before_convolutions(graph: Graph, block: int) -> dict[Value, Shape]:
    """The rows that reach a convolution through only activations, each with that image's batch, height and width."""
    b, readers = reopen(graph), readers_of(graph)
    found: dict[Value, Shape] = {}

    def wanted_by(node: Node, value: Value) -> Shape | None:
        if keeps_rows(node) or (node.op in _BY_CHANNEL and node.output.shape == value.shape):
            return found.get(node.output)
        last = len(value.shape) - 1
        if node.op == "transpose" and node.options["permutation"] == (0, last, *range(1, last)):
            reader = next(iter(readers[node.output]), node)
            reader = next(iter(readers[reader.output]), node) if reader.op == "reshape" else reader
            if is_plain_convolution(b, reader) and (shape := reader.inputs[0].shape)[:2] == node.output.shape[:2]:
                return shape[0], *shape[2:]
        return None

    outputs = set(graph.outputs.values())
    for node in reversed(graph.nodes):
        value = node.output
        if len(value.shape) > 1 and value not in outputs and reads_blocks(value.shape[-1], block):
            shapes = {wanted_by(reader, value) for reader in readers[value]}
            if len(shapes) == 1 and (shape := shapes.pop()):
                found[value] = shape
    return found
