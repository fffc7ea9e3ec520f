"""Optimizing and legalizing a graph for a browser, and listing what still exceeds the browser's limits."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from .._errors import subject
from .._graph.data_types import integer_range
from .._graph.nodes import Graph, Node, Value
from .._graph.sizes import Dimension, Size
from .._operators.definition import OPERATORS
from .._passes.decomposition import decompose_composites, without_composites
from .._passes.driver import reopen
from .._passes.fusion.raising import fold_batch_normalization, keep_sums_in_floats, raise_operators
from .._passes.legalization.empty_tensors import is_empty, isolate_empty_tensors, remove_empty_tensors
from .._passes.legalization.graph_io import WIDE_INTEGERS, input_range, separate_inputs_and_outputs
from .._passes.legalization.scales import make_scales_positive
from .._passes.pipeline import Pass, legalize, optimize, run_passes
from .._passes.ranges import Range, Ranges
from .._passes.simplification import simplify
from .._passes.specialization import dynamic_dimensions, specialize
from .._passes.target import Support, Target, ViolationKind
from .compression import Compressor
from .dimensions import least_useful_sizes, parse_dims, with_dims, zero_test
from .on_load import OnLoad
from .quantized_activations import with_layout_for_integers

# The bounds that `run` may hold wide integer inputs to, in the order tried. Tighter ones leave room for arithmetic, and
# the last still admits the tokens of any vocabulary.
_INPUT_BOUNDS = (2**31 - 1, 2**24, 2**20)
# The bounds that `run` may hold dimensions to. With the last, the product of two sizes still fits in 32 bits.
_SIZE_LIMITS = (2**24, 2**15)

# The kernels for these operators read weights in a form of their own, which would be a second copy in the download.
REPACKING = ("blockwise_matmul", "blockwise_gather")
_ANY_BACKEND = Target("export", {name: Support() for name in OPERATORS if name not in REPACKING})
_FIRST_PASSES: list[Pass] = [decompose_composites, remove_empty_tensors, simplify, make_scales_positive]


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
    declared: Graph  # The user's graph, with the sizes and bounds of the export. Runs are checked against it.
    common: Graph  # What every back end starts from. It has the weights as they are stored.
    graph: Graph  # What WebNN gets. It drops unneeded inputs and outputs, and may retype or reshape the others.
    on_load: OnLoad
    may_be_zero: Callable[[Size], bool]
    input_ranges: Mapping[str, Range]  # The bounds that `run` must check, because legalization relied on them.
    size_limits: Mapping[str, int]  # The upper bounds on dimensions that `run` must check, for the same reason.
    problems: list[Problem]

    @property
    def inputs(self) -> Mapping[str, Value]:
        return self.declared.inputs

    @property
    def outputs(self) -> Mapping[str, Value]:
        return self.declared.outputs

    def output_ranges(self) -> dict[str, Range]:
        """Bounds on wide integer outputs, so that a kept tensor can feed a bounded input without being read back."""
        b, ranges = reopen(self.graph), Ranges()
        wide = (name for name in self.graph.outputs if self.outputs[name].data_type in WIDE_INTEGERS)
        found = {name: ranges.of(b, self.graph.outputs[name]) for name in wide}
        return {name: x for name, x in found.items() if x and max(-x[0], x[1]) <= _INPUT_BOUNDS[0]}


def for_browser(
    source: Graph, dims: object, target: Target, on_load: OnLoad | None = None, compressor: Compressor | None = None
) -> BrowserGraph:
    """Optimize and legalize a graph for a browser. The graphs of one export share `on_load` and `compressor`."""
    on_load = on_load or OnLoad()
    declared, target = with_dims(source, parse_dims(dims)), _with_on_load_operators(target, on_load)
    common = _common_form(declared, dataclasses.replace(_ANY_BACKEND, loader=on_load))
    if compressor:
        common = compressor.compress_weights(common)
    else:
        on_load.store_outputs_first(common)
    target = with_layout_for_integers(common, target)
    graph = _optimized(specialize(common, least_useful_sizes(declared)), target, on_load)

    def attempt(bound: int | None, size_limits: Mapping[str, int]) -> BrowserGraph:
        known = dynamic_dimensions(graph)
        sizes = {name: Dimension(name, known[name].min_size or 0, most) for name, most in size_limits.items()}
        bounded, may_be_zero = dataclasses.replace(target, input_bound=bound), zero_test(declared)
        legal = legalize(isolate_empty_tensors(specialize(graph, sizes), may_be_zero), bounded)
        legal = run_passes(isolate_empty_tensors(legal, may_be_zero), bounded, [separate_inputs_and_outputs])
        ranges, problems = _input_ranges(declared, legal, bounded), list(_problems(legal, bounded))
        return BrowserGraph(declared, common, legal, on_load, may_be_zero, ranges, size_limits, problems)

    plain, choices = attempt(None, {}), _bounds_to_try(graph)
    if not plain.problems or not choices:
        return plain
    tightest = attempt(*choices.pop())  # Take the loosest bounds that leave no more problems than the tightest do.
    looser = itertools.chain([plain], itertools.starmap(attempt, choices))
    return next((x for x in looser if len(x.problems) <= len(tightest.problems)), tightest)


def _with_on_load_operators(browser: Target, on_load: OnLoad) -> Target:
    """The exported module adds to what a browser can do: it makes constants from sizes, and from other constants."""
    from_sizes = dict.fromkeys(("range", "_size_vector"), Support({"output": browser.allowed_tensor("constant")}))
    return dataclasses.replace(browser, operators={**browser.operators, **from_sizes}, loader=on_load)


def _common_form(graph: Graph, target: Target) -> Graph:
    if any(is_empty(value) for node in graph.nodes for value in (*node.inputs, *node.outputs)):
        graph = without_composites(graph)
    return run_passes(graph, target, [*_FIRST_PASSES, fold_batch_normalization])


def _optimized(graph: Graph, target: Target, on_load: OnLoad) -> Graph:
    graph = run_passes(graph, target, [*_FIRST_PASSES, keep_sums_in_floats, on_load.expand_weights])
    return run_passes(optimize(graph, target), target, [raise_operators])


def _bounds_to_try(graph: Graph) -> list[tuple[int | None, dict[str, int]]]:
    """Bounds on the values of inputs, with limits on the dimensions that have none. The tightest come last."""
    has_wide_inputs = any(value.data_type in WIDE_INTEGERS for value in graph.inputs.values())
    unbounded = [x for x in dynamic_dimensions(graph).values() if x.max_size is None]
    limits = [{x.name: max(most, x.min_size or 0) for x in unbounded} for most in _SIZE_LIMITS] if unbounded else []
    return list(itertools.product([None, *_INPUT_BOUNDS * has_wide_inputs], [{}, *limits]))[1:]


def _input_ranges(declared: Graph, graph: Graph, target: Target) -> dict[str, Range]:
    ranges = {}
    for name, value in graph.inputs.items():
        data_type = declared.inputs[name].data_type
        assumed = input_range(data_type, target)
        if assumed and value.data_type != data_type and assumed != integer_range(data_type):
            ranges[name] = assumed
    return ranges


def _problems(graph: Graph, target: Target) -> Iterator[Problem]:
    """What the target refuses, with at most one problem for each of the user's nodes."""
    reported: set[Value | Node] = set()
    for node in graph.nodes:
        constants = (value for value in node.inputs if value in graph.constants)
        found = [target.violation(node), *(target.tensor_violation("constant", value) for value in constants)]
        origin = node.origin or node
        if (violation := next(filter(None, found), None)) and reported.isdisjoint(origin.outputs or [origin]):
            reported.update(origin.outputs or [origin])
            step = "" if origin.op == node.op else f"in the {node.op} that it needs, "
            yield Problem(subject(origin.op, origin.label), violation.kind, step + violation.message)
    for kind, values in (("input", graph.inputs), ("output", graph.outputs)):
        for name, value in values.items():
            if violation := target.tensor_violation(kind, value):
                yield Problem(f"{kind} {name!r}", violation.kind, violation.message)
