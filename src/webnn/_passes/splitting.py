"""Splitting a layer whose result is only cut into parts, such as a merged query, key and value projection."""

from __future__ import annotations

from typing import NamedTuple

from .._graph.nodes import Graph, Node, Value, readers_of
from .._graph.sizes import Size, total
from .._operators.definition import OPERATORS
from .driver import Replacement, Rewriter, if_relaxed, on, sweep
from .layers import layer_of

_VECTOR = 16  # The kernels compute up to this many outputs at a time.

_LONGEST_CHAIN = 3  # Of element-wise operators between a layer and the cut of its result.


class _Cut(NamedTuple):
    axis: int
    start: Size
    size: Size


def split_layers(graph: Graph) -> Graph:
    """Make a layer for each part, so that no result is copied."""
    outputs, cuts = set(graph.outputs.values()), dict[Value, _Cut]()
    for value, nodes in readers_of(graph).items():
        found = [] if value in outputs else [_cuts(node) for node in nodes]
        parts = {part: cut for each in found for part, cut in each.items()} if all(found) else {}
        axes, sizes = {cut.axis for cut in parts.values()}, [cut.size for cut in parts.values()]
        fill_vectors = all(isinstance(size, int) and size > 0 and size % _VECTOR == 0 for size in sizes)
        if len(axes) == 1 and fill_vectors and total(sizes) == value.shape[axes.pop()]:
            cuts |= parts

    @on("slice", "split")
    def split(b: Rewriter, node: Node) -> Replacement:
        parts = [_part(b, node.inputs[0], cuts[value]) if value in cuts else None for value in node.outputs]
        return [part for part in parts if part] if all(parts) else None

    return sweep(graph, if_relaxed(split)) if cuts else graph


def _cuts(node: Node) -> dict[Value, _Cut]:
    """The results of a node that cuts along one axis, at fixed places."""
    if node.op == "split":
        axis, sizes = node.options["axis"], node.options["splits"]
        return {value: _Cut(axis, total(sizes[:index]), sizes[index]) for index, value in enumerate(node.outputs)}
    if node.op != "slice" or set(node.options["strides"]) != {1}:
        return {}
    spans = enumerate(zip(node.options["starts"], node.output.shape, node.inputs[0].shape, strict=True))
    cuts = [_Cut(axis, start, size) for axis, (start, size, whole) in spans if size != whole]
    return {node.output: cuts[0]} if len(cuts) == 1 and isinstance(cuts[0].start, int) else {}


def _part(b: Rewriter, value: Value, cut: _Cut, depth: int = _LONGEST_CHAIN) -> Value | None:
    """A part of a value, if a layer with a part of its weights can give that, with any activation after it."""
    node = b.producer(value)
    if layer := layer_of(b, node):
        fits = layer.axis == cut.axis and layer.node.options.get("groups", 1) == 1
        return layer.narrowed(b, cut.start, cut.size).recorded(b) if fits else None
    if not node or not depth or not OPERATORS[node.op].elementwise or len(node.inputs) > 1:
        return None
    ((name, x),) = node.operands.items()
    part = _part(b, x, cut, depth - 1) if b.readers(x) <= 1 else None
    return part and b.repeat_earlier(node, **{name: part})
