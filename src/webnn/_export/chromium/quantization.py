"""Keeping `quantize_linear` and `dequantize_linear` only where Chromium computes them rightly.

Chromium attaches a constant scale and zero point to the integer tensor itself, and every kernel that touches the tensor
then sees them. So the two operators stay only around bytes with one scale, which nothing else reads. Any other call is
decomposed, as Chromium would do with most of them. Weights are the exception: they stay as they are.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping
from typing import NamedTuple

from ..._graph.data_types import FOUR_BIT, Array, DataType
from ..._graph.nodes import Graph, Node, Value
from ..._passes.driver import Replacement, Rewriter, fragment, on, sweep
from ..._passes.legalization.guards import guard_undefined_behavior
from ..._passes.legalization.operators import legalize_operators
from ..._passes.matching import made_by
from ..._passes.ranges import Ranges
from ..._passes.target import Target


class Encoding(NamedTuple):
    """How the bytes of a whole tensor stand for floats."""

    data_type: DataType
    scale: float
    zero_point: int


def encoding(node: Node | None, constants: Mapping[Value, Array]) -> Encoding | None:
    """The encoding of a `quantize_linear` or `dequantize_linear` of bytes with one constant scale, or else None."""
    if node is None or node.op not in ("quantize_linear", "dequantize_linear"):
        return None
    _, scale, zero_point = node.inputs
    if zero_point.data_type not in ("int8", "uint8") or not all(x in constants for x in (scale, zero_point)):
        return None
    if constants[scale].size != 1:
        return None
    return Encoding(zero_point.data_type, constants[scale].item(), constants[zero_point].item())


def isolate_quantized_tensors(graph: Graph, target: Target) -> Graph:
    rewritten = sweep(graph, _transpose_the_bytes)
    isolated = _isolated(rewritten)
    kept = {
        node.output
        for node in rewritten.nodes
        if (x := _stored(node)) and (x in isolated or x in rewritten.constants or x.data_type in FOUR_BIT)
    }

    @on("quantize_linear", "dequantize_linear")
    def decompose_unless_kept(b: Rewriter, node: Node) -> Replacement:
        if node.output in kept:
            return None
        body = guard_undefined_behavior(fragment(Rewriter.decompose, node), target, Ranges())
        b.constants.update(body.constants)
        for step in body.nodes:
            b.record(step)
        return list(body.outputs.values())

    rewritten = sweep(rewritten, decompose_unless_kept)
    return graph if rewritten is graph else legalize_operators(rewritten, target, Ranges())


@on("transpose")
def _transpose_the_bytes(b: Rewriter, node: Node) -> Replacement:
    """A change of layout between `dequantize_linear` and a convolution would keep them from fusing."""
    source = made_by(b, node.inputs[0], "dequantize_linear")
    if source is None or not encoding(source, b.constants) or source.inputs[0] in b.constants:
        return None
    return b.repeat(source, input=b.transpose(source.inputs[0], **node.options))


def _isolated(graph: Graph) -> set[Value]:
    """The tensors that are made and read with one encoding only. A transpose or a reshape keeps its operand's."""
    roots: dict[Value, Value] = {}
    encodings: dict[Value, set[Encoding | None]] = collections.defaultdict(set)
    for node in graph.nodes:
        if node.op in ("reshape", "transpose"):
            roots[node.output] = roots.get(node.inputs[0], node.inputs[0])
            continue
        for value in (*node.inputs, *node.outputs):
            found = encoding(node, graph.constants) if value is _stored(node) else None
            encodings[roots.get(value, value)].add(found)
    isolated = {value for value, found in encodings.items() if len(found) == 1 and None not in found}
    return isolated | {value for value, root in roots.items() if root in isolated}


def _stored(node: Node) -> Value | None:
    """The integer tensor that a node quantizes into or dequantizes."""
    return node.output if node.op == "quantize_linear" else node.inputs[0] if node.op == "dequantize_linear" else None
