"""Static quantization: int8 weights, and int8 activations whose ranges are measured on the user's data."""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from .._errors import ValidationError, subject
from .._graph.nodes import Graph, Node, Value
from .._passes.encoding import Encoding
from .._runtime.context import MLContext
from .batches import Batch, Spool, spooled
from .encodings import WEIGHT_STEPS, best_range, encoding_for
from .equalization import candidates, equalized
from .labels import excluded_labels, with_labels
from .placement import Placement
from .preparation import prepared
from .report import CalibrationReport, node_errors, output_errors
from .rounding import Rounding, given_encoding
from .running import is_finite, measuring_context, observed
from .statistics import Channels, Histogram

_LARGE_ERROR = 0.25  # An error that the user must hear of, even without having asked for a report.


def calibrated_graph(
    graph: Graph,
    batches: Iterable[Batch],
    exclude: Iterable[str] = (),
    report: Callable[[CalibrationReport], object] | None = None,
    like: MLContext | None = None,
) -> Graph:
    """The batches are read once. `like` is a context whose threads and isolation the measurements take."""
    graph = with_labels(graph)
    excluded = excluded_labels(graph, exclude)
    placement = Placement(prepared(graph, excluded), excluded)
    _check_layers(placement, excluded)
    with spooled(batches) as data, measuring_context(like) as context:
        channels = {value: Channels(layers[0].axis, len(data)) for value, layers in candidates(placement).items()}
        for arrays in observed(context, placement.graph, channels, data):
            for value, array in arrays.items():
                channels[value].add(array)
        equalized_graph, headroom = equalized(placement, channels, excluded)
        placement = Placement(equalized_graph, excluded)
        rounding = _measured_rounding(context, placement, data, headroom)
        result = _with_conditions(rounding().graph(), graph)
        errors = output_errors(context, graph, result, data)
        if report:
            report(CalibrationReport(len(data), errors, node_errors(context, placement, rounding(), data)))
        elif errors[worst := max(errors, key=errors.__getitem__)] > _LARGE_ERROR:
            logging.getLogger("webnn").warning(
                f"quantize: output {worst!r} has an error of {errors[worst]:.0%} on the calibration data. "
                "Pass report=print to see the most sensitive nodes, and exclude= to leave them out"
            )
    return result


def _check_layers(placement: Placement, excluded: frozenset[str]) -> None:
    if not placement.layers:
        raise ValidationError(
            "quantize: there is nothing to calibrate: no convolution or matrix product has a constant weight of floats "
            f"that is not quantized already{' or excluded' if excluded else ''}"
        )
    for node, layer in placement.layers.items():
        for role, data in (("weight", layer.weight), ("bias", layer.bias)):
            if data is not None and not is_finite(data):
                where = subject(node.op, node.label)
                raise ValidationError(f"quantize: the {role} of {where} holds a NaN or an infinity")


def _measured_rounding(
    context: MLContext, placement: Placement, data: Spool, headroom: Mapping[Value, float]
) -> Callable[[], Rounding]:
    """Measure the ranges and the means. The result makes a new `Rounding` at each call, since each builds one graph."""
    histograms, partners = {value: Histogram() for value in placement.rounded}, placement.rectified_terms()
    biased = {node: (x.input, x.axis) for node, x in placement.layers.items() if x.is_correctable}
    channels = {(value, axis): Channels(axis, len(data)) for value, axis in biased.values()}
    for arrays in observed(context, placement.graph, histograms, data):
        for value, array in arrays.items():
            other = arrays.get(partners[value]) if value in partners else None
            histograms[value].add(array if other is None else np.maximum(array, np.minimum(-other, 0)))
        for (value, _), summary in channels.items():
            if value in arrays:
                summary.add(arrays[value])
    encodings: dict[Value, Encoding] = {}
    for value, group in placement.rounded.items():
        if value is group[0]:
            encodings |= _encodings(placement, {x: histograms[x] for x in group}, headroom)
    means = {node: channels[key].mean for node, key in biased.items()}
    return functools.partial(Rounding, placement, encodings, means, _largest_weight())


def _largest_weight() -> int:
    """On a processor whose quickest kernel saturates, weights give up one bit so that they run there exactly."""
    from .._backends.ort import probes

    return probes.SAFE_WEIGHT if probes.behavior().saturates else WEIGHT_STEPS


def _encodings(
    placement: Placement, group: Mapping[Value, Histogram], headroom: Mapping[Value, float]
) -> dict[Value, Encoding]:
    """One encoding for the tensors that share it, except that one which is quantized already keeps its own."""
    graph = placement.graph
    given = {x: found for x in group if (found := given_encoding(placement.producers.get(x), graph.constants))}
    if len(set(given.values())) == 1 and all(x in given or placement.is_copy(x) for x in group):
        return dict.fromkeys(group, next(iter(given.values())))
    # The largest values of an output are often the answer, as in a map of scores, so they are not clipped.
    low, high = best_range(list(group.values()), may_clip=set(graph.outputs.values()).isdisjoint(group))
    wider = max(headroom.get(x, 1) for x in group)
    return dict.fromkeys(group, encoding_for(low * wider, high * wider)) | given


def _with_conditions(graph: Graph, original: Graph) -> Graph:
    """Rewrites drop the checks on dynamic sizes. Give each back to a node with its label, or else to the last one."""
    positions = {node.label: number for number, node in enumerate(graph.nodes)}
    nodes: list[Node] = list(graph.nodes)
    for node in original.nodes:
        at = positions.get(node.label, -1)
        if lost := tuple(pair for pair in node.conditions if pair not in nodes[at].conditions):
            nodes[at] = dataclasses.replace(nodes[at], conditions=nodes[at].conditions + lost)
    return dataclasses.replace(graph, nodes=nodes)
