"""Measuring what quantization has cost: for each output, and for each node."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Mapping

import numpy as np

from .._errors import printable
from .._graph.data_types import Array
from .._graph.nodes import Graph, Node, Value
from .._passes.driver import Rewriter, map_operands
from .._runtime.context import MLContext
from .._tracing.trace import unused_name
from .batches import Spool
from .placement import Placement
from .rounding import Rounding
from .running import computing

SHOWN_NODES = 10
_SENSITIVITY_RUNS = 200  # Each node takes a run for each batch, so a large graph gets fewer batches.
_SENSITIVITY_BATCHES = 16


@dataclasses.dataclass(frozen=True)
class CalibrationReport:
    """How far a calibrated model is from the original, on the calibration data. `print` shows it as a table.

    An error is the root mean square of the difference over that of the original. For an output of integers it is the
    share of the elements that differ.
    """

    batches: int
    outputs: dict[str, float]  # The error of each output, by name.
    # By label, the error of the worst output if only that node is quantized. The most sensitive comes first.
    nodes: dict[str, float]

    def __str__(self) -> str:
        lines = []
        for heading, errors in (("output", self.outputs), ("most sensitive node", [*self.nodes.items()][:SHOWN_NODES])):
            lines += [f"{'error':>8}  {heading}", *(f"{x:8.2%}  {printable(name)}" for name, x in dict(errors).items())]
        return "\n".join(lines)


class _Error:
    """The error of one output, over any number of batches."""

    def __init__(self) -> None:
        self._wrong = self._total = 0.0
        self._is_float = True

    def add(self, expected: Array, actual: Array) -> None:
        self._is_float = expected.dtype.kind == "f"
        if not self._is_float:
            self._wrong += int(np.count_nonzero(expected != actual))
            self._total += expected.size
            return
        finite = np.isfinite(expected)  # An infinity that both have, as in a mask, is no error.
        if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True) or np.isnan(actual[finite]).any():
            self._wrong = math.inf
        wide = expected[finite].astype(np.float64)
        self._wrong += float(np.nansum(np.square(wide - actual[finite])))
        self._total += float(np.square(wide).sum())

    @property
    def value(self) -> float:
        share = self._wrong / self._total if self._total else math.inf if self._wrong else 0.0
        return math.sqrt(share) if self._is_float else share


def output_errors(context: MLContext, original: Graph, quantized: Graph, batches: Spool) -> dict[str, float]:
    errors = {name: _Error() for name in original.outputs}
    with (
        computing(context, original, original.outputs.values()) as run_original,
        computing(context, quantized, quantized.outputs.values()) as run_quantized,
    ):
        for batch in batches:
            expected, actual = run_original(batch), run_quantized(batch)
            for name, error in errors.items():
                error.add(expected[original.outputs[name]], actual[quantized.outputs[name]])
    return {name: error.value for name, error in errors.items()}


def node_errors(context: MLContext, placement: Placement, rounding: Rounding, batches: Spool) -> dict[str, float]:
    """The error that each node alone causes at the outputs.

    A graph for each node would take long to compile, so there are two for all. The first gives what quantizing each
    node adds to its result. The second is the float graph, with an input for that to be added to each of those results.
    """
    graph, nodes = placement.graph, collections.defaultdict[str, list[Node]](list)
    for node in (*placement.lookups, *placement.layers, *(x for x in placement.between if x in placement.results)):
        nodes[node.label].append(node)
    results = {node: placement.results.get(node, node.output) for found in nodes.values() for node in found}
    local, deviations = _with_deviations(placement, rounding, results)
    perturbed, names = _with_perturbations(graph, results)
    errors = {label: {name: _Error() for name in graph.outputs} for label in nodes}
    count = min(max(_SENSITIVITY_RUNS // len(nodes), 1), _SENSITIVITY_BATCHES, len(batches))
    with (
        computing(context, local, deviations.values()) as run_local,
        computing(context, perturbed, perturbed.outputs.values()) as run,
    ):
        for number in range(count):
            batch = batches[number * len(batches) // count]
            found = run_local(batch)
            batch |= {names[node]: np.zeros_like(found[value]) for node, value in deviations.items()}
            expected = run(batch)
            for label, labelled in nodes.items():
                actual = run(batch | {names[node]: found[deviations[node]] for node in labelled})
                for name, value in perturbed.outputs.items():
                    errors[label][name].add(expected[value], actual[value])
    worst = {label: max(error.value for error in by_output.values()) for label, by_output in errors.items()}
    return dict(sorted(worst.items(), key=lambda pair: -pair[1]))


def _with_deviations(
    placement: Placement, rounding: Rounding, results: Mapping[Node, Value]
) -> tuple[Graph, dict[Node, Value]]:
    """The float graph with a quantized twin beside each node, and the differences between their results."""
    b, deviations = rounding.b, {}
    for node in placement.graph.nodes:
        b.record(node)

    def twin(node: Node, operands: Mapping[str, object]) -> Value:
        b.record(new := dataclasses.replace(node, operands=operands, outputs=(dataclasses.replace(node.output),)))
        return new.output

    def operand(node: Node, value: Value) -> Value:
        return rounding.round_trip(value, value) if placement.reads_rounded(node, value) else value

    for node, result in results.items():
        value = twin(node, {**map_operands(node, functools.partial(operand, node)), **rounding.constants_of(node)})
        if result is not node.output:
            value = twin(placement.producers[result], {"input": value})
        # The rounding of a result counts for the nodes that read it, unless they are in floats.
        readers = placement.readers[result]
        if node in placement.results and not all(x and placement.reads_rounded(x, result) for x in readers):
            value = rounding.round_trip(value, result)
        deviations[node] = b.sub(value, result)
    return b.finish(placement.graph.inputs, {str(i): x for i, x in enumerate(deviations.values())}), deviations


def _with_perturbations(graph: Graph, results: Mapping[Node, Value]) -> tuple[Graph, dict[Node, str]]:
    """The graph with a new input added to each of these results, and the names of those inputs."""
    b, inputs, names = Rewriter(graph.constants), dict(graph.inputs), dict[Node, str]()
    owners, sums = {value: node for node, value in results.items()}, dict[Value, Value]()
    for node in graph.nodes:
        b.record(node.reading(map_operands(node, lambda value: sums.get(value, value))))
        if owner := owners.get(node.output):
            name = names[owner] = unused_name(f"perturbation {len(names)}", inputs)
            inputs[name] = dataclasses.replace(node.output)
            sums[node.output] = b.add(node.output, inputs[name])
    return b.finish(inputs, {name: sums.get(value, value) for name, value in graph.outputs.items()}), names
