"""A graph's inputs and outputs, in forms that the browser takes. The module converts to and from them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping

from ..._graph.data_types import FLOATS, FOUR_BIT, integer_range
from ..._graph.nodes import Graph, Node, Value, live_nodes
from ..._passes.driver import Rewriter
from .carriers import can_make, carriers, unpacks_weights
from .dimensions import fixed
from .empties import is_empty
from .limits import Support
from .ranges import Ranges, Span, holds

WIDE = ("int64", "uint64", "uint32")


def carry_inputs(graph: Graph, support: Support, ranges: Ranges, bound: int | None) -> tuple[Graph, dict[str, Span]]:
    """Declare inputs in other forms, followed by nodes that restore them.

    With a `bound`, wide integers are taken to lie within it. Also returns what is assumed of each input in that way.
    """
    allowed, inputs, nodes, spans = support.allowed("", "input"), dict(graph.inputs), list[Node](), {}
    for name, value in graph.inputs.items():
        data_type, origin = value.data_type, Node("input", {}, {}, (), name)
        if is_empty(value):
            continue
        if not allowed.min_rank <= len(value.shape) <= allowed.max_rank:
            inputs[name] = Value((math.prod(fixed(value)),), data_type)
            nodes.append(Node("reshape", {"input": inputs[name]}, {"new_shape": value.shape}, (value,), origin=origin))
        span = None if data_type in FLOATS else integer_range(data_type)
        # No browser casts from 4 bits, so such an input must suit its readers as it is.
        stuck = data_type in FOUR_BIT and any(support.misfit(node) for node in graph.nodes if value in node.inputs)
        if span and bound and data_type in WIDE:
            span = max(span[0], -bound), bound
        elif data_type in allowed.data_types and not stuck:
            continue
        if carrier := next((x for x in carriers(data_type, allowed.data_types) if not span or holds(x, span)), None):
            restored, inputs[name] = inputs[name], Value(inputs[name].shape, carrier)
            nodes.insert(0, Node("cast", {"input": inputs[name]}, {"data_type": data_type}, (restored,), origin=origin))
            ranges.known[inputs[name]] = span
            if span and span != integer_range(data_type):
                spans[name] = span
    return dataclasses.replace(graph, inputs=inputs, nodes=[*nodes, *graph.nodes]), spans


def carry_outputs(graph: Graph, support: Support, ranges: Ranges) -> Graph:
    """Convert outputs to other forms, and drop the empty ones."""
    allowed, outputs, b = support.allowed("", "output"), {}, _reopened(graph)
    for name, value in graph.outputs.items():
        if is_empty(value):
            continue
        result = value
        b.replacing = b.producer(value) or Node("output", {}, {}, (), name)
        if value.data_type not in allowed.data_types or not can_make(b, value, support):
            span = ranges.of(b, value)
            exact = (x for x in carriers(value.data_type, allowed.data_types) if span is None or holds(x, span))
            result = b.cast(result, next(exact, value.data_type))
        if not allowed.min_rank <= len(value.shape) <= allowed.max_rank:
            result = b.shaped(result, [math.prod(fixed(value))])
        outputs[name] = result
    return _closed(graph, b, outputs)


def separate_ends(graph: Graph, support: Support) -> Graph:
    """A browser refuses an output that is an input, a constant or another output, and an input that nothing reads."""
    b, outputs, constants = _reopened(graph), dict[str, Value](), set(graph.constants)
    for node in graph.nodes:  # Chromium folds the first two into constants, and the module the third.
        if node.inputs[0] in constants and (node.op in ("reshape", "transpose") or unpacks_weights(node, constants)):
            constants.add(node.output)
    for name, value in graph.outputs.items():
        if value in constants or b.producer(value) is None or value in outputs.values():
            b.replacing = Node("output", {}, {}, (), name)
            value = _copy(b, value, support)
        outputs[name] = value
    graph = _closed(graph, b, outputs)
    read = {value for node in graph.nodes for value in node.inputs}
    return dataclasses.replace(graph, inputs={name: value for name, value in graph.inputs.items() if value in read})


def _copy(b: Rewriter, x: Value, support: Support) -> Value:
    """Browsers have `identity` for few integer types."""
    copies = [b.identity(x)] if x.data_type in FLOATS else []
    copies += [b.cast(x, x.data_type), *([b.concat([x], 0)] if x.shape else []), b.reshape(x, x.shape)]
    return next((node.output for node in b.nodes[-len(copies) :] if not support.misfit(node)), copies[0])


def _reopened(graph: Graph) -> Rewriter:
    b = Rewriter(graph.constants)
    for node in graph.nodes:
        b.record(node)
    return b


def _closed(graph: Graph, b: Rewriter, outputs: Mapping[str, Value]) -> Graph:
    nodes, used = live_nodes(b.nodes, outputs.values())
    constants = {value: data for value, data in b.constants.items() if value in used}
    return dataclasses.replace(graph, constants=constants, nodes=nodes, outputs=outputs)
