"""The order of the rewrites, the two ends of the graph, and the account of what could not be made to fit."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..._errors import subject
from ..._graph.data_types import FLOATS, FOUR_BIT, integer_range
from ..._graph.nodes import Graph, Node, Value, live_nodes
from ..._operators.operand import MLOperand, PlainOperand
from ..._rewrites.driver import Replacement, Rewriter, sweep
from ..._rewrites.fusion import fuse_layer_normalization
from ..._rewrites.guards import guard
from .carriers import carriers, retype, shorten_cast, unpacks_weights
from .dimensions import fix_dimensions, fixed
from .empties import is_empty, without_empties
from .folding import Folder
from .layout import to_layout
from .limits import Kind, Misfit, Support, roles
from .quirks import avoid_quirks
from .ranges import Ranges, Span, holds
from .ranks import rerank, shaped
from .substitutes import substitute

_MAX_SWEEPS = 32
# The bounds that `run` may hold wide integer inputs to, in the order tried. Tighter ones leave room for arithmetic, and
# the last still admits the tokens of any vocabulary.
_INPUT_BOUNDS = (2**31 - 1, 2**24, 2**20)
_WIDE = ("int64", "uint64", "uint32")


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
    graph = sweep(without_empties(declared), avoid_quirks)
    graph = sweep(sweep(graph, Folder(graph).fold), fuse_layer_normalization)
    if support.layout:
        graph = to_layout(graph, support.layout)
    best = _Fitter(support, None).fit(declared, graph)
    for bound in _INPUT_BOUNDS if any(value.data_type in _WIDE for value in graph.inputs.values()) else ():
        if best.problems and len((other := _Fitter(support, bound).fit(declared, graph)).problems) < len(best.problems):
            best = other
    return best


class _Fitter:
    """One attempt. With a `bound`, wide integer inputs are taken to lie within it."""

    def __init__(self, support: Support, bound: int | None) -> None:
        self._support, self._bound, self._ranges = support, bound, Ranges()
        self._spans: dict[str, Span] = {}

    def fit(self, declared: Graph, graph: Graph) -> Fitted:
        graph = self._settled(self._with_inputs(graph))
        graph = self._settled(sweep(graph, self._guard))  # Not first, because decompositions need guards too.
        graph = _with_own_outputs(self._settled(self._with_outputs(graph)), self._support)
        spans = {name: span for name, span in self._spans.items() if name in graph.inputs}
        return Fitted(declared.inputs, declared.outputs, graph, spans, list(self._problems(graph)))

    def _settled(self, graph: Graph) -> Graph:
        """Odd limits can set two rewrites against each other. What is left over then is reported like any misfit."""
        for _ in range(_MAX_SWEEPS):
            self._folder = Folder(graph)
            graph, before = sweep(graph, self._rewrite), graph
            if graph is before:
                break
        return graph

    def _rewrite(self, b: Rewriter, node: Node) -> Replacement:
        support, ranges = self._support, self._ranges
        if unpacks_weights(node, bool(node.inputs) and b.data(node.inputs[0]) is not None):
            return None
        misfit = support.misfit(node) or self._stranded(b, node)
        if folded := self._folder.fold(b, node, needed=misfit is not None):
            return folded
        if node.op == "cast" and (shorter := shorten_cast(b, node, support, ranges)):
            return shorter
        if misfit is None or misfit.kind == "size":
            return None
        if misfit.kind == "rank" and node.op == "reshape":
            inner = b.producer(node.inputs[0])
            return shaped(b, b.operands(node)["input"], fixed(node.output)) if inner and inner.op == "reshape" else None
        if misfit.kind == "rank":
            return rerank(b, node) or substitute(b, node)
        if misfit.kind == "data type" and node.op != "cast":
            return retype(b, node, misfit.role, support, ranges) or substitute(b, node)
        return substitute(b, node)

    def _guard(self, b: Rewriter, node: Node) -> Replacement:
        """Keep our answers where the spec has none. Browsers clamp indices themselves."""
        if node.op == "cast":
            return None if holds(node.output.data_type, self._ranges.of(b, node.inputs[0])) else guard(b, node)
        # The divisions in a decomposition are by sizes.
        return guard(b, node) if node.op == (node.origin or node).op == "div" else None

    def _stranded(self, b: Rewriter, node: Node) -> Misfit | None:
        """An operand of a type that this node takes, but that the browser has no way to make."""
        lacking = (role for role, value in roles(node) if role in node.operands and not self._can_make(b, value))
        return next((Misfit("data type", role, "") for role in lacking), None)

    def _can_make(self, b: Rewriter, value: Value) -> bool:
        if b.data(value) is not None:
            return value.data_type in self._support.allowed("", "constant").data_types
        node = b.producer(value)
        if node is None or node.op != "cast" or unpacks_weights(node, b.data(node.inputs[0]) is not None):
            return True
        return value.data_type in self._support.allowed("cast", "output").data_types

    def _with_inputs(self, graph: Graph) -> Graph:
        """Declare each input in a form that the browser takes, followed by nodes that restore it."""
        allowed, inputs, nodes = self._support.allowed("", "input"), dict(graph.inputs), []
        for name, value in graph.inputs.items():
            data_type, shape = value.data_type, fixed(value)
            if is_empty(value):
                continue
            if not allowed.min_rank <= len(shape) <= allowed.max_rank:
                inputs[name] = Value((math.prod(shape),), data_type)
                nodes.append(Node("reshape", {"input": inputs[name]}, {"new_shape": shape}, (value,), name))
            full = None if data_type in FLOATS else integer_range(data_type)
            # No browser casts from 4 bits, so such an input must suit its readers as it is.
            stuck = data_type in FOUR_BIT and any(self._support.misfit(x) for x in graph.nodes if value in x.inputs)
            if full and self._bound and data_type in _WIDE:
                full = self._spans[name] = max(full[0], -self._bound), self._bound
            elif data_type in allowed.data_types and not stuck:
                continue
            for carrier in [x for x in carriers(data_type, allowed.data_types) if not full or holds(x, full)][:1]:
                restored, inputs[name] = inputs[name], Value(inputs[name].shape, carrier)
                self._ranges.known[inputs[name]] = full
                nodes.insert(0, _restoring(inputs[name], restored, name))
            if inputs[name].data_type == data_type:
                self._spans.pop(name, None)
        return dataclasses.replace(graph, inputs=inputs, nodes=[*nodes, *graph.nodes])

    def _with_outputs(self, graph: Graph) -> Graph:
        """Convert each output to a form that the browser gives. The module converts it back."""
        allowed, outputs, b = self._support.allowed("", "output"), {}, _reopened(graph)
        for name, value in graph.outputs.items():
            if is_empty(value):
                continue
            result: MLOperand = PlainOperand(b, value)
            b._replacing = b.producer(value) or Node("identity", {}, {}, (), name)
            if value.data_type not in allowed.data_types or not self._can_make(b, value):
                span = self._ranges.of(b, value)
                exact = (x for x in carriers(value.data_type, allowed.data_types) if span is None or holds(x, span))
                result = b.cast(result, next(exact, value.data_type))
            if not allowed.min_rank <= len(value.shape) <= allowed.max_rank:
                result = shaped(b, result, [math.prod(fixed(value))])
            outputs[name] = result._value
        return _closed(graph, b, outputs)

    def _problems(self, graph: Graph) -> Iterator[Problem]:
        support, told = self._support, set[Value | Node]()
        for node in graph.nodes:
            constants = [value for value in node.inputs if value in graph.constants]
            if unpacks_weights(node, bool(constants)):
                misfit = support.tensor_misfit("", "constant", node.output)
            else:
                found = (support.tensor_misfit("", "constant", value) for value in constants)
                misfit = support.misfit(node) or next(filter(None, found), None)
            origin = node.origin or node
            if misfit and told.isdisjoint(origin.outputs or [origin]):  # Once for each of the user's nodes.
                told.update(origin.outputs or [origin])
                step = "" if origin.op == node.op else f"in the {node.op} that it needs, "
                yield Problem(subject(origin.op, origin.label), misfit.kind, step + misfit.message)
        for end, values in (("input", graph.inputs), ("output", graph.outputs)):
            for name, value in values.items():
                if misfit := support.tensor_misfit("", end, value):
                    yield Problem(f"{end} {name!r}", misfit.kind, misfit.message)


def _restoring(source: Value, target: Value, label: str) -> Node:
    return Node("cast", {"input": source}, {"data_type": target.data_type}, (target,), label)


def _with_own_outputs(graph: Graph, support: Support) -> Graph:
    """A browser refuses an output that is an input, a constant or another output, and an input that nothing reads."""
    b, outputs = _reopened(graph), dict[str, Value]()
    constants = set(graph.constants)
    for node in graph.nodes:  # Chromium folds these into constants.
        if node.op in ("reshape", "transpose") and node.inputs[0] in constants:
            constants.add(node.output)
    for name, value in graph.outputs.items():
        if value in constants or b.producer(value) is None or value in outputs.values():
            b._replacing, x = Node("identity", {}, {}, (), name), PlainOperand(b, value)
            copies = [
                b.identity(x),
                b.cast(x, x.data_type),
                *([b.concat([x], 0)] if x.shape else []),
                b.reshape(x, x.shape),
            ]
            fitting = (node.output for node in b._nodes[-len(copies) :] if not support.misfit(node))
            value = next(fitting, copies[0]._value)
        outputs[name] = value
    graph = _closed(graph, b, outputs)
    read = {value for node in graph.nodes for value in node.inputs}
    return dataclasses.replace(graph, inputs={name: value for name, value in graph.inputs.items() if value in read})


def _reopened(graph: Graph) -> Rewriter:
    b = Rewriter(graph.constants)
    for node in graph.nodes:
        b._record(node)
    return b


def _closed(graph: Graph, b: Rewriter, outputs: Mapping[str, Value]) -> Graph:
    nodes, used = live_nodes(b._nodes, outputs.values())
    constants = {value: data for value, data in graph.constants.items() if value in used}
    return dataclasses.replace(graph, constants=constants, nodes=nodes, outputs=outputs)
