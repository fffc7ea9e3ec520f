"""A graph as a browser will get it, and an account of what could not be brought within the browser's limits."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from .._errors import ValidationError, brief, check_dimension_names, listed, subject
from .._graph.data_types import integer_range
from .._graph.nodes import Graph, Node, Value
from .._graph.signature import Signature, evaluate_shape
from .._graph.sizes import MAX_DIMENSION, whole_number
from .._passes.decomposition import decompose_composites
from .._passes.legalization.data_types import is_unpacked_on_load
from .._passes.legalization.empty_tensors import remove_empty_tensors
from .._passes.legalization.graph_io import WIDE_INTEGERS, input_range, separate_inputs_and_outputs
from .._passes.pipeline import legalize, optimize, run_passes
from .._passes.ranges import Range
from .._passes.specialization import dynamic_dimensions, specialize
from .._passes.target import Target, ViolationKind

# The bounds that `run` may hold wide integer inputs to, in the order tried. Tighter ones leave room for arithmetic, and
# the last still admits the tokens of any vocabulary.
_INPUT_BOUNDS = (2**31 - 1, 2**24, 2**20)


@dataclass(frozen=True, slots=True)
class Problem:
    """A node, input or output that the browser will refuse."""

    subject: str
    kind: ViolationKind
    reason: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.reason}"


@dataclass(frozen=True, slots=True)
class BrowserGraph:
    """`graph` lacks the inputs and outputs that the browser has no use for, and may hold the rest in other forms."""

    inputs: Mapping[str, Value]  # As the caller sees them.
    outputs: Mapping[str, Value]
    graph: Graph
    target: Target
    input_ranges: Mapping[str, Range]  # The bounds that `run` must check, because legalization relied on them.
    problems: list[Problem]


def for_browser(source: Graph, dims: Mapping[str, int] | None, target: Target) -> BrowserGraph:
    declared = specialize(source, _fixed_sizes(source, {} if dims is None else dims))
    graph = optimize(run_passes(declared, target, [decompose_composites, remove_empty_tensors]), target)
    best = _legalized(declared, graph, target)
    has_wide_inputs = any(value.data_type in WIDE_INTEGERS for value in graph.inputs.values())
    for bound in _INPUT_BOUNDS:
        if has_wide_inputs and best.problems:
            bounded = _legalized(declared, graph, dataclasses.replace(target, input_bound=bound))
            best = min(best, bounded, key=lambda attempt: len(attempt.problems))
    return best


def _fixed_sizes(graph: Graph, dims: object) -> dict[str, int]:
    """A size for every dimension. It refuses the sizes that a run would refuse."""
    known = dynamic_dimensions(graph)
    if not isinstance(dims, Mapping):
        raise ValidationError(f"dims must map names of dimensions to sizes, not be {brief(dims)}")
    check_dimension_names("dims", dims, known)
    if missing := [name for name in known if name not in dims]:
        raise ValidationError(f"a browser needs fixed sizes, but dims gives none for {listed(missing)}")
    sizes = {
        name: whole_number(dims[name], f"dims[{name!r}]", dimension.min_size or 0, dimension.max_size or MAX_DIMENSION)
        for name, dimension in known.items()
    }
    Signature(graph).bind([evaluate_shape(value.shape, dict(sizes)) for value in graph.inputs.values()])
    return sizes


def _legalized(declared: Graph, graph: Graph, target: Target) -> BrowserGraph:
    graph = run_passes(legalize(graph, target), target, [separate_inputs_and_outputs])
    ranges = {}
    for name, value in graph.inputs.items():
        data_type = declared.inputs[name].data_type
        assumed = input_range(data_type, target)
        if assumed and value.data_type != data_type and assumed != integer_range(data_type):
            ranges[name] = assumed
    return BrowserGraph(declared.inputs, declared.outputs, graph, target, ranges, list(_problems(graph, target)))


def _problems(graph: Graph, target: Target) -> Iterator[Problem]:
    """At most one for each of the user's nodes."""
    reported: set[Value | Node] = set()
    for node in graph.nodes:
        is_unpacked = is_unpacked_on_load(node, graph.constants, target)
        constants = node.outputs if is_unpacked else [value for value in node.inputs if value in graph.constants]
        found = [
            None if is_unpacked else target.violation(node),
            *(target.tensor_violation("constant", value) for value in constants),
        ]
        origin = node.origin or node
        if (violation := next(filter(None, found), None)) and reported.isdisjoint(origin.outputs or [origin]):
            reported.update(origin.outputs or [origin])
            step = "" if origin.op == node.op else f"in the {node.op} that it needs, "
            yield Problem(subject(origin.op, origin.label), violation.kind, step + violation.message)
    for kind, values in (("input", graph.inputs), ("output", graph.outputs)):
        for name, value in values.items():
            if violation := target.tensor_violation(kind, value):
                yield Problem(f"{kind} {name!r}", violation.kind, violation.message)
