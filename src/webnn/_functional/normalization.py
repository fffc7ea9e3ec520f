"""Normalizations over the last axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import ValidationError
from .._graph.sizes.public import plain_shape
from .calling import call, tensors

FLOAT32_EPSILON = float(np.finfo(np.float32).eps)


def layer_norm(
    input: Any, normalized_shape: Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    """Normalize the last axes, whose sizes are `normalized_shape`, to mean 0 and variance 1; then scale and shift."""
    x, weight, bias = tensors(input, weight, bias)
    axes = _last_axes("layer_norm", x, normalized_shape)
    return x.layer_normalization(scale=weight, bias=bias, axes=axes, epsilon=eps)


def rms_norm(input: Any, normalized_shape: Sequence[int], weight: Any = None, eps: float | None = None) -> Any:
    """Divide by the root mean square of the last axes, then scale. `eps` is by default float32's epsilon."""
    x, weight = tensors(input, weight)
    axes, epsilon = _last_axes("rms_norm", x, normalized_shape), FLOAT32_EPSILON if eps is None else eps
    if weight is not None and plain_shape(weight.shape) != plain_shape(x.shape[axes[0] :]):
        raise ValidationError(f"rms_norm: weight has shape {list(weight.shape)}, not {list(x.shape[axes[0] :])}")
    if len(axes) == 1:
        return call("rms_normalization", x, scale=weight, epsilon=epsilon)
    normalized = call("rms_normalization", x.flatten(axes[0]), epsilon=epsilon).reshape(x.shape)
    return normalized if weight is None else normalized.mul(weight)


def _last_axes(what: str, x: Any, sizes: int | Sequence[int]) -> list[int]:
    wanted = plain_shape(tuple(sizes) if isinstance(sizes, Sequence) else (sizes,))
    first = x.ndim - len(wanted)
    if not wanted or plain_shape(x.shape[first:]) != wanted:
        raise ValidationError(f"{what}: the input's shape, {list(x.shape)}, must end in {list(wanted)}")
    return list(range(first, x.ndim))
