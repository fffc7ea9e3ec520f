"""Our own ONNX translation of `scaled_dot_product_attention`, in place of the exporter's.

The exporter's takes only rank 4, averages the values where PyTorch gives zeros for a query that sees no key, and tests
the weights for NaN, which keeps the passes from fusing it.
"""

from __future__ import annotations

import math
from typing import Any

from onnxscript import opset18

from .._operators.composites.attention import SWAP_HEADS

op: Any = opset18


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,  # Any other rate is refused, as all random operators are.
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    def like(number: Any) -> Any:
        return op.CastLike(op.Constant(value_float=number) if isinstance(number, int | float) else number, query)

    rank, key_rank = len(query.shape), len(key.shape)
    if enable_gqa:
        key, value = _repeated(key, query), _repeated(value, query)
    factor = op.Reciprocal(op.Sqrt(like(_size(query, -1)))) if scale is None else like(scale)
    keys = op.Transpose(key, perm=[*range(key_rank - 2), key_rank - 1, key_rank - 2])
    scores, sees_nothing = op.MatMul(op.Mul(query, factor), keys), None
    if is_causal:
        rows, columns = (op.Range(0, _size(x, -2), 1) for x in (query, key))
        scores = op.Where(op.LessOrEqual(op.Unsqueeze(columns, [0]), op.Unsqueeze(rows, [1])), scores, like(-math.inf))
    if attn_mask is not None:
        bias = op.Where(attn_mask, like(0.0), like(-math.inf)) if attn_mask.dtype.name == "BOOL" else like(attn_mask)
        if missing := max(rank - len(attn_mask.shape), 0):
            bias = op.Unsqueeze(bias, list(range(missing)))
        scores, sees_nothing = op.Add(scores, bias), op.Equal(op.ReduceMax(bias, [-1]), like(-math.inf))
    result = op.MatMul(op.Softmax(scores, axis=-1), value)
    if sees_nothing is None:
        return result
    if {rank, key_rank, len(value.shape)} != {4}:
        return op.Where(sees_nothing, like(0.0), result)
    # A fused kernel has the heads after the positions, and so has the next layer. The transposes then cancel.
    sees_nothing, result = (op.Transpose(x, perm=SWAP_HEADS) for x in (sees_nothing, result))
    return op.Transpose(op.Where(sees_nothing, like(0.0), result), perm=SWAP_HEADS)


def _size(x: Any, axis: int) -> Any:
    return op.Gather(op.Shape(x), axis)


def _repeated(x: Any, query: Any) -> Any:
    """Repeat each head of a key or a value for its group of the query's heads."""
    heads, rest = op.Shape(query, start=-3, end=-2), op.Shape(x, start=-2)
    group = op.Div(heads, op.Shape(x, start=-3, end=-2))
    repeated = op.Expand(op.Unsqueeze(x, [-3]), op.Concat(op.Shape(x, end=-2), group, rest, axis=0))
    return op.Reshape(repeated, op.Concat(op.Shape(x, end=-3), heads, rest, axis=0), allowzero=1)
