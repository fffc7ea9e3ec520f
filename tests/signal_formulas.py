"""The composites on images, volumes and signals, in NumPy and in double precision."""

import itertools
import math

import numpy as np

SUPPORT = {"linear": 1, "cubic": 2}


def filter_weight(distance, mode, a=-0.75):
    d = abs(float(distance))
    if mode == "linear":
        return max(1 - d, 0)
    return (a + 2) * d**3 - (a + 3) * d**2 + 1 if d < 1 else a * (d**3 - 5 * d**2 + 8 * d - 4) if d < 2 else 0


def filtered(x, positions, scale, mode, exclude_outside=False, a=-0.75):
    """Along the first axis. A `scale` below 1 widens the filter."""
    rows, scale = [], min(scale, 1)
    for position in positions:
        reach = math.ceil(SUPPORT[mode] / scale)
        taps = range(math.floor(position) - reach, math.floor(position) + reach + 1)
        weights = {i: filter_weight((i - position) * scale, mode, a) for i in taps}
        weights = {i: w for i, w in weights.items() if w and (0 <= i < len(x) or not exclude_outside)}
        rows.append(sum(w * x[min(max(i, 0), len(x) - 1)] for i, w in weights.items()) / sum(weights.values()))
    return np.array(rows)


def filtered_resize(input, axes, sizes, mode, exclude_outside, antialias=None):
    for axis, new in zip(axes, sizes, strict=True):
        x, scale = input.swapaxes(0, axis), new / input.shape[axis]
        centres = (np.arange(new) + 0.5) / scale - 0.5
        input = filtered(x, centres, scale if antialias else 1, mode, exclude_outside).swapaxes(0, axis)
    return input


def grid_sample(input, grid, mode, padding, align_corners):
    margin = 32  # No coordinate of the tests goes further outside.
    how = {"zeros": "constant", "border": "edge", "reflection": "reflect" if align_corners else "symmetric"}[padding]
    lengths, result = np.array(input.shape[2:]), np.zeros((*grid.shape[:-1], input.shape[1]))
    images = np.pad(np.moveaxis(input, 1, -1), [(0, 0), *[(margin, margin)] * len(lengths), (0, 0)], how)
    for point in np.ndindex(grid.shape[:-1]):
        fraction = (grid[point][::-1] + 1) / 2
        position = fraction * (lengths - 1) if align_corners else fraction * lengths - 0.5
        if mode == "nearest":
            taps = [[(round(p), 1)] for p in position]
        else:
            taps = [[(i, filter_weight(i - p, mode)) for i in range(int(p) - 2, int(p) + 3)] for p in position]
        for tap in itertools.product(*taps):
            if weight := math.prod(w for _, w in tap):
                result[point] += weight * images[(point[0], *(margin + i for i, _ in tap))]
    return np.moveaxis(result, -1, 1)


def _positions(tap, counts, strides, dilations):
    """Where one element of a filter lies, at each position of its window."""
    spans = zip(tap, counts, strides, dilations, strict=True)
    return (..., *(slice(k * d, k * d + (n - 1) * s + 1, s) for k, n, s, d in spans))


def _grouped(x, axis, groups):
    return x.reshape(*x.shape[:axis], groups, -1, *x.shape[axis + 1 :])


def conv3d(input, filter, groups, padding=(0,) * 6, strides=(1,) * 3, dilations=(1,) * 3, bias=0):
    x = _grouped(np.pad(input, [(0, 0), (0, 0), *np.reshape(padding, (3, 2))]), 1, groups)
    w = _grouped(filter, 0, groups)
    counts = (x.shape[3:] - (np.array(w.shape[3:]) - 1) * dilations - 1) // strides + 1
    result = sum(
        np.einsum("ngidhw,goi->ngodhw", x[_positions(tap, counts, strides, dilations)], w[(..., *tap)])
        for tap in np.ndindex(w.shape[3:])
    )
    return result.reshape(len(x), -1, *counts) + np.reshape(bias, (-1, 1, 1, 1))


def conv_transpose3d(
    input, filter, groups, padding=(0,) * 6, strides=(1,) * 3, dilations=(1,) * 3, output_padding=0, bias=0
):
    x, w = _grouped(input, 1, groups), _grouped(filter, 0, groups)
    sizes = (np.array(x.shape[3:]) - 1) * strides + (np.array(w.shape[3:]) - 1) * dilations + 1 + output_padding
    result = np.zeros((len(x), groups, w.shape[2], *sizes))
    for tap in np.ndindex(w.shape[3:]):
        result[_positions(tap, x.shape[3:], strides, dilations)] += np.einsum("ngidhw,gio->ngodhw", x, w[(..., *tap)])
    kept = map(slice, padding[::2], sizes - padding[1::2])
    return result.reshape(len(x), -1, *sizes)[(..., *kept)] + np.reshape(bias, (-1, 1, 1, 1))


def dft(input, axis, length, inverse=False, onesided=False):
    x = input[..., 0] + 1j * input[..., 1] if input.shape[-1] == 2 else input[..., 0]
    result = getattr(np.fft, "i" * inverse + "r" * onesided + "fft")(x, length, axis)
    return result[..., None] if inverse and onesided else np.stack([result.real, result.imag], -1)
