"""Evening out the channels of an activation, which all share one scale, at the expense of the weights that read them.

A channel is divided by a factor, and its weights are multiplied by it, so the float result stays the same. This is
cross-layer equalization where the layer before can take the factors, and SmoothQuant in a transformer.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._graph.data_types import Array
from .._graph.nodes import Graph, Node, Value
from .._passes.driver import Replacement, Rewriter, sweep
from .absorption import absorbed
from .encodings import STEPS, WEIGHT_STEPS
from .layers import Layer, as_layer
from .placement import Placement
from .statistics import Channels

# The powers of a channel's peak that are tried as its factor. At 1, a channel that the calibration data hardly
# reaches would have no room left for other data.
_STRENGTHS = (0.25, 0.5, 0.75)
_FLOORS = (0, 0.5)  # The quantiles of the peaks that are tried as the least one. The second evens out only outliers.
_MOST_HEADROOM = 2
_LEAST_PEAK = 2.0**-16  # As a share of the largest.
# The factor by which the squared error must fall, and that which also pays for a `mul`.
_LEAST_GAIN, _GAIN_WORTH_A_NODE = 1.2, 2


def candidates(placement: Placement) -> dict[Value, list[Layer]]:
    """The activations that are rounded only for layers with weights of their own, and those layers."""
    found = {}
    for value in dict.fromkeys(layer.input for layer in placement.layers.values()):
        readers = [node for node in placement.readers[value] if node and placement.reads_rounded(node, value)]
        layers = [placement.layers[node] for node in readers if node in placement.layers]
        own = all(len(placement.readers[x.node.operands[x.weight_role]]) == 1 for x in layers)
        is_quantized = (source := placement.producers.get(value)) and source.op == "dequantize_linear"
        if own and not is_quantized and len(layers) == len(readers) and len({x.axis for x in layers}) == 1:
            found[value] = layers
    return found


class _Choice(NamedTuple):
    factors: Array
    gain: float = 1  # How many times smaller the squared error of the layers' results is expected to be.
    headroom: float = 1  # How far other data is expected to go beyond the range of the calibration data.


def equalized(
    placement: Placement, statistics: Mapping[Value, Channels], excluded: Container[str]
) -> tuple[Graph, dict[Value, float]]:
    """The new graph, and the factor by which to widen the range of each tensor that was equalized."""
    layers = candidates(placement)
    inputs = {layer.node.output: value for value, found in layers.items() for layer in found}
    done: dict[Value, tuple[Value, _Choice] | None] = {}

    def divided(b: Rewriter, original: Value, x: Value) -> tuple[Value, _Choice] | None:
        choice, axis = _best_choice(statistics[original], layers[original]), statistics[original].axis
        inverses, only_for_layers = 1 / choice.factors, len(placement.readers[original]) == len(layers[original])
        if choice.gain > _LEAST_GAIN and only_for_layers and (new := absorbed(b, x, axis, inverses, None, excluded)):
            return new, choice
        if choice.gain < _GAIN_WORTH_A_NODE or original in placement.in_regions:
            return None
        vector = inverses.astype(np.float32).reshape(-1, *[1] * (len(x.shape) - axis - 1))
        return b.mul(x, b.array(vector)), choice

    def equalize(b: Rewriter, node: Node) -> Replacement:
        if (original := inputs.get(node.output)) is None or (layer := as_layer(node, b.constants)) is None:
            return None
        if original not in done:
            done[original] = divided(b, original, layer.input)
        if (found := done[original]) is None:
            return None
        weight = b.array(layer.weight * layer.along_inputs(found[1].factors.astype(np.float32)))
        return b.repeat(node, **{layer.input_role: found[0], layer.weight_role: weight})

    graph = sweep(placement.graph, equalize)
    return graph, {value: choice.headroom for value, choice in filter(None, done.values())}


def _best_choice(channels: Channels, layers: Sequence[Layer]) -> _Choice:
    """A channel may be quiet only by chance, and would be clipped once it was amplified.

    So each way to choose factors is cross-validated: it gets one half of the data, and is judged by the range that
    the other half then needs.
    """
    low, high = np.minimum(*channels.lows), np.maximum(*channels.highs)
    halves = [np.maximum(-x, y) for x, y in zip(channels.lows, channels.highs, strict=True)]
    if not all(x.any() for x in halves) or not np.isfinite(channels.mean_square).all():
        return _Choice(np.ones(len(low)))
    weights = [np.abs(layer.grouped(layer.weight)) for layer in layers]
    largest = [x.max(3) for x in weights]
    energy = sum(np.einsum("goik,goik->gi", x, x, dtype=np.float64).ravel() for x in weights)
    # The correction of a bias removes the error that the mean causes.
    variance = np.maximum(channels.mean_square - channels.mean**2, 0)
    powers = [variance if layer.is_correctable else channels.mean_square for layer in layers]

    def activation_error(factors: Array) -> float:
        return float((np.ptp([low / factors, high / factors]) / STEPS) ** 2 * np.sum(energy * factors**2))

    def weight_error(factors: Array) -> float:
        total = 0.0
        for weight, top, power in zip(weights, largest, powers, strict=True):
            by_group = factors.reshape(len(top), 1, -1)
            scales = (top * by_group.astype(np.float32)).max(2).astype(np.float64) / WEIGHT_STEPS
            total += weight.shape[3] * np.sum(scales**2 * (power.reshape(by_group.shape) / by_group**2).sum(2))
        return total

    best = _Choice(np.ones(len(low)))
    before = activation_error(best.factors) + weight_error(best.factors)
    for strength, floor in itertools.product(_STRENGTHS, _FLOORS) if before else ():
        factors = _factors(np.maximum(*halves), strength, floor)
        held_out = max(activation_error(_factors(peaks, strength, floor)) for peaks in halves)
        if (gain := before / (held_out + weight_error(factors))) > best.gain:
            headroom = np.sqrt(held_out / activation_error(factors))
            best = _Choice(factors, gain, float(np.clip(headroom, 1, _MOST_HEADROOM)))
    return best


def _factors(peaks: Array, strength: float, floor: float) -> Array:
    live = peaks[peaks > 0]
    least = max(np.quantile(live, floor), _LEAST_PEAK * live.max())
    factors: Array = (np.maximum(np.where(peaks > 0, peaks, np.median(live)), least) / np.median(live)) ** strength
    return factors
