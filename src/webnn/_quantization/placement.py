"""Deciding which nodes compute in integers, and so which tensors are rounded to 8 bits.

Layers always do. The nodes between them do if their operands are rounded anyway and a layer needs their result, so
that a region stays in integers from end to end. A product may give floats, and so in a transformer the attention,
normalizations and residual sums are never rounded.
"""

from __future__ import annotations

import collections
from collections.abc import Container
from typing import Literal, TypeAlias

from .._graph.nodes import Graph, Node, Value
from .._operators.definition import OPERATORS
from .._passes.matching import either_way
from .layers import CONVOLUTIONS, Layer, as_layer
from .weights import LEAST_ELEMENTS, may_be_learned

# A node that copies elements has one encoding for all its tensors. One that computes has its own for the result.
Kind: TypeAlias = Literal["copies", "computes"]
ACTIVATIONS = ("relu", "clamp")  # A range can do the work of these.
# Engines have kernels on bytes for these. With the gates among them, SiLU takes a fraction of the time of a lookup.
_COMPUTING = ("add", "sub", "mul", "average_pool2d", "reduce_mean", "sigmoid", "hard_sigmoid")
# What other activations are made of. A chain of these on one tensor of bytes is a lookup, with no rounding inside it.
_POINTWISE = frozenset(
    "add clamp div elu erf gelu hard_swish leaky_relu linear mul neg prelu relu softplus softsign sub tanh".split()
)


class Placement:
    """The decisions for one graph. The nodes whose labels are `excluded` stay in floats."""

    def __init__(self, graph: Graph, excluded: Container[str]) -> None:
        self.graph = graph
        self.producers = {value: node for node in graph.nodes for value in node.outputs}
        self.readers: dict[Value, list[Node | None]] = collections.defaultdict(list)  # None stands for an output.
        for node in graph.nodes:
            for value in node.inputs:
                self.readers[value].append(node)
        for value in graph.outputs.values():
            self.readers[value].append(None)
        allowed = [node for node in graph.nodes if node.label not in excluded]
        self.layers: dict[Node, Layer] = {node: x for node in allowed if (x := as_layer(node, graph.constants))}
        self.lookups = [node for node in allowed if self._is_lookup(node)]
        self.between: dict[Node, Kind] = {}  # The nodes other than layers that run in integers.
        # The tensor that is rounded for each node in integers, which is that of its activation if it has one.
        self.results: dict[Node, Value] = {}
        # The tensors that are rounded. Those that share an encoding have the same list.
        self.rounded: dict[Value, list[Value]] = {}
        self.in_regions: set[Value] = set()  # What an engine can compute from bytes alone.
        self._excluded = excluded
        self._place()

    def reads_rounded(self, node: Node, value: Value) -> bool:
        if layer := self.layers.get(node):
            return value is layer.input
        return node in self.between and value in self.rounded

    def is_copy(self, value: Value) -> bool:
        """Whether a tensor is made of the bytes of others."""
        return value in self.producers and self.between.get(self.producers[value]) == "copies"

    def rectified_terms(self) -> dict[Value, Value]:
        """Each `a` that is read only by `relu(a + b)`, with its `b`. Values of `a` below `-b` need no range."""
        sums = (node for node in self.between if node.op == "add" and node in self.results)
        return {
            term: other
            for node in sums
            if self.producers[self.results[node]].op == "relu"
            for term, other in either_way(node)
            if len(self.readers[term]) == len(self.rounded[term]) == 1
        }

    def _is_lookup(self, node: Node) -> bool:
        table = self.graph.constants.get(node.inputs[0]) if node.op == "gather" and not node.options["axis"] else None
        return table is not None and table.ndim == 2 and table.size >= LEAST_ELEMENTS and may_be_learned(table)

    def _place(self) -> None:
        needed, exact = self._demands()
        self.rounded = {layer.input: [layer.input] for layer in self.layers.values()}
        sources: dict[Value, Value] = {}  # The integer result that a tensor is, or is an activation of.
        for node in self.graph.nodes:
            if node.label in self._excluded:
                continue
            operands = [
                x for x in _float_inputs(node) if x not in self.graph.constants or self.graph.constants[x].size > 1
            ]
            roots = {sources.get(value) for value in operands}
            if node.op in _POINTWISE and len(roots) == 1 and (root := roots.pop()):
                sources[node.output] = root
                continue
            is_wanted = not needed.isdisjoint(node.outputs) and exact.isdisjoint(node.outputs)
            if (
                is_wanted
                and (kind := _kind(node))
                and all(x in self.rounded or x in sources for x in _float_inputs(node))
            ):
                self.between[node] = kind
                self.rounded |= {x: [x] for x in _float_inputs(node) if x not in self.rounded}
            elif not (node in self.layers and node.op in CONVOLUTIONS):
                continue
            if self.between.get(node) == "copies":
                self._share([*_float_inputs(node), *node.outputs])
                sources |= {value: value for value in node.outputs}
            elif (result := self._activated(node)) not in exact and not self._is_quantized_next(result):
                self.results[node] = sources[result] = result
                self.rounded.setdefault(result, [result])
        self.in_regions = set(sources)

    def _demands(self) -> tuple[set[Value], set[Value]]:
        """The tensors that lead to a layer through nodes that can run in integers, and those that must stay exact."""
        needed, exact = {layer.input for layer in self.layers.values()}, set[Value]()
        for node in reversed(self.graph.nodes):
            if node.label in self._excluded or (_kind(node) == "copies" and not exact.isdisjoint(node.outputs)):
                exact.update(node.inputs)
            elif (_kind(node) or node.op in _POINTWISE) and not needed.isdisjoint(node.outputs):
                needed.update(_float_inputs(node))
        return needed, exact

    def _activated(self, node: Node) -> Value:
        """The node's result, after its `relu` or `clamp` if that is its only reader."""
        reader, *others = self.readers[node.output]
        if reader and not others and reader.op in ACTIVATIONS and reader.label not in self._excluded:
            return reader.output
        return node.output

    def _is_quantized_next(self, value: Value) -> bool:
        return all(reader and reader.op == "quantize_linear" for reader in self.readers[value])

    def _share(self, values: list[Value]) -> None:
        group = list(dict.fromkeys(member for value in values for member in self.rounded.get(value, [value])))
        self.rounded.update(dict.fromkeys(group, group))


def _float_inputs(node: Node) -> list[Value]:
    """The operands, apart from indices."""
    return [value for value in node.inputs if value.data_type == "float32"]


def _kind(node: Node) -> Kind | None:
    """How a node that is no layer can run in integers, if it can."""
    if node.output.data_type != "float32" or not _float_inputs(node):
        return None
    if node.op in ("resample2d", "resize"):
        if node.options.get("fill"):
            return None
        return "computes" if node.options["mode"] == "linear" else "copies"
    if node.op == "pad":
        return None if node.options["mode"] == "constant" and node.options["value"] else "copies"
    if node.op in _COMPUTING:
        return "computes"
    return "copies" if OPERATORS[node.op].moves or node.op == "max_pool2d" else None
