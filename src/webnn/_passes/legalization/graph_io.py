"""A graph's inputs and outputs, in types and ranks that the target takes. Its caller converts to and from them."""

from __future__ import annotations

import dataclasses

from ..._graph.data_types import FLOATS, FOUR_BIT, DataType, integer_range
from ..._graph.descriptor import is_static
from ..._graph.nodes import Graph, Node, Value
from ..._graph.sizes import product
from ..driver import Rewriter, reopen
from ..ranges import Range, Ranges, fits
from ..target import Allowed, Target
from .data_types import can_produce, candidate_types
from .empty_tensors import is_empty
from .operators import legalize_operators

WIDE_INTEGERS = ("int64", "uint64", "uint32")


def input_range(data_type: DataType, target: Target) -> Range | None:
    """The values that an input of this type is taken to have."""
    if data_type in FLOATS:
        return None
    low, high = integer_range(data_type)
    bound = target.input_bound
    return (max(low, -bound), bound) if bound and data_type in WIDE_INTEGERS else (low, high)


def legalize_inputs(graph: Graph, target: Target, ranges: Ranges) -> Graph:
    """Declare inputs in other forms, followed by nodes that restore them."""
    if not target.tensors:
        return graph
    allowed, inputs, nodes = target.allowed_tensor("input"), dict(graph.inputs), list[Node]()
    for name, value in graph.inputs.items():
        data_type, origin = value.data_type, Node("input", {}, {}, (), name)
        if is_empty(value):
            continue
        if not _has_rank(value, allowed) and is_static(value.shape):  # A flat shape would not give dynamic sizes.
            inputs[name] = Value((product(value.shape),), data_type)
            nodes.append(Node("reshape", {"input": inputs[name]}, {"new_shape": value.shape}, (value,), origin=origin))
        # No browser casts from 4 bits, so such an input must suit its readers as it is.
        suits_readers = data_type not in FOUR_BIT or all(target.accepts(x) for x in graph.nodes if value in x.inputs)
        is_bounded = target.input_bound and data_type in WIDE_INTEGERS
        if data_type in allowed.data_types and suits_readers and not is_bounded:
            continue
        found = input_range(data_type, target)
        if other := _exact_type(data_type, found, allowed):
            restored, inputs[name] = inputs[name], Value(inputs[name].shape, other)
            nodes.insert(0, Node("cast", {"input": inputs[name]}, {"data_type": data_type}, (restored,), origin=origin))
            ranges.known[inputs[name]] = found
    return dataclasses.replace(graph, inputs=inputs, nodes=[*nodes, *graph.nodes]) if nodes else graph


def legalize_outputs(graph: Graph, target: Target, ranges: Ranges) -> Graph:
    """Convert outputs to other forms, and drop the empty ones."""
    if not target.tensors:
        return graph
    allowed, outputs, b = target.allowed_tensor("output"), {}, reopen(graph)
    for name, value in graph.outputs.items():
        if is_empty(value):
            continue
        b.replacing = b.producer(value) or Node("output", {}, {}, (), name)
        if value.data_type not in allowed.data_types or not can_produce(b, value, target):
            value = b.cast(value, _exact_type(value.data_type, ranges.of(b, value), allowed) or value.data_type)
        outputs[name] = value if _has_rank(value, allowed) else b.shaped(value, [product(value.shape)])
    return graph if outputs == graph.outputs else legalize_operators(b.finish(graph.inputs, outputs), target, ranges)


def separate_inputs_and_outputs(graph: Graph, target: Target) -> Graph:
    """WebNN refuses an output that is an input, a constant or another output, and an input that nothing reads."""
    b, outputs, constants = reopen(graph), dict[str, Value](), set(graph.constants)
    for node in graph.nodes:  # These nodes are constants too by the time that Chromium builds the graph.
        if node.op in ("reshape", "transpose") and node.inputs[0] in constants:
            constants.add(node.output)
    for name, value in graph.outputs.items():
        if value in constants or b.producer(value) is None or value in outputs.values():
            b.replacing = Node("output", {}, {}, (), name)
            value = _copy(b, value, target)
        outputs[name] = value
    graph = b.finish(graph.inputs, outputs)
    read = {value for node in graph.nodes for value in node.inputs}
    kept = {name: value for name, value in graph.inputs.items() if value in read or not is_static(value.shape)}
    return dataclasses.replace(graph, inputs=kept)


def _has_rank(value: Value, allowed: Allowed) -> bool:
    return allowed.min_rank <= len(value.shape) <= allowed.max_rank


def _exact_type(data_type: DataType, found: Range | None, allowed: Allowed) -> DataType | None:
    return next((x for x in candidate_types(data_type, allowed.data_types) if found is None or fits(found, x)), None)


def _copy(b: Rewriter, x: Value, target: Target) -> Value:
    """Browsers have `identity` for few integer types, and Chromium's can fail for float16. So others are tried too."""
    copies = [b.identity(x)] if x.data_type == "float32" else []
    copies += [b.cast(x, x.data_type), b.reshape(x, x.shape), *([b.concat([x], 0)] if x.shape else [])]
    return next((node.output for node in b.nodes[-len(copies) :] if target.accepts(node)), copies[0])
