"""Matrix products with a weight."""

from __future__ import annotations

from typing import NamedTuple

from ..._graph.nodes import Graph, Node, Value
from ..driver import Replacement, Rewriter, on, sweep
from ..matching import is_plain_product, made_by, unreshaped
from ..target import Target

PRODUCTS = ("fully_connected", "blockwise_matmul")


class Product(NamedTuple):
    """A `matmul` or `gemm` as `input @ weight + bias`, or with `weight.T`."""

    node: Node
    input: Value
    weight: Value
    is_transposed: bool

    def finished(self, b: Rewriter, result: Value) -> Value:
        """Give the bare product the node's shape and its bias."""
        result, bias = b.shaped(result, self.node.output.shape), self.node.operands.get("c")
        return result if bias is None else b.add(result, bias)


def as_product(b: Rewriter, node: Node) -> Product | None:
    (x, weight, *_), is_transposed = node.inputs, node.options.get("b_transpose", False)
    if node.output.data_type != "float32" or len(weight.shape) != 2 or not is_plain_product(node):
        return None
    if x.shape[-1] != weight.shape[-1 if is_transposed else 0]:
        return None
    source = unreshaped(b, x, 1)
    return Product(node, source if len(source.shape) > 1 else x, weight, is_transposed)


@on("gemm")
def fuse_fully_connected(b: Rewriter, node: Node) -> Replacement:
    """Without a bias, `gemm` is only a way to transpose the weight, and the reshapes around it can go."""
    product = as_product(b, node)
    if not product or not product.is_transposed or "c" in node.operands or product.input is node.inputs[0]:
        return None
    return product.finished(b, b.fully_connected(product.input, product.weight))


def unwrap_products(graph: Graph, target: Target) -> Graph:
    """A composite product takes any rank, so it needs no reshapes to a matrix and back."""

    @on("reshape")
    def unwrap(b: Rewriter, node: Node) -> Replacement:
        product, (*outer, width) = made_by(b, node.inputs[0], *PRODUCTS), node.output.shape or (0,)
        inner = product and made_by(b, product.inputs[0], "reshape")
        if not product or not inner or b.readers(product.output) > 1 or width != product.output.shape[-1]:
            return None
        fits = outer and inner.inputs[0].shape == (*outer, inner.output.shape[-1])
        return b.repeat(product, input=inner.inputs[0]) if fits else None

    return sweep(graph, unwrap) if any(node.op in PRODUCTS for node in graph.nodes) else graph
