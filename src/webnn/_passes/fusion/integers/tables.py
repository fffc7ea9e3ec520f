"""A chain of element-wise operators on one tensor of bytes has only 256 results, which a table can hold."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from ...._graph.data_types import FOUR_BIT, Array, integer_range
from ...._graph.nodes import Graph, Node, Value, reader_counts
from ...._graph.sizes import bounds, product
from ...._operators.composites.requantizing import BYTES
from ...._operators.definition import OPERATORS
from ...driver import Rewriter, reopen
from ...encoding import Encoding
from ...evaluation import constant_data, evaluate
from .operands import MAX_DEPTH, Operands, Quantized

_CONVERSIONS = ("quantize_linear", "dequantize_linear")
_FREE = frozenset((*_CONVERSIONS, "identity", "relu", "clamp"))
_CHEAP = frozenset("abs add div hard_sigmoid leaky_relu linear max min mul neg prelu sigmoid sub tanh".split())
_LOOKUP_COST = 3  # In passes of a cheap operator. Any other operator costs as much.
_LEAST_ELEMENTS = 4096  # On fewer, the calls of a lookup take longer than the work that they save.


class Chain(NamedTuple):
    nodes: tuple[Node, ...]  # In order. The first dequantizes the bytes that the rest are a function of.
    scalars: dict[Value, Array]  # Their other operands.

    @property
    def cost(self) -> int:
        """An operator on the float result of another costs more, since no integer kernel can run it."""
        working = [node for node in self.nodes if node.op not in _FREE]
        results = {node.output for node in working}
        return sum((1 if x.op in _CHEAP else _LOOKUP_COST) + (not results.isdisjoint(x.inputs)) for x in working)

    def looked_up(self, b: Rewriter, operands: Operands, result: Encoding) -> Value:
        """Run the chain on all 256 bytes now, and record a lookup in the results."""
        first, last = self.nodes[0], self.nodes[-1]
        source, current = first.inputs[0], b.producer(first.output)
        least, most = integer_range(source.data_type)
        arrays = {**self.scalars, source: np.arange(least, most + 1).astype(source.data_type)}
        for node in self.nodes:
            flat = dataclasses.replace(node, outputs=(Value((256,), node.output.data_type),))
            (arrays[node.output],) = evaluate(flat, [arrays[value] for value in node.inputs])
        shift = integer_range(result.data_type)[0] - integer_range(last.output.data_type)[0]
        table = (arrays[last.output].astype(int) + shift).astype(result.data_type)
        assert current
        x = operands.in_working_type(b, Quantized(current.inputs[0], Encoding(1, 0, source.data_type)))
        indices = x.as_type(b, "uint8").data
        return indices if (table == np.arange(256)).all() else b.lookup(indices, b.array(table))


def chains_to_tabulate(graph: Graph) -> dict[Value, Chain]:
    """The results of `quantize_linear` that are quicker to look up than to compute."""
    b, readers, chains = reopen(graph), reader_counts(graph), dict[Value, Chain]()
    for node in graph.nodes:
        inner = [chains[x] for x in node.inputs if x in chains]
        is_start = node.op == "dequantize_linear" and node.inputs[0].data_type in BYTES
        if is_start and (node.inputs[0] not in chains or readers[node.inputs[0]] + readers[node.output] > 2):
            found = _extended(b, Chain((), {}), node, {node.inputs[0]}) if b.data(node.inputs[0]) is None else None
        elif inner and (node.op in _CONVERSIONS or _is_elementwise(node)):
            nodes = tuple(dict.fromkeys(each for chain in inner for each in chain.nodes))
            merged = Chain(nodes, {value: data for chain in inner for value, data in chain.scalars.items()})
            is_unary = all(chain.nodes[0] is nodes[0] for chain in inner) and len(nodes) < 2 * MAX_DEPTH
            found = _extended(b, merged, node, {x for x in node.inputs if x in chains}) if is_unary else None
        else:
            continue
        if found:
            chains[node.output] = found
    return {
        value: chain
        for value, chain in chains.items()
        if chain.nodes[-1].op == "quantize_linear"
        and chain.cost >= _LOOKUP_COST
        and bounds(product(value.shape))[1] >= _LEAST_ELEMENTS
    }


def _is_elementwise(node: Node) -> bool:
    return OPERATORS[node.op].elementwise and OPERATORS[node.op].in_spec


def _extended(b: Rewriter, chain: Chain, node: Node, variables: set[Value]) -> Chain | None:
    if any(value.shape != node.output.shape for value in variables) or node.output.data_type in FOUR_BIT:
        return None
    scalars = dict(chain.scalars)
    for value in set(node.inputs) - variables:
        if product(value.shape) != 1 or (data := constant_data(b, value)) is None:
            return None
        scalars[value] = data.reshape(1)
    if node.op in _CONVERSIONS and variables != {node.inputs[0]}:
        return None
    return Chain((*chain.nodes, node), scalars)
