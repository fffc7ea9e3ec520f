"""Convolutions and linear layers with constant weights, as one kind of thing that passes can take apart and remake.

New weights are recorded as operators on the old ones, which an engine folds. So the graph holds no second copy.
Calibration needs the numbers themselves, and so has a view of its own in `_quantization/layers.py`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._graph.data_types import Array
from .._graph.nodes import Node, Value
from .._graph.sizes import Size
from .._operators.recorder import replaced
from .driver import Rewriter
from .matching import either_way, is_constant, only_made_by

# The names of each operator's weight and bias.
_OPERANDS = {
    "conv2d": ("filter", "bias"),
    "conv_transpose2d": ("filter", "bias"),
    "gemm": ("b", "c"),
    "matmul": ("b", None),
}


class Layer(NamedTuple):
    node: Node
    result: Value  # After any reshapes, and any bias that is added separately.
    axis: int  # The axis of the result that has the layer's outputs.
    weight: Value
    weight_axis: int  # Likewise, of the weight.
    bias: Value | None

    def scaled(self, b: Rewriter, factors: Value) -> Layer:
        """Multiply the result by a vector, which has one element or one for each output."""
        weight = b.mul(self.weight, b.along(factors, self.weight_axis, len(self.weight.shape)))
        return self._replace(weight=weight, bias=self.bias and b.mul(self.bias, factors))

    def shifted(self, b: Rewriter, terms: Value) -> Layer:
        """Add such a vector to the result."""
        shape = self.result.shape[self.axis : self.axis + 1]
        if self.bias:
            return self._replace(bias=b.add(self.bias, terms))
        return self._replace(bias=terms if terms.shape == shape else b.expand(terms, shape))

    def narrowed(self, b: Rewriter, start: Size, size: Size) -> Layer:
        """The layer of only some outputs."""
        weight = b.narrowed(self.weight, self.weight_axis, start, size)
        return self._replace(weight=weight, bias=self.bias and b.narrowed(self.bias, 0, start, size))

    def recorded(self, b: Rewriter) -> Value:
        """Add the layer's nodes to the graph, and return its result."""
        weight, bias = _OPERANDS[self.node.op]
        result = b.repeat_earlier(self.node, **{weight: self.weight}, **({bias: self.bias} if bias else {}))
        if self.bias and not bias:
            result = b.add(result, self.bias)
        return b.shaped(result, replaced(self.result.shape, self.axis, self.weight.shape[self.weight_axis]))


def scale_and_shift_of(normalization: Node, parameters: Mapping[str, Array]) -> tuple[Array, Array]:
    """What a batch normalization multiplies each channel by and then adds, in float64. They may not be finite."""
    data = {role: array.astype(np.float64) for role, array in parameters.items()}
    with np.errstate(all="ignore"):
        factors = data.get("scale", 1) / np.sqrt(data["variance"] + normalization.options["epsilon"])
        return factors, data.get("bias", 0) - data["mean"] * factors


def layer_of(b: Rewriter, node: Node | None, depth: int = 3) -> Layer | None:
    """The layer that ends at this node. Nothing else reads what it computes on the way."""
    if node is None or node.op in _OPERANDS:
        return _bare_layer(b, node) if node else None
    if node.op not in ("add", "reshape") or not depth:
        return None
    shape = node.output.shape
    for x, bias in either_way(node) if node.op == "add" else [(node.inputs[0], None)]:
        layer = layer_of(b, only_made_by(b, x, "add", "reshape", *_OPERANDS), depth - 1)
        if not layer or layer.axis != len(x.shape) - 1 or x.shape[-1:] != shape[-1:]:
            continue
        if bias is None:
            return layer._replace(result=node.output, axis=len(shape) - 1)
        if not layer.bias and bias.shape == shape[-1:] and is_constant(b, bias):
            return layer._replace(result=node.output, bias=bias)
    return None


def _bare_layer(b: Rewriter, node: Node) -> Layer | None:
    (x, weight, *biases), options = node.inputs, node.options
    if not all(is_constant(b, each) for each in node.inputs[1:]) or is_constant(b, x):
        return None
    if "filter" in node.operands:
        axis, weight_axis = options["input_layout"].index("c"), options["filter_layout"].index("o")
    else:
        axis, weight_axis = len(node.output.shape) - 1, int(not options.get("b_transpose"))
    outputs = node.output.shape[axis]
    is_matrix = "filter" in node.operands or (len(weight.shape) == 2 and options.get("beta", 1) == 1)
    if not is_matrix or weight.shape[weight_axis] != outputs or any(bias.shape != (outputs,) for bias in biases):
        return None
    return Layer(node, node.output, axis, weight, weight_axis, next(iter(biases), None))
