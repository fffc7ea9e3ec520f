"""Computing in a data type that the browser has, a *carrier*, where that provably gives the same result."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any

from ..._graph.data_types import BITS, FLOATS, FOUR_BIT, DataType, integer_range
from ..._graph.nodes import Node, Value
from ..._operators.definition import OPERATORS
from ..._passes.driver import Replacement, Rewriter
from .limits import Support, roles
from .ranges import Ranges, holds


def carriers(data_type: DataType, allowed: Iterable[str]) -> list[DataType]:
    """The types to try for one, best first."""
    wide: tuple[DataType, ...] = ("float32",) if data_type in FLOATS else ("int32", "int64", "float32")
    narrow: tuple[DataType, ...] = ("int8", "uint8") if BITS[data_type] <= 8 else ()
    return [carrier for carrier in narrow + wide if carrier != data_type and carrier in allowed]


def unpacks_weights(node: Node, constants: Container[Value]) -> bool:
    """Whether the module does this node itself as it loads, so that 4-bit weights stay small to download."""
    if node.op != "cast" or node.inputs[0] not in constants:
        return False
    return node.inputs[0].data_type in FOUR_BIT and BITS[node.output.data_type] == 8


def can_make(b: Rewriter, value: Value, support: Support) -> bool:
    """False for a constant, or the result of a cast, of a type that the browser has none of."""
    if b.data(value) is not None:
        return value.data_type in support.allowed("", "constant").data_types
    node = b.producer(value)
    if node is None or node.op != "cast" or unpacks_weights(node, b.constants):
        return True
    return value.data_type in support.allowed("cast", "output").data_types


def retype(b: Rewriter, node: Node, role: str, support: Support, ranges: Ranges) -> Replacement:
    """Give another type to one operand or output, and to those that share its type."""
    op = OPERATORS[node.op]

    def leader(name: str) -> str:
        return shared if isinstance(shared := op.limits[name].data_types, str) else name

    group = [(name, value) for name, value in roles(node) if leader(name) == leader(role)]
    operands = [value for name, value in group if name in node.operands]
    data_type, makes_it = group[0][1].data_type, len(operands) < len(group)
    allowed = set[str](op.data_types(role)).intersection(*(support.allowed(node.op, x).data_types for x, _ in group))

    def is_exact(carrier: DataType) -> bool:
        if data_type in FLOATS:
            return True
        if carrier not in FLOATS and holds(carrier, integer_range(data_type)):
            return True  # Whatever wraps in the carrier would have wrapped, to the same low bits.
        if carrier in FLOATS and node.op == "div":
            return False
        spans = [ranges.of(b, value) for value in operands] + [ranges.unwrapped(b, node)] * makes_it
        # A float that is cast back saturates where an integer would wrap.
        return all(holds(carrier, span) and (carrier not in FLOATS or holds(data_type, span)) for span in spans)

    carrier = next(filter(is_exact, carriers(data_type, allowed)), None)
    if carrier is None:
        return None
    changes: dict[str, Any] = {} if operands else {"output_data_type": carrier}
    for name, item in node.operands.items():
        if leader(name) == leader(role):
            changes[name] = [b.cast(x, carrier) for x in item] if isinstance(item, tuple) else b.cast(item, carrier)
    results = b.repeat(node, **changes)
    if not makes_it:
        return results
    if node.op == "quantize_linear" and data_type not in FLOATS:
        low, high = integer_range(data_type)
        results = [b.clamp(results[0], min_value=low, max_value=high)]
    elif carrier in FLOATS and data_type not in FLOATS:
        ranges.known.update({result: ranges.unwrapped(b, node) for result in results})
    return [b.cast(result, data_type) for result in results]


def shorten_cast(b: Rewriter, node: Node, support: Support, ranges: Ranges) -> Replacement:
    """Skip a type that values only pass through. This is what removes the casts between two carried nodes."""
    (source,), target = node.inputs, node.output.data_type
    if source.data_type == target:
        return source
    if source.data_type in FOUR_BIT and BITS[target] > 8 and b.data(source) is not None:
        return b.cast(b.cast(source, "int8"), target)
    inner = b.producer(source)
    if inner is None or inner.op != "cast" or unpacks_weights(inner, b.constants):
        return None
    first, lacking = inner.inputs[0], support.misfit(inner)
    if first.data_type != target and not lacking and not support.misfit(node):
        return None
    if first.data_type in FLOATS and source.data_type in FLOATS:
        # Engines may keep more precision between float16 operators, but a cast that the user wrote must round.
        skips = source.data_type == "float32" or bool(lacking and inner.origin and inner.origin.op != "cast")
    else:
        span = ranges.of(b, first)
        saturates = target not in FLOATS and (first.data_type in FLOATS or source.data_type in FLOATS)
        skips = holds(source.data_type, span) and (not saturates or holds(target, span))
    return _converted(b, first, target) if skips else None


def _converted(b: Rewriter, value: Value, data_type: DataType) -> Value:
    operand = value
    return operand if value.data_type == data_type else b.cast(operand, data_type)
