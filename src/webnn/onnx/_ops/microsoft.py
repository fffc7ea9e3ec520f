"""Converters for the fused activations, products and normalizations of the domain com.microsoft."""

from __future__ import annotations

import functools

from ..._graph.conditions import divides, equal
from ..._graph.sizes import Shape
from .._registry import MICROSOFT, converts
from .._tensor import ImportBuilder, Operand, Tensor, Unsupported
from .elementwise import gelu
from .matrix import as_matrices
from .normalization import layer_normalization, rms_normalization


def assume_shape(b: ImportBuilder, name: str, x: Operand, shape: Shape) -> None:
    """Require a shape, so that a later broadcast or reshape cannot hide a malformed input."""
    complaint = f"its {name} has shape {list(x.shape)}, not {list(shape)}"
    b.assume(len(x.shape) == len(shape), complaint)
    for size, expected in zip(x.shape, shape, strict=True):
        b.assume(equal(size, expected), complaint)


def wide_sum(b: ImportBuilder, *terms: Operand | None) -> Operand:
    """Add the terms that are not None, in float32, because a fused kernel rounds to float16 only at its end."""
    return functools.reduce(b.add, [b.to(term, "float32") for term in terms if term is not None])


@converts("Gelu", "BiasGelu", domain=MICROSOFT)
def _bias_gelu(b: ImportBuilder, x: Tensor, bias: Tensor | None = None) -> Operand:
    return b.to(b.gelu(wide_sum(b, x, bias)), x.data_type)


@converts("FastGelu", domain=MICROSOFT)
def _fast_gelu(b: ImportBuilder, x: Tensor, bias: Tensor | None = None) -> Operand:
    return b.to(gelu(b, b.adopt(wide_sum(b, x, bias)), approximate="tanh"), x.data_type)


@converts("QuickGelu", domain=MICROSOFT)
def _quick_gelu(b: ImportBuilder, x: Tensor, *, alpha: float = 1.702) -> Operand:
    input = b.to(x, "float32")
    return b.to(b.mul(input, b.sigmoid(b.mul(input, b.like(alpha, input)))), x.data_type)


@converts("FusedMatMul", domain=MICROSOFT, note="not a transposed matrix times a vector")
def _fused_matmul(
    b: ImportBuilder,
    x: Tensor,
    y: Tensor,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Operand:
    if (transBatchA or transBatchB) and not x.rank == y.rank >= 3:
        raise Unsupported("it transposes batches, which needs inputs of one rank, at least 3")
    if transA and x.rank > 1 and y.rank == 1:
        raise Unsupported("ONNX Runtime's product of a transposed matrix and a vector is not the usual one")

    def arranged(operand: Tensor, transposed: int, rows_first: int) -> Operand:
        order = list(range(operand.rank))
        if rows_first:
            order = [*order[1:-1], 0, order[-1]]
        if transposed:
            order[-2:] = reversed(order[-2:])
        return b.permuted(b.to(operand, "float32"), order)

    result = as_matrices(b, arranged(x, transA, transBatchA), arranged(y, transB, transBatchB), b.matmul)
    return b.to(result if alpha == 1 else b.mul(result, b.like(alpha, result)), x.data_type)


def _with_skip(b: ImportBuilder, x: Tensor, skip: Tensor, bias: Tensor | None) -> Operand:
    """The skip may broadcast to the input, but not the input to the skip."""
    return b.shaped(wide_sum(b, x, skip, bias), x.shape)


@converts("SkipLayerNormalization", domain=MICROSOFT, note="not the mean and inverse deviation outputs")
def _skip_layer_normalization(
    b: ImportBuilder,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Operand | None]:
    total = _with_skip(b, x, skip, bias)
    result = layer_normalization(b, total, gamma, beta, epsilon=epsilon)
    return [b.to(result, x.data_type), None, None, b.to(total, x.data_type)]


@converts("SkipSimplifiedLayerNormalization", domain=MICROSOFT, note="not the mean and inverse deviation outputs")
def _skip_rms_normalization(
    b: ImportBuilder, x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Operand | None]:
    total = _with_skip(b, x, skip, bias)
    result = rms_normalization(b, total, gamma, epsilon=epsilon)
    return [b.to(result, x.data_type), None, None, b.to(total, x.data_type)]


@converts("GroupNorm", "SkipGroupNorm", domain=MICROSOFT, note="a skip only with channels last")
def _group_norm(
    b: ImportBuilder,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> list[Operand]:
    if activation not in (0, 1):
        raise Unsupported(f"its activation {activation} is unknown")
    if skip is not None and not channels_last:
        raise Unsupported("its skip is defined only for channels last")
    total = wide_sum(
        b, x, b.shaped(skip, [skip.shape[0], 1, 1, skip.shape[1]]) if skip and skip.rank == 2 else skip, bias
    )
    image = b.permuted(total, [0, 3, 1, 2]) if channels_last else total
    batch, channels, height, width = image.shape
    b.assume(divides(groups, channels), f"{channels} channels do not make {groups} groups")
    grouped = b.reshape(image, [batch, groups, channels // groups, height * width])
    normal = b.reshape(b.instance_normalization(grouped, epsilon=epsilon), image.shape)
    factor, shift = (b.to(b.shaped(vector, [channels, 1, 1]), "float32") for vector in (gamma, beta))
    result = b.add(b.mul(normal, factor), shift)
    result = b.mul(result, b.sigmoid(result)) if activation else result
    result = b.permuted(result, [0, 2, 3, 1]) if channels_last else result
    return [b.to(result, x.data_type), b.to(total, x.data_type)]
