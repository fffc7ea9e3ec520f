"""Layout conversion: moving images to the layout that a target prefers, and keeping them in it between convolutions."""

from __future__ import annotations

from typing import Any

from ..._graph.nodes import Graph, Node, Value
from ..._operators.definition import OPERATORS
from ..._operators.recorder import padded
from ..._operators.windows import permutation, rearranged
from ..driver import Replacement, Rewriter, sweep
from ..target import Target


def convert_layout(graph: Graph, target: Target) -> Graph:
    """Inputs and outputs keep their shapes."""
    return sweep(graph, _Converter(target.layout).convert) if target.layout else graph


class _Converter:
    def __init__(self, layout: str) -> None:
        self._new, self._old = layout, "nchw" if layout == "nhwc" else "nhwc"
        self._to_new = permutation(self._old, self._new)
        self._transposes: dict[tuple[Value, tuple[int, ...]], Value] = {}  # By their input and permutation.
        self._moved: set[Value] = set()

    def convert(self, b: Rewriter, node: Node) -> Replacement:
        """Run a node in the new layout. The transposes back are dead code if its readers are converted too."""
        if (changes := self._changes(b, node)) is None:
            return None
        results = []
        for moved in b.repeat(node, **changes):
            results.append(b.transpose(moved, permutation=permutation(self._new, self._old)))
            self._transposes[results[-1], self._to_new] = moved
            self._moved.add(results[-1])
        return results

    def _changes(self, b: Rewriter, node: Node) -> dict[str, Any] | None:
        options, to_new = node.options, self._to_new

        def moved(*names: str) -> dict[str, Any]:
            return {name: self._transposed(b, node.operands[name], to_new) for name in names}

        if options.get("layout") == self._old:
            return {**moved("input"), "layout": self._new}
        if options.get("input_layout") == self._old:
            wanted = self._filter_layout(node)
            filter = self._transposed(b, node.operands["filter"], permutation(options["filter_layout"], wanted))
            return {**moved("input"), "input_layout": self._new, "filter": filter, "filter_layout": wanted}
        if len(node.output.shape) != 4 or self._moved.isdisjoint(node.inputs):
            return None
        if OPERATORS[node.op].elementwise or node.op in ("quantize_linear", "dequantize_linear"):
            return moved(*(name for name, value in node.operands.items() if value.shape))
        if node.op == "concat":
            return {
                "inputs": [self._transposed(b, x, to_new) for x in node.inputs],
                "axis": to_new.index(options["axis"]),
            }
        if node.op in ("batch_normalization", "softmax", "split"):
            return {**moved("input"), "axis": to_new.index(options["axis"])}
        if node.op == "resample2d" or node.op.startswith("reduce_"):
            return {**moved("input"), "axes": [to_new.index(axis) for axis in options["axes"]]}
        if node.op == "pad":
            sides = ("beginning_padding", "ending_padding")
            return {**moved("input"), **{side: rearranged(options[side], self._old, self._new) for side in sides}}
        return None

    def _filter_layout(self, node: Node) -> str:
        """The filter layout that engines use natively with the new image layout."""
        if self._new == "nchw":
            return "oihw" if node.op == "conv2d" else "iohw"
        depthwise = node.op == "conv2d" and 1 < node.options["groups"] == node.inputs[0].shape[1]
        return "ihwo" if depthwise else "ohwi"

    def _transposed(self, b: Rewriter, value: Value, order: tuple[int, ...]) -> Value:
        if (value, order) not in self._transposes:
            result = value
            source = b.producer(value)
            if len(value.shape) < 4:
                result = b.transpose(b.reshape(result, padded(value.shape, 4)), permutation=order)
            elif source and source.op == "dequantize_linear" and all(b.data(x) is not None for x in source.inputs):
                # Engines look for a quantized constant right before the convolution.
                (result,) = b.repeat(source, **{k: self._transposed(b, x, order) for k, x in source.operands.items()})
            elif order != (0, 1, 2, 3):
                result = b.transpose(result, permutation=order)
            self._transposes[value, order] = result
        return self._transposes[value, order]
