"""Feed-forward layers whose hidden features are made, activated and used in blocks.

The kernel for blocks reads its weights as one stream and adds the bias in registers. That gains more than it costs to
bring the rows into blocks and back, as long as that is done only around the whole layer.
"""

from __future__ import annotations

import collections
from typing import Any, cast

import numpy as np

from ..._graph.data_types import Array
from ..._graph.nodes import Graph, Node, Value
from ..._graph.sizes import bounds, product
from ..._operators.definition import OPERATORS
from ..driver import Replacement, Rewriter, if_relaxed, map_operands, on, sweep
from ..evaluation import evaluate
from ..layers import Layer, layer_of
from ..matching import keeps_rows, number, unreshaped
from ..target import Target
from .layout import FEWEST_ROWS, WIDE_BLOCK, fills_blocks

_CACHE_LINE = 64
_MOST_STEPS = 16  # Of element-wise operators between the products.


def block_feed_forward_layers(graph: Graph, target: Target) -> Graph:
    if target.channel_block < WIDE_BLOCK or not target.has("blocked_matmul"):
        return graph
    blocker = _Blocker(target)
    # A layer that has a bias ends at its `add`.
    for ends in (("add",), ("gemm", "matmul")):
        graph = sweep(graph, if_relaxed(on(*ends)(lambda b, node: blocker.rewrite(b, node))))
    return graph


class _Blocker:
    def __init__(self, target: Target) -> None:
        self._target, self._block = target, target.channel_block
        # The blocked form of each weight, since layers may share one.
        self._weights: dict[tuple[Value, int], Array] = {}

    def rewrite(self, b: Rewriter, node: Node) -> Replacement:
        last = self._linear_layer(b, node)
        steps = self._steps(b, last.node.inputs[0]) if last else None
        if not last or not steps:
            return None
        blocked: dict[Value, Value] = {}
        for step in steps:
            if isinstance(step, Layer):
                rows = unreshaped(b, step.node.inputs[0], 1)
                if rows not in blocked:
                    spread = [product(rows.shape[:-1]), rows.shape[-1] // self._block, self._block]
                    blocked[rows] = b.transpose(b.reshape(rows, spread), permutation=[1, 0, 2])
                blocked[step.result] = self._product(b, step, blocked[rows])
            elif step.op == "reshape":
                blocked[step.output] = blocked[step.inputs[0]]
            else:
                operands = map_operands(step, lambda x: blocked.get(x) or b.shaped(x, []))
                blocked[step.output] = b.repeat_earlier(step, **operands)
        result = self._product(b, last, blocked[last.node.inputs[0]])
        if not self._target.accepts(b.nodes[-1]):
            return None
        return b.reshape(b.transpose(result, permutation=[1, 0, 2]), node.output.shape)

    def _linear_layer(self, b: Rewriter, node: Node | None) -> Layer | None:
        layer = layer_of(b, node)
        if not layer or layer.node.op not in ("gemm", "matmul") or layer.node.accuracy != "relaxed":
            return None
        options, rows = layer.node.options, bounds(product(layer.result.shape[:-1]))[1]
        is_plain = not options.get("a_transpose") and options.get("alpha", 1) == 1 and rows >= FEWEST_ROWS
        fills = all(size != 0 and fills_blocks(size, self._block) for size in layer.weight.shape)
        return layer if is_plain and fills and _can_be_evaluated(b, layer.weight) else None

    def _steps(self, b: Rewriter, hidden: Value) -> list[Layer | Node] | None:
        """The layers and operators that make the hidden features, in order, if nothing else reads their results."""
        steps: list[Layer | Node] = []
        reads = collections.Counter[Value]()

        def visit(value: Value) -> bool:
            reads[value] += 1
            if reads[value] > 1:
                return True
            node = b.producer(value)
            if not node or len(reads) > _MOST_STEPS or value.data_type != "float32":
                return False
            if layer := self._linear_layer(b, node):
                steps.append(layer)
                return True
            inputs = [x for x in node.inputs if number(b, x) is None]
            is_elementwise = OPERATORS[node.op].elementwise and all(x.shape == value.shape for x in inputs)
            if not (keeps_rows(node) or is_elementwise) or not inputs or not all(map(visit, inputs)):
                return False
            steps.append(node)
            return True

        return steps if visit(hidden) and all(b.readers(x) <= count for x, count in reads.items()) else None

    def _product(self, b: Rewriter, layer: Layer, blocks: Value) -> Value:
        key = layer.weight, layer.weight_axis
        if key not in self._weights:
            matrix = _evaluated(b, layer.weight)
            matrix = matrix if layer.weight_axis else matrix.T
            self._weights[key] = _aligned(matrix.reshape(len(matrix), -1, self._block).swapaxes(0, 1))
        with b.in_place_of(layer.node):
            return b.blocked_matmul(blocks, b.array(self._weights[key]), bias=layer.bias)


def _can_be_evaluated(b: Rewriter, constant: Value) -> bool:
    """Whether NumPy can compute it now, from floats."""
    node = b.producer(constant)
    is_plain = constant.data_type in ("float16", "float32")
    return is_plain and (not node or (OPERATORS[node.op].in_spec and all(_can_be_evaluated(b, x) for x in node.inputs)))


def _evaluated(b: Rewriter, constant: Value) -> Array:
    if (node := b.producer(constant)) is None:
        return np.reshape(b.constants[constant], cast(Any, constant.shape))
    return evaluate(node, [_evaluated(b, x) for x in node.inputs])[node.outputs.index(constant)]


def _aligned(array: Array) -> Array:
    """A contiguous copy in which no block straddles two cache lines."""
    memory = np.empty(array.nbytes + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
