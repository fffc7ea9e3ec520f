"""Matrix products with constant weights, and the gates that follow them.

A `_linear` node multiplies the last axis of its input by a weight of [outputs, inputs], as PyTorch stores it.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._graph.nodes import Node, Value
from ..driver import Replacement, Rewriter, on
from ..matching import either_way, made_by, unreshaped


class Product(NamedTuple):
    """A `matmul` or `gemm` as `input @ weight + bias`, or with `weight.T`."""

    node: Node
    input: Value
    weight: Value
    is_transposed: bool

    def finished(self, b: Rewriter, result: Value) -> Value:
        result, bias = b.shaped(result, self.node.output.shape), self.node.operands.get("c")
        return result if bias is None else b.add(result, bias)


def as_product(b: Rewriter, node: Node) -> Product | None:
    (x, weight, *_), options = node.inputs, node.options
    if (
        node.output.data_type != "float32"
        or len(weight.shape) != 2
        or x.shape[-1] != weight.shape[-1 if options.get("b_transpose") else 0]
    ):
        return None
    if node.op == "gemm" and (options["a_transpose"] or options["alpha"] != 1 or options["beta"] != 1):
        return None
    source = unreshaped(b, x, 1)
    return Product(node, source if len(source.shape) > 1 else x, weight, options.get("b_transpose", False))


@on("gemm")
def fuse_linear(b: Rewriter, node: Node) -> Replacement:
    """Without a bias, `gemm` is only a way to transpose the weight, and the reshapes around it can go."""
    product = as_product(b, node)
    if not product or not product.is_transposed or "c" in node.operands or product.input is node.inputs[0]:
        return None
    output = Value((*product.input.shape[:-1], product.weight.shape[0]), "float32")
    return product.finished(b, b.fused("_linear", {"input": product.input, "weight": product.weight}, {}, output)[0])


@on("mul")
def fuse_silu(b: Rewriter, node: Node) -> Replacement:
    for x, gate in either_way(node):
        if (sigmoid := made_by(b, gate, "sigmoid")) and sigmoid.inputs == [x] and x.data_type == "float32":
            return b.fused("_silu", {"input": x}, {}, x)
    return None
