"""Layers that normalize channels, which lie along axis 1."""

from __future__ import annotations

from typing import Any, ClassVar

from .._errors import ValidationError
from .._graph.sizes.public import plain_shape
from ._batching import has_batch
from ._module import Module, filled


class _ChannelNorm(Module):
    def __init__(self, num_features: int, eps: float, affine: bool, bias: bool, track_running_stats: bool) -> None:
        self.num_features, self.eps = num_features, eps
        self.weight = filled((num_features,), 1) if affine else None
        self.bias = filled((num_features,), 0) if affine and bias else None
        self.running_mean = filled((num_features,), 0) if track_running_stats else None
        self.running_var = filled((num_features,), 1) if track_running_stats else None

    def _by_statistics(self, x: Any, mean: Any, variance: Any) -> Any:
        return x.batch_normalization(mean, variance, scale=self.weight, bias=self.bias, epsilon=self.eps)


class _BatchNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, affine, bias, track_running_stats)

    def forward(self, x: Any) -> Any:
        if self.running_mean is not None:
            return self._by_statistics(x, self.running_mean, self.running_var)
        others = [0, *range(2, x.ndim)]
        return self._by_statistics(x, x.mean(others), x.var(others, correction=0))


class BatchNorm1d(_BatchNorm):
    """As `BatchNorm2d`, for [batch, channels] or [batch, channels, length]."""


class BatchNorm2d(_BatchNorm):
    """Normalizes each channel by its running statistics, or without those by the batch's; then scales and shifts."""


class _InstanceNorm(_ChannelNorm):
    _rank: ClassVar[int]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, affine, bias, track_running_stats)

    def forward(self, x: Any) -> Any:
        if not has_batch(self, x, self._rank):
            return self.forward(x.unsqueeze(0)).squeeze(0)
        if self.running_mean is not None:
            return self._by_statistics(x, self.running_mean, self.running_var)
        images = x if x.ndim == 4 else x.unsqueeze(2)
        result = images.instance_normalization(scale=self.weight, bias=self.bias, epsilon=self.eps)
        return result if x.ndim == 4 else result.squeeze(2)


class InstanceNorm1d(_InstanceNorm):
    """As `InstanceNorm2d`, for signals."""

    _rank = 3


class InstanceNorm2d(_InstanceNorm):
    """Normalizes each channel of each image, or with `track_running_stats` by those; then scales and shifts."""

    _rank = 4


class GroupNorm(Module):
    """Normalizes each group of channels of each item, then scales and shifts each channel."""

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True, *, bias: bool = True
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValidationError(f"GroupNorm: num_groups={num_groups} must divide num_channels={num_channels}")
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.weight = filled((num_channels,), 1) if affine else None
        self.bias = filled((num_channels,), 0) if affine and bias else None

    def forward(self, x: Any) -> Any:
        if x.ndim < 2 or (isinstance(channels := plain_shape(x.shape)[1], int) and channels != self.num_channels):
            raise ValidationError(f"GroupNorm: the input has shape {list(x.shape)}, not {self.num_channels} channels")
        groups = x.reshape(x.shape[0], self.num_groups, self.num_channels // self.num_groups, -1)
        y, by_channel = groups.instance_normalization(epsilon=self.eps).reshape(x.shape), (-1, *[1] * (x.ndim - 2))
        y = y if self.weight is None else y.mul(self.weight.reshape(by_channel))
        return y if self.bias is None else y.add(self.bias.reshape(by_channel))
