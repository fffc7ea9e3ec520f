"""The order of the rewrites, and the account of what could not be made to fit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..._errors import subject
from ..._graph.nodes import Graph, Node, Value
from ..._passes.driver import Replacement, Rewriter, first_of, sweep
from ..._passes.fusion.normalization import fuse_layer_normalization, fuse_scale_and_bias
from ..._passes.guards import guard
from .carriers import can_make, retype, shorten_cast, unpacks_weights
from .dimensions import fix_dimensions
from .empties import without_empties
from .ends import WIDE, carry_inputs, carry_outputs, separate_ends
from .folding import fold
from .layout import to_layout
from .limits import Kind, Misfit, Support, roles
from .quirks import avoid_quirks
from .ranges import Ranges, Span, holds
from .ranks import rerank
from .substitutes import substitute

_MAX_SWEEPS = 32
# The bounds that `run` may hold wide integer inputs to, in the order tried. Tighter ones leave room for arithmetic, and
# the last still admits the tokens of any vocabulary.
_INPUT_BOUNDS = (2**31 - 1, 2**24, 2**20)


@dataclass(frozen=True, slots=True)
class Problem:
    """A node, input or output that the browser will refuse."""

    subject: str
    kind: Kind
    reason: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.reason}"


@dataclass(frozen=True, slots=True)
class Fitted:
    """`graph` lacks the inputs and outputs that the browser has no use for, and may hold the rest in other forms."""

    inputs: Mapping[str, Value]  # As the caller sees them.
    outputs: Mapping[str, Value]
    graph: Graph
    spans: Mapping[str, Span]  # The inputs whose values must be checked, because the rewrites rely on these bounds.
    problems: list[Problem]


def fit(source: Graph, dims: Mapping[str, int] | None, support: Support) -> Fitted:
    declared = fix_dimensions(source, dims)
    graph = without_empties(declared)
    graph = sweep(sweep(graph, fold), first_of(fuse_layer_normalization, fuse_scale_and_bias))
    graph = sweep(graph, avoid_quirks)
    if support.layout:
        graph = to_layout(graph, support.layout)
    best = _attempt(declared, graph, support, None)
    for bound in _INPUT_BOUNDS if any(value.data_type in WIDE for value in graph.inputs.values()) else ():
        if best.problems and len((other := _attempt(declared, graph, support, bound)).problems) < len(best.problems):
            best = other
    return best


def _attempt(declared: Graph, graph: Graph, support: Support, bound: int | None) -> Fitted:
    ranges = Ranges()

    def keep_our_answers(b: Rewriter, node: Node) -> Replacement:
        """Where the spec has none. Browsers clamp indices themselves, and decompositions divide only by sizes."""
        if node.op == "cast":
            return None if holds(node.output.data_type, ranges.of(b, node.inputs[0])) else guard(b, node)
        return guard(b, node) if node.op == (node.origin or node).op == "div" else None

    graph, spans = carry_inputs(graph, support, ranges, bound)
    graph = sweep(_settled(graph, support, ranges), keep_our_answers)  # Not first: decompositions need guards too.
    graph = carry_outputs(_settled(graph, support, ranges), support, ranges)
    graph = separate_ends(_settled(graph, support, ranges), support)
    spans = {name: span for name, span in spans.items() if name in graph.inputs}
    return Fitted(declared.inputs, declared.outputs, graph, spans, list(_problems(graph, support)))


def _settled(graph: Graph, support: Support, ranges: Ranges) -> Graph:
    """Odd limits can set two rewrites against each other. What is left over then is reported like any misfit."""

    def mend(b: Rewriter, node: Node) -> Replacement:
        return ranges.passed_on(node, _mend(b, node, support, ranges))

    for _ in range(_MAX_SWEEPS):
        graph, before = sweep(graph, mend), graph
        if graph is before:
            break
    return graph


def _mend(b: Rewriter, node: Node, support: Support, ranges: Ranges) -> Replacement:
    """Bring a node one step nearer to what the browser takes."""
    if unpacks_weights(node, b.constants):
        return None
    # A type that this node takes is of no use if the browser has no way to make it.
    stranded = (role for role, value in roles(node) if role in node.operands and not can_make(b, value, support))
    misfit = support.misfit(node) or next((Misfit("data type", role, "") for role in stranded), None)
    if folded := fold(b, node, needed=misfit is not None):
        return folded
    if node.op == "cast" and (shorter := shorten_cast(b, node, support, ranges)):
        return shorter
    if misfit is None or misfit.kind == "size":
        return None
    if misfit.kind == "rank":
        return rerank(b, node) or substitute(b, node)
    if misfit.kind == "data type" and node.op != "cast":
        return retype(b, node, misfit.role, support, ranges) or substitute(b, node)
    return substitute(b, node)


def _problems(graph: Graph, support: Support) -> Iterator[Problem]:
    """At most one for each of the user's nodes."""
    told: set[Value | Node] = set()
    for node in graph.nodes:
        unpacks = unpacks_weights(node, graph.constants)
        constants = node.outputs if unpacks else [value for value in node.inputs if value in graph.constants]
        found = [
            None if unpacks else support.misfit(node),
            *(support.tensor_misfit("", "constant", x) for x in constants),
        ]
        origin = node.origin or node
        if (misfit := next(filter(None, found), None)) and told.isdisjoint(origin.outputs or [origin]):
            told.update(origin.outputs or [origin])
            step = "" if origin.op == node.op else f"in the {node.op} that it needs, "
            yield Problem(subject(origin.op, origin.label), misfit.kind, step + misfit.message)
    for end, values in (("input", graph.inputs), ("output", graph.outputs)):
        for name, value in values.items():
            if misfit := support.tensor_misfit("", end, value):
                yield Problem(f"{end} {name!r}", misfit.kind, misfit.message)
