"""Positive scales. The spec leaves the result open for any other scale, and ONNX models do have others."""

from __future__ import annotations

import collections
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from ..._graph.data_types import BITS, Array, DataType, integer_range, pack, unpack
from ..._graph.nodes import Graph, Node, Value, live_graph, variable_values
from ..._graph.signature import evaluate_shape
from ..._operators.quantization import block_shapes
from ..decomposition import without_composites
from ..driver import Replacement, Rewriter, on, sweep
from ..evaluation import evaluate_graph
from ..target import Target

_QUANTIZATION = ("quantize_linear", "dequantize_linear")
# Each element of the result of these is one of the first operand, or for `concat` of any operand.
_SELECTING = frozenset(
    "cast concat expand gather gather_elements gather_nd identity reshape reverse slice split tile transpose".split()
)
_SMALLEST_FLOAT16 = 2.0**-24


class _Mirroring(NamedTuple):
    """All that decides how a weight is mirrored."""

    shape: tuple[int, ...]
    data_type: DataType
    blocks: tuple[int, ...]
    signs: bytes
    zero_points: bytes


def make_scales_positive(graph: Graph, target: Target) -> Graph:
    """Rewrite each node whose scale has constant entries that are negative, zero or not finite.

    The results are the same, except that a mirrored weight gives 0.0 for -0.0. A scale that is an input, or is computed
    from one by arithmetic, is left as it is.
    """
    if not any(node.op in _QUANTIZATION for node in graph.nodes):
        return graph
    constants = _Constants(graph)
    faulty = {x.output: x for x in graph.nodes if x.op in _QUANTIZATION and constants.has_bad(x.operands["scale"])}
    if not faulty:
        return graph
    mirrorings = _mirrorings(graph, constants, faulty)
    mirrored: dict[Hashable, tuple[Value, Value]] = {}

    @on(*_QUANTIZATION)
    def make_positive(b: Rewriter, node: Node) -> Replacement:
        if (original := faulty.get(node.output)) is None:
            return None
        scales = constants.array(original.operands["scale"])
        if scales is None or (how := mirrorings.get(node.output)) is None:
            return _factored(b, node, scales)
        if (key := (constants.memory(original.operands["input"]), how)) not in mirrored:
            mirrored[key] = _mirror(b, constants, original, scales, how)
        integers, zero_points = mirrored[key]
        return b.dequantize_linear(integers, b.array(np.where(scales == 0, 1, np.abs(scales))), zero_points)

    return sweep(graph, make_positive)


class _Constants:
    """The values of a graph that are computed from constants alone, since simplification does not fold them all."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._producers = {value: node for node in graph.nodes for value in node.outputs}
        self._arrays: dict[Value, Array] = {}
        self._variable = variable_values(graph)

    def array(self, value: Value) -> Array | None:
        if value in self._variable:
            return None
        if value in self._graph.constants:
            return unpack(self._graph.constants[value], evaluate_shape(value.shape, {}), value.data_type)
        if value not in self._arrays:
            part = live_graph({}, self._graph.constants, self._graph.nodes, {"": value})
            (self._arrays[value],) = evaluate_graph(without_composites(part))
        return self._arrays[value]

    def stored(self, value: Value) -> Array | None:
        """The stored form of a constant, under any reshapes."""
        while (node := self._producers.get(value)) and node.op == "reshape" and value not in self._variable:
            value = node.inputs[0]
        return self._graph.constants.get(value)

    def memory(self, value: Value) -> int | None:
        """The address of a constant, which tied weights share whatever their shapes and types."""
        return None if (stored := self.stored(value)) is None else int(stored.ctypes.data)

    def has_bad(self, scale: Value) -> bool:
        """Whether the scale is a constant with an unusable entry, or is selected from one at run time."""
        waiting, seen = [scale], {scale}
        while waiting:
            if (array := self.array(value := waiting.pop())) is not None:
                with np.errstate(over="ignore"):
                    if not _is_usable(array.astype(scale.data_type, copy=False)).all():
                        return True
            elif (node := self._producers.get(value)) and node.op in _SELECTING:
                sources = set(node.inputs if node.op == "concat" else [node.operands["input"]]) - seen
                waiting += sources
                seen |= sources
        return False


def _is_usable(scales: Array) -> Array:
    return np.asarray(np.isfinite(scales) & (scales > 0))


def _mirrorings(graph: Graph, constants: _Constants, faulty: dict[Value, Node]) -> dict[Value, _Mirroring]:
    """How to mirror each node's weight, by its output. A weight would be copied unless all its readers agree."""
    found = {output: how for output, node in faulty.items() if (how := _mirroring(constants, node))}
    uses = collections.defaultdict[int | None, set[_Mirroring | None]](set)
    for node in graph.nodes:
        if node.op == "reshape" and constants.stored(node.output) is not None:
            continue
        for index, value in enumerate(node.inputs):
            uses[constants.memory(value)].add(found.get(node.output) if index == 0 else None)
    for value in graph.outputs.values():
        uses[constants.memory(value)].add(None)
    return {x: how for x, how in found.items() if uses[constants.memory(faulty[x].operands["input"])] == {how}}


def _mirroring(constants: _Constants, node: Node) -> _Mirroring | None:
    weight = node.operands["input"]
    if node.op != "dequantize_linear" or constants.stored(weight) is None:
        return None
    scales, zero_points = (constants.array(node.operands[name]) for name in ("scale", "zero_point"))
    if scales is None or zero_points is None or not np.isfinite(scales).all():
        return None
    signs = np.sign(scales).astype(np.int8).tobytes()
    return _Mirroring(evaluate_shape(weight.shape, {}), weight.data_type, scales.shape, signs, zero_points.tobytes())


def _mirror(b: Rewriter, constants: _Constants, node: Node, scales: Array, how: _Mirroring) -> tuple[Value, Value]:
    """Reflect the integers and zero points where the scale is negative, and make them equal where it is zero."""
    stored, zero_points = constants.stored(node.operands["input"]), constants.array(node.operands["zero_point"])
    if stored is None or zero_points is None:
        raise AssertionError("only constants are mirrored")
    fine, coarse = (evaluate_shape(shape, {}) for shape in block_shapes(how.shape, how.blocks))
    plain = how.data_type.replace("4", "8")  # NumPy has no arithmetic in 4 bits.
    integers = unpack(stored, how.shape, how.data_type).astype(plain, copy=False).reshape(fine)
    zero_points, scales = zero_points.astype(plain).reshape(coarse), scales.reshape(coarse)
    low, high = integer_range(how.data_type)
    if how.data_type == "uint32":  # Browsers compute this type in a narrower one, so the numbers keep their range.
        low, high = int(min(integers.min(), zero_points.min())), int(max(integers.max(), zero_points.max()))
    pivot = np.array([low + high]).astype(plain).reshape(())  # If the sum wraps around, the differences wrap back.
    with np.errstate(over="ignore"):
        integers, zero_points = (np.where(scales < 0, pivot - x, x) for x in (integers, zero_points))
    np.copyto(integers, zero_points, where=scales == 0)
    return (
        b.constant(pack(integers.reshape(how.shape), how.data_type), how.shape, how.data_type),
        b.constant(pack(zero_points.reshape(how.blocks), how.data_type), how.blocks, how.data_type),
    )


def _factored(b: Rewriter, node: Node, scales: Array | None) -> Value:
    """Split the scale into a positive part, and a factor of 1, -1, 0, an infinity or NaN that is applied separately."""
    x, scale, zero_point = (node.operands[name] for name in ("input", "scale", "zero_point"))
    # The product with 0 would be NaN if a 32-bit difference overflowed float16 first.
    may_overflow = scale.data_type == "float16" and BITS[zero_point.data_type] == 32
    if scales is None:
        size = b.abs(scale)
        is_zero, is_finite = b.equal(size, b.like(0, size)), b.lesser(size, b.like(np.inf, size))
        filler = b.where(is_zero, b.like(_SMALLEST_FLOAT16 if may_overflow else 1, size), b.like(1, size))
        usable = b.logical_and(is_finite, b.logical_not(is_zero))
        positive, factor = b.where(usable, size, filler), b.where(usable, b.sign(scale), scale)
    else:
        is_usable, fillers = _is_usable(np.abs(scales)), np.where(may_overflow & (scales == 0), _SMALLEST_FLOAT16, 1)
        positive = b.array(np.where(is_usable, np.abs(scales), fillers).astype(scales.dtype))
        factor = b.array(np.where(is_usable, np.sign(scales), scales))
    fine, coarse = block_shapes(x.shape, scale.shape)
    factor = b.shaped(factor, coarse)
    if node.op == "quantize_linear":
        return b.quantize_linear(b.shaped(b.div(b.shaped(x, fine), factor), x.shape), positive, zero_point)
    return b.shaped(b.mul(b.shaped(b.dequantize_linear(x, positive, zero_point), fine), factor), x.shape)
