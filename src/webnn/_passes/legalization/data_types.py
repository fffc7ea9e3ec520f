"""Type promotion: computing in a data type that the target has, where that gives the same result."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..._graph.data_types import BITS, FLOATS, DataType, integer_range
from ..._graph.nodes import Node, Value
from ..._operators.definition import OPERATORS
from ..driver import Replacement, Rewriter, map_operands
from ..ranges import Ranges, fits
from ..target import Target, roles


def candidate_types(data_type: DataType, allowed: Iterable[str]) -> list[DataType]:
    """The allowed types that might stand in for one that is not, best first."""
    wide: tuple[DataType, ...] = ("float32",) if data_type in FLOATS else ("int32", "int64", "float32")
    narrow: tuple[DataType, ...] = ("int8", "uint8") if BITS[data_type] <= 8 else ()
    return [other for other in narrow + wide if other != data_type and other in allowed]


def can_produce(b: Rewriter, value: Value, target: Target) -> bool:
    """False for a constant of a type that the target's constants lack, or a cast to one that its casts lack."""
    if value in b.constants:
        return value.data_type in target.allowed_tensor("constant").data_types
    node = b.producer(value)
    if node is None or node.op != "cast":
        return True
    return value.data_type in target.allowed("cast", "output").data_types


def promote(b: Rewriter, node: Node, target: Target) -> Replacement:
    """Apply the promotions that the target declares, and cast the results back."""
    if not (promotions := target.promotions_for(node)):
        return None
    operands = map_operands(node, lambda x: b.to(x, promotions.get(x.data_type, x.data_type)))
    return [b.to(new, old.data_type) for new, old in zip(b.repeat(node, **operands), node.outputs, strict=True)]


def promote_exactly(b: Rewriter, node: Node, role: str, target: Target, ranges: Ranges) -> Replacement:
    """Find another type for one operand or output, and for those that share its type, that provably loses nothing."""
    op = OPERATORS[node.op]

    def type_source(name: str) -> str:
        return shared if isinstance(shared := op.limits[name].data_types, str) else name

    group = [(name, value) for name, value in roles(node) if type_source(name) == type_source(role)]
    operands = [value for name, value in group if name in node.operands]
    data_type, includes_output = group[0][1].data_type, len(operands) < len(group)
    allowed = set[str](op.data_types(role)).intersection(*(target.allowed(node.op, x).data_types for x, _ in group))

    def is_exact(other: DataType) -> bool:
        if data_type in FLOATS:
            return True
        if other not in FLOATS and fits(integer_range(data_type), other):
            return True  # Whatever wraps in the wider type would have wrapped, to the same low bits.
        if other in FLOATS and node.op == "div":
            return False
        found = [ranges.of(b, value) for value in operands]
        if includes_output:
            found.append(ranges.before_overflow(b, node))
        # A float that is cast back saturates where an integer would wrap.
        return all(fits(x, other) and (other not in FLOATS or fits(x, data_type)) for x in found)

    chosen = next(filter(is_exact, candidate_types(data_type, allowed)), None)
    if chosen is None:
        return None
    changes: dict[str, Any] = {} if operands else {next(x for x in node.options if x.endswith("data_type")): chosen}
    for name, item in node.operands.items():
        if type_source(name) == type_source(role):
            changes[name] = [b.cast(x, chosen) for x in item] if isinstance(item, tuple) else b.cast(item, chosen)
    results = b.repeat(node, **changes)
    if not includes_output:
        return results
    if node.op == "quantize_linear" and data_type not in FLOATS:
        low, high = integer_range(data_type)
        results = [b.clamp(results[0], min_value=low, max_value=high)]
    elif chosen in FLOATS and data_type not in FLOATS:
        ranges.known.update(dict.fromkeys(results, ranges.before_overflow(b, node)))
    return [b.cast(result, data_type) for result in results]


def shorten_cast(b: Rewriter, node: Node, target: Target, ranges: Ranges) -> Replacement:
    """Skip a type that values only pass through. This removes the casts between two promoted nodes."""
    (middle,), last_type = node.inputs, node.output.data_type
    if middle.data_type == last_type:
        return middle
    inner = b.producer(middle)
    if inner is None or inner.op != "cast":
        return None
    first, is_unsupported = inner.inputs[0], not target.accepts(inner)
    if first.data_type != last_type and not is_unsupported and target.accepts(node):
        return None
    if first.data_type in FLOATS and middle.data_type in FLOATS:
        # Engines may keep more precision between float16 operators, but a cast that the user wrote must round.
        skips = middle.data_type == "float32" or bool(is_unsupported and inner.origin and inner.origin.op != "cast")
    else:
        found = ranges.of(b, first)
        saturates = last_type not in FLOATS and (first.data_type in FLOATS or middle.data_type in FLOATS)
        skips = fits(found, middle.data_type) and (not saturates or fits(found, last_type))
    return b.to(first, last_type) if skips else None
