"""Empty tensors, which browsers do not have. They come from a dimension that is, or may be, 0."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._graph.data_types import Array, numpy_type, pack
from ..._graph.nodes import Graph, Node, Value
from ..._graph.sizes import Size, minimum
from ..._operators.recorder import replaced
from ..driver import Replacement, Rewriter, sweep, sweep_until_stable
from ..evaluation import evaluate
from ..target import Target


def is_empty(value: Value) -> bool:
    return 0 in value.shape


def remove_empty_tensors(graph: Graph, target: Target) -> Graph:
    """No node of the result reads or makes a tensor with a fixed size of 0. Such an input or output is a constant."""
    empty = {value: _no_elements(value) for value in graph.inputs.values() if is_empty(value)}
    if empty:
        graph = dataclasses.replace(graph, constants={**graph.constants, **empty})
    return sweep_until_stable(graph, _remove_empty)


def isolate_empty_tensors(graph: Graph, may_be_zero: Callable[[Size], bool]) -> Graph:
    """Rewrite a graph for sizes that are 0 only in some runs.

    Afterwards a node with an empty operand has an empty result, is a `concat` or a scatter, or gives `fill_value`.
    """

    def isolate(b: Rewriter, node: Node) -> Replacement:
        sizes = (size for value in (*node.inputs, *node.outputs) for size in value.shape)
        return _simplified(b, node, may_be_zero) if any(map(may_be_zero, sizes)) else None

    return sweep(graph, isolate)


def fill_value(node: Node) -> Any:
    """Every element of the result of a node, such as a sum or a padding, whose operand is empty."""
    # A run refuses to take the extreme of no elements, even where that cannot be proved of a decomposition's sizes.
    if not node.op.startswith("reduce_") or node.op in ("reduce_log_sum_exp", "reduce_max", "reduce_min"):
        return node.options["value"] if node.op == "pad" else 0
    data_type = node.output.data_type
    nothing, options = Value((0,), data_type), {"axes": (0,), "keep_dimensions": False}
    reduction = Node(node.op, {"input": nothing}, options, (Value((), data_type),))
    return evaluate(reduction, [np.zeros(0, numpy_type(data_type))])[0].item()


def _no_elements(like: Value) -> Array:
    shape = [size if isinstance(size, int) else 1 for size in like.shape]
    return pack(np.zeros(shape, numpy_type(like.data_type)), like.data_type)


def _remove_empty(b: Rewriter, node: Node) -> Replacement:
    if all(map(is_empty, node.outputs)):
        return [b.constant(_no_elements(value), value.shape, value.data_type) for value in node.outputs]
    if not any(map(is_empty, (*node.inputs, *node.outputs))):
        return None
    if node.op == "concat":
        parts = [part for part in node.inputs if not is_empty(part)]
        return b.repeat(node, inputs=parts) if len(parts) > 1 else parts
    if node.op in ("scatter_elements", "scatter_nd"):
        return node.inputs[0]
    if node.op == "shape":
        return b.decompose(node)
    simpler = _simplified(b, node, lambda size: size == 0)
    if simpler is not None or len(node.outputs) > 1:
        return simpler
    return b.expand(b.scalar(fill_value(node), node.output.data_type), node.output.shape)


def _simplified(b: Rewriter, node: Node, may_be_zero: Callable[[Size], bool]) -> Replacement:
    """Take apart a node whose result may depend on its other operands, or be partly empty, while one is empty."""
    operands, options = node.operands, node.options
    match node.op:
        case "split":
            axis, corner = options["axis"], (0,) * len(node.output.shape)
            starts = itertools.accumulate(options["splits"], initial=0)
            pairs = zip(starts, node.outputs, strict=False)
            return [b.slice(node.inputs[0], replaced(corner, axis, start), value.shape) for start, value in pairs]
        case "gemm" if may_be_zero(operands["a"].shape[0 if options["a_transpose"] else 1]):
            return b.decompose(node)
        case "conv2d" | "conv_transpose2d" if "bias" in operands:
            bias = b.along(operands["bias"], options["input_layout"].index("c"), 4)
            return b.add(b.repeat(node, bias=None)[0], bias)
        case "gru" | "gru_cell" | "lstm" | "lstm_cell" if may_be_zero(features := operands["input"].shape[-1]):

            def with_a_feature(x: Value) -> Value:
                none = [0] * len(x.shape)
                return b.pad(x, none, [*none[1:], 1 - minimum(features, 1)])

            return b.repeat(node, input=with_a_feature(operands["input"]), weight=with_a_feature(operands["weight"]))
    return None
