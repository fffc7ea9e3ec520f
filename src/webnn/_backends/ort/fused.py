"""The CPU's kernels for the composites of language models, except attention. They are used only in float32."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._formats.onnx.emitter import MICROSOFT, Emitter
from ..._formats.onnx.networks import matmul_operands
from ..._formats.onnx.rules import is_float
from ..._graph.blocks import BLOCK_SIZES
from ..._graph.data_types import BITS, pack, unpack
from ..._graph.nodes import Node
from ..._passes.matching import never_empty
from .tables import kernel


@kernel("fully_connected")
def _fully_connected(e: Emitter, node: Node) -> str:
    return e(f"{MICROSOFT}.FusedMatMul", *matmul_operands(e, node), transB=1)


@kernel("rms_normalization")
def _rms_normalization(e: Emitter, node: Node) -> str:
    x, *scale = node.inputs
    factor = e[scale[0]] if scale else e.filled(x.shape[-1:], 1)
    return e("SimplifiedLayerNormalization", e[x], factor, axis=-1, epsilon=node.options["epsilon"])


def _has_rotary_kernel(node: Node) -> bool:
    """With its heads merged, the kernel takes a sequence of no tokens."""
    shape = node.output.shape
    return is_float(node) and never_empty(shape if len(shape) == 4 else shape[::2])


@kernel("rotary_embedding", when=_has_rotary_kernel)
def _rotary_embedding(e: Emitter, node: Node) -> str:
    x, cos, sin = (e[value] for value in node.inputs)
    return e(f"{MICROSOFT}.RotaryEmbedding", x, e.literal([0]), cos, sin, num_heads=node.options["heads"])


def _has_whole_zero_points(node: Node) -> bool:
    return "zero_point" not in node.operands or node.inputs[3].data_type != "float32"


def _has_blockwise_matmul(node: Node) -> bool:
    """In full precision only 4 bits with whole zero points are quick, and 8 bits never take float zero points."""
    weight = node.operands["weight"]
    is_narrow, is_whole = weight.data_type == "uint4", _has_whole_zero_points(node)
    is_quick = (is_narrow or is_whole) if node.options["reduced"] else (is_narrow and is_whole)
    return is_quick and weight.shape[2] in BLOCK_SIZES and isinstance(node.inputs[0].shape[-1], int)


@kernel("blockwise_matmul", when=_has_blockwise_matmul)
def _blockwise_matmul(e: Emitter, node: Node) -> str:
    x, weight = node.inputs[:2]
    names, layout = _blockwise(e, node, weight.shape[:2])
    # With int8 activations, onnxruntime 1.32 gives zeros unless it can prepack the scales.
    may_round = (node.options["reduced"] or e.target.reduced) and all(value in e.constants for value in node.inputs[1:])
    level = 4 if may_round else 0
    return e(f"{MICROSOFT}.MatMulNBits", e[x], *names, K=x.shape[-1], N=weight.shape[0], accuracy_level=level, **layout)


@kernel("blockwise_gather", when=lambda node: _has_whole_zero_points(node) and node.inputs[1].shape[2] in BLOCK_SIZES)
def _blockwise_gather(e: Emitter, node: Node) -> str:
    rows: Any = node.operands["weight"].shape[0]
    (table, *parameters), layout = _blockwise(e, node, (rows,))
    indices = e("Clip", e.converted(node.inputs[0], "int64"), e.literal(-rows), e.literal(rows - 1))
    return e(f"{MICROSOFT}.GatherBlockQuantized", table, indices, *parameters, **layout)


def _blockwise(e: Emitter, node: Node, outer: Any) -> tuple[list[str], dict[str, Any]]:
    """The inputs and attributes for a blockwise weight. The kernels take it as bytes, of shape [*outer, -1]."""
    _, weight, *parameters = node.inputs
    shape: Any = weight.shape[:2]
    names = [e.initializer(e.constants[weight].reshape(*outer, -1), "uint8")]
    for value in parameters:
        if value not in e.constants:
            names.append(e.reshaped(e[value], shape))
        elif value.data_type == "uint4" and shape[1] % 2:  # Each row of zero points must start on a new byte.
            rows = np.pad(unpack(e.constants[value], shape, "uint4").view(np.uint8), [(0, 0), (0, 1)])
            names.append(e.initializer(pack(rows, "uint4").reshape(shape[0], -1), "uint8"))
        else:
            element: Any = "float32" if value.data_type == "float32" else "uint8"
            names.append(e.initializer(e.constants[value].reshape(shape[0], -1), element))
    return names, {"bits": BITS[weight.data_type], "block_size": weight.shape[2]}
