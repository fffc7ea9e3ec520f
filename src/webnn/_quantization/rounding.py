"""Writing the `quantize_linear` and `dequantize_linear` nodes, in the QDQ form that engines run in integers."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Hashable, Mapping

import numpy as np

from .._graph.data_types import Array, memory_key
from .._graph.nodes import Graph, Node, Value
from .._operators.builder import Builder
from .._operators.composites.requantizing import BYTES
from .._passes.driver import map_operands
from .._passes.encoding import Encoding
from .._passes.matching import clamp_bounds
from .._passes.specialization import dynamic_dimensions
from .encodings import rounded_weight, weight_scales
from .layers import Layer
from .placement import ACTIVATIONS, Placement

_LARGEST_BIAS = 2**29  # In steps. It leaves room in int32 for the sum of products.
_LEAST_RATIO = 2.0**-22  # Of a sum's scale to the result's. Integer kernels refuse a much smaller one.


class Rounding:
    """A builder that can add the quantized form of each node of a graph."""

    def __init__(
        self,
        placement: Placement,
        encodings: Mapping[Value, Encoding],
        means: Mapping[Node, Array],
        largest_weight: int,
    ) -> None:
        """`means` has the mean of each input channel, for the layers whose biases are to be corrected."""
        self.b = Builder[Value]()
        self.b.constants.update(placement.graph.constants)
        self.b.dimensions.update(dynamic_dimensions(placement.graph))
        self._placement, self._encodings, self._means = placement, encodings, means
        self._lookups, self._largest_weight = set(placement.lookups), largest_weight
        self._weights: dict[Hashable, tuple[Array, Value]] = {}  # Keyed by memory, so that tied weights stay tied.

    def round_trip(self, x: Value, like: Value) -> Value:
        """Quantize and dequantize `x` with the encoding of a tensor of the graph."""
        scale, zero = self._encodings[like].operands(self.b, len(x.shape))
        stored = self.b.call("quantize_linear", {"input": x, "scale": scale, "zero_point": zero}, accuracy="relaxed")
        return self._dequantized(stored, scale, zero)

    def constants_of(self, node: Node) -> dict[str, Value]:
        """The quantized weight and bias of a node, by their roles."""
        if node in self._lookups:
            table = self.b.constants[node.inputs[0]]
            scales = np.maximum(weight_scales(table, 0, self._largest_weight), np.finfo(table.dtype).tiny)
            return {"input": self._weight(table, scales.astype(table.dtype))[1]}
        layer = self._placement.layers.get(node)
        return self._layer_constants(layer) if layer else {}

    def _layer_constants(self, layer: Layer) -> dict[str, Value]:
        axis, step = layer.weight_axes[0], self._encodings[layer.input].scale
        repeats = layer.outputs // layer.weight.shape[axis]  # The groups of a transposed filter share their scales.
        least = np.zeros(layer.outputs) if layer.bias is None else np.abs(layer.bias) / step / _LARGEST_BIAS
        if result := self._placement.results.get(layer.node):
            least = np.maximum(least, self._encodings[result].scale / step * _LEAST_RATIO)
        shape = [-1 if other == axis else 1 for other in range(layer.weight.ndim)]
        least = least.reshape(repeats, -1).max(0).reshape(shape)
        scales = weight_scales(layer.weight, axis, self._largest_weight, least)
        numbers, weight = self._weight(layer.weight, scales, layer.window)
        bias = layer.bias
        if (means := self._means.get(layer.node)) is not None:
            errors = layer.grouped(numbers * scales - layer.weight).sum(3)
            shift = np.einsum("goi,gi->go", errors, means.reshape(layer.groups, -1)).ravel()
            bias = -shift if bias is None else bias - shift
        if bias is None or not layer.bias_role:
            return {layer.weight_role: weight}
        steps = np.tile(scales.ravel(), repeats) * step
        whole = np.rint(bias.astype(np.float64) / steps).astype(np.int32)
        return {layer.weight_role: weight, layer.bias_role: self._constant(whole, steps)}

    def _weight(self, weight: Array, scales: Array, window: tuple[int, ...] = ()) -> tuple[Array, Value]:
        if (key := (memory_key(weight), scales.shape, scales.tobytes())) not in self._weights:
            numbers = rounded_weight(weight, scales.astype(np.float32), window, self._largest_weight)
            self._weights[key] = numbers, self._constant(numbers, scales)
        return self._weights[key]

    def _constant(self, numbers: Array, scales: Array) -> Value:
        return self._dequantized(*map(self.b.array, (numbers, scales, np.zeros(scales.shape, numbers.dtype))))

    def _dequantized(self, *operands: Value) -> Value:
        arguments = dict(zip(("input", "scale", "zero_point"), operands, strict=True))
        result: Value = self.b.call("dequantize_linear", arguments, accuracy="relaxed")
        return result

    def graph(self) -> Graph:
        """The whole graph, quantized."""
        placement, rounded = self._placement, dict[Value, Value]()
        # Any reader of these gets the rounded tensor, since an integer kernel gives no other.
        only_rounded = {*placement.results.values(), *filter(placement.is_copy, placement.rounded)}
        recorded: dict[Value, Node] = {}

        def operand(node: Node | None, value: Value) -> Value:
            if value not in only_rounded and not (node and placement.reads_rounded(node, value)):
                return value
            if value not in rounded:
                rounded[value] = self._rounded(value, recorded.get(value))
            return rounded[value]

        for node in placement.graph.nodes:
            constants = self.constants_of(node)
            operands = {**map_operands(node, functools.partial(operand, node)), **constants}
            in_integers = constants or node in placement.between
            accuracy = "relaxed" if in_integers else node.accuracy
            new = dataclasses.replace(node, operands=operands, origin=None, accuracy=accuracy)
            self.b.record(new)
            recorded.update(dict.fromkeys(node.outputs, new))
        outputs = {name: operand(None, value) for name, value in placement.graph.outputs.items()}
        for name, value in outputs.items():
            if value in self.b.constants or value in placement.graph.inputs.values():  # Folding may have made it so.
                outputs[name] = self.b.identity(value)
        return self.b.finish(placement.graph.inputs, outputs)

    def _rounded(self, value: Value, source: Node | None) -> Value:
        if given_encoding(source, self.b.constants):
            return value
        if source and source.op in ACTIVATIONS and self._encodings[value].saturates_within(*clamp_bounds(source)):
            return self.round_trip(source.inputs[0], value)
        return self.round_trip(value, value)


def given_encoding(node: Node | None, constants: Mapping[Value, Array]) -> Encoding | None:
    """The encoding of an activation that the graph has quantized already."""
    if node is None or node.op != "dequantize_linear" or node.inputs[0].data_type not in BYTES:
        return None
    scale, zero_point = map(constants.get, node.inputs[1:])
    if scale is None or zero_point is None or scale.size != 1 or not 0 < scale.item() < math.inf:
        return None
    return Encoding(scale.item(), zero_point.item(), node.inputs[0].data_type)
