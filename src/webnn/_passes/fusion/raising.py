"""The fusions for a browser, which make only operators of the spec. An engine in this process finds these itself."""

from __future__ import annotations

import numpy as np

from ..._graph.data_types import BITS
from ..._graph.nodes import Graph, Node, Value
from ..._graph.sizes import bounds, product
from ..driver import Replacement, Rewriter, first_of, on, sweep
from ..layers import scale_and_shift_of
from ..matching import either_way, made_by
from ..simplification import simplify
from ..target import Target
from .activations import fuse_gelu, fuse_hard_swish
from .integers import LONGEST_SUM

LEAST_GEMM_WEIGHT = 4096  # Elements. With a smaller weight, `gemm` saves nothing that can be measured.


def raise_operators(graph: Graph, target: Target) -> Graph:
    rules = {"gelu": [fuse_gelu], "hard_swish": [fuse_hard_swish], "gemm": [raise_product, absorb_bias]}
    raised = sweep(graph, first_of(*(rule for op, found in rules.items() if target.has(op) for rule in found)))
    return graph if raised is graph else simplify(raised, target)


def fold_batch_normalization(graph: Graph, target: Target) -> Graph:
    """Move a normalization into the filter and bias of the convolution before it. Browsers keep it apart."""

    @on("batch_normalization")
    def fold(b: Rewriter, node: Node) -> Replacement:
        conv = made_by(b, node.inputs[0], "conv2d")
        if not conv or node.output.data_type != "float32" or b.readers(conv.output) > 1:
            return None
        operands = [*conv.inputs[1:], *node.inputs[1:]]
        if not all(x in b.constants for x in operands) or b.readers(conv.operands["filter"]) > 1:
            return None
        if node.options["axis"] != conv.options["input_layout"].index("c"):
            return None
        old = b.constants[conv.operands["filter"]]
        if target.loader and target.loader.stored_bytes(old) < old.nbytes:
            return None  # The filter is stored in fewer bits, which the new one would not be.
        parameters = {role: b.constants[x] for role, x in node.operands.items() if role != "input"}
        with np.errstate(all="ignore"):
            if "bias" in conv.operands:  # Adding a bias before the normalization is the same as lowering its mean.
                parameters["mean"] = parameters["mean"].astype(np.float64) - b.constants[conv.operands["bias"]]
            factors, terms = scale_and_shift_of(node, parameters)
            along_outputs = factors.reshape([-1 if x == "o" else 1 for x in conv.options["filter_layout"]])
            filter, bias = (old * along_outputs).astype(np.float32), terms.astype(np.float32)
        if not (np.isfinite(filter).all() and np.isfinite(bias).all()):
            return None
        return b.repeat(conv, filter=b.array(filter), bias=b.array(bias))

    return sweep(graph, fold)


def keep_sums_in_floats(graph: Graph, target: Target) -> Graph:
    """A product of whole numbers is whole, so a cast to int32 and back, with its guards, does nothing.

    Dynamically quantized models have that after every product, since WebNN multiplies only floats.
    """

    def is_whole(b: Rewriter, value: Value) -> bool:
        node = made_by(b, value, "dequantize_linear")
        expand = node and made_by(b, node.inputs[1], "expand")
        scales = node and b.data(expand.inputs[0] if expand else node.inputs[1])
        return bool(node and BITS[node.inputs[0].data_type] <= 8 and scales is not None and np.all(scales == 1))

    @on("cast")
    def skip(b: Rewriter, node: Node) -> Replacement:
        inner = made_by(b, node.inputs[0], "cast")
        sums = inner and inner.output.data_type == "int32" and made_by(b, inner.inputs[0], "matmul")
        if not sums or not sums.output.data_type == node.output.data_type == "float32":
            return None
        fits = bounds(sums.inputs[0].shape[-1])[1] <= LONGEST_SUM
        return sums.output if fits and all(is_whole(b, x) for x in sums.inputs) else None

    return sweep(graph, skip)


@on("matmul")
def raise_product(b: Rewriter, node: Node) -> Replacement:
    """Chromium wants a weight with a row for each output, and is slow to transpose one as it builds."""
    x, weight = node.inputs
    data = b.data(weight)
    if data is None or data.ndim != 2 or data.size < LEAST_GEMM_WEIGHT or b.data(x) is not None:
        return None
    rows = b.shaped(x, [product(x.shape[:-1]), x.shape[-1]])
    return b.shaped(b.gemm(rows, b.transpose(weight), b_transpose=True), node.output.shape)


@on("add")
def absorb_bias(b: Rewriter, node: Node) -> Replacement:
    for result, bias in either_way(node):
        reshape = made_by(b, result, "reshape")
        gemm = made_by(b, reshape.inputs[0] if reshape else result, "gemm")
        if not gemm or "c" in gemm.operands or b.data(bias) is None or b.readers(result) > 1:
            continue
        if bias.shape == result.shape[-1:] == gemm.output.shape[-1:] and b.readers(gemm.output) <= 1:
            return b.shaped(b.repeat(gemm, c=bias, beta=1)[0], node.output.shape)
    return None
