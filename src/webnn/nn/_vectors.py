"""Modules that work on the last axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import ops
from .._errors import ValidationError
from .._functional.normalization import FLOAT32_EPSILON
from ._module import Module, filled
from ._parameter import Parameter


def linear(x: Any, weight: Any, bias: Any) -> Any:
    rows = x if len(x.shape) == 2 else x.reshape(-1, x.shape[-1])
    y = rows.gemm(weight, c=bias, b_transpose=True)
    return y if rows is x else y.reshape([*x.shape[:-1], weight.shape[0]])


class Linear(Module):
    """`x @ weight.T + bias`, on the last axis."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = Parameter([out_features, in_features])
        self.bias = Parameter([out_features]) if bias else None

    def forward(self, x: Any) -> Any:
        if not x.shape:
            raise ValidationError("Linear: the input is a scalar, but needs at least one axis")
        return linear(x, self.weight, self.bias)


class Embedding(Module):
    """Looks up rows of `weight`. As in `gather`, an index out of range is clamped.

    `padding_idx` matters only to training: its row is read from `weight` like any other.
    """

    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None) -> None:
        self.num_embeddings, self.embedding_dim, self.padding_idx = num_embeddings, embedding_dim, padding_idx
        self.weight = Parameter([num_embeddings, embedding_dim])

    def forward(self, indices: Any) -> Any:
        return self.weight.gather(indices)


class _Norm(Module):
    def __init__(self, normalized_shape: int | Sequence[int], eps: float, elementwise_affine: bool) -> None:
        self.normalized_shape = (
            tuple(normalized_shape) if isinstance(normalized_shape, Sequence) else (normalized_shape,)
        )
        self.eps = eps
        self.weight = filled(self.normalized_shape, 1) if elementwise_affine else None


class LayerNorm(_Norm):
    """Normalizes the last axes to mean 0 and variance 1, then scales and shifts."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine)
        self.bias = filled(self.normalized_shape, 0) if elementwise_affine and bias else None

    def forward(self, x: Any) -> Any:
        return ops.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    """Divides by the root mean square of the last axes, then scales. `eps` defaults to float32's epsilon."""

    def __init__(
        self, normalized_shape: int | Sequence[int], eps: float | None = None, elementwise_affine: bool = True
    ) -> None:
        super().__init__(normalized_shape, FLOAT32_EPSILON if eps is None else eps, elementwise_affine)

    def forward(self, x: Any) -> Any:
        return ops.rms_norm(x, self.normalized_shape, self.weight, self.eps)
