"""Rank legalization: running an operator at a lower or higher rank, between reshapes."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence

from ..._graph.nodes import Node, Value
from ..._graph.sizes import Size, product
from ..._operators.definition import OPERATORS
from ..driver import Replacement, Rewriter

# Options with an item for each axis, and the item that leaves an axis alone. None stands for the axis's size.
_PER_AXIS: dict[str, dict[str, int | None]] = {
    "slice": {"starts": 0, "sizes": None, "strides": 1},
    "pad": {"beginning_padding": 0, "ending_padding": 0},
    "tile": {"repetitions": 1},
}


def change_rank(b: Rewriter, node: Node) -> Replacement:
    """Usually this merges axes. None if the operator has no such form, or is in that form already."""
    if OPERATORS[node.op].elementwise:
        results = _broadcasting(b, node, 0)
    elif node.op in ("matmul", "triangular"):
        results = _broadcasting(b, node, 2)
    elif "axis" in node.options:
        results = _around_axis(b, node)
    elif node.op.startswith("reduce_"):
        results = _reduction(b, node)
    elif node.op in _PER_AXIS:
        results = _axis_by_axis(b, node)
    else:
        results = _OTHERS[node.op](b, node) if node.op in _OTHERS else None
    return results and [b.shaped(result, value.shape) for result, value in zip(results, node.outputs, strict=True)]


def _repeat(b: Rewriter, node: Node, shapes: Mapping[str, Sequence[Size]], **options: object) -> list[Value] | None:
    """Repeat the node on reshaped operands. None if they have those shapes already."""
    operands = node.operands
    if all(operands[name].shape == tuple(shape) for name, shape in shapes.items()):
        return None
    return b.repeat(node, **{name: b.shaped(operands[name], shape) for name, shape in shapes.items()}, **options)


def _runs(shape: Sequence[Size], keys: Sequence[Hashable]) -> list[list[int]]:
    """Groups of neighbouring axes with the same key, which can be merged. Axes of size 1 are left out."""
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    return [list(run) for _, run in itertools.groupby(axes, keys.__getitem__)] or [[]]


def _merged(shape: Sequence[Size], runs: Sequence[Sequence[int]]) -> list[Size]:
    return [product(shape[axis] for axis in run) for run in runs]


def around(shape: Sequence[Size], axis: int) -> list[Size]:
    """The shape of rank 3 that has this axis in the middle."""
    return [product(shape[:axis]), shape[axis], product(shape[axis + 1 :])]


def _broadcasting(b: Rewriter, node: Node, kept: int) -> list[Value] | None:
    """Merge neighbouring axes that broadcast alike, except the last `kept`. Failing that, expand the operands."""
    rank = len(node.output.shape)
    shapes = {name: (1,) * (rank - len(value.shape)) + value.shape for name, value in node.operands.items()}
    cut = rank - kept
    lead = node.output.shape[:cut]
    runs = _runs(
        lead, [tuple(_broadcast_key(shape[axis], lead[axis], axis) for shape in shapes.values()) for axis in range(cut)]
    )
    if len(runs) != cut:
        return _repeat(b, node, {name: [*_merged(shape, runs), *shape[cut:]] for name, shape in shapes.items()})
    if cut == 1:
        return None
    whole = {name: b.expand(operand, lead + shapes[name][cut:]) for name, operand in node.operands.items()}
    return b.repeat(node, **{name: b.reshape(x, [product(lead), *x.shape[cut:]]) for name, x in whole.items()})


def _broadcast_key(size: Size, whole: Size, axis: int) -> Hashable:
    """Whether an operand is broadcast on an axis. Where only a run can tell, the axis is unlike any other."""
    return size == 1 if size in (1, whole) else (axis,)


def _around_axis(b: Rewriter, node: Node) -> list[Value] | None:
    axis = node.options["axis"]
    if node.op == "concat":
        parts = [b.shaped(x, around(x.shape, axis)) for x in node.operands["inputs"]]
        return None if len(node.output.shape) == 3 else b.repeat(node, inputs=parts, axis=1)
    has_vectors = node.op == "batch_normalization"  # Its other operands have only the one axis.
    shapes = {
        name: [product(value.shape)] if (node.op, name) == ("gather", "indices") else around(value.shape, axis)
        for name, value in node.operands.items()
        if name == "input" or not has_vectors
    }
    return _repeat(b, node, shapes, axis=1)


def _reduction(b: Rewriter, node: Node) -> list[Value] | None:
    shape, axes = node.inputs[0].shape, node.options["axes"]
    runs = _runs(shape, [axis in axes for axis in range(len(shape))])
    chosen = [index for index, run in enumerate(runs) if run and run[0] in axes]
    if results := _repeat(b, node, {"input": _merged(shape, runs)}, axes=chosen):
        return results
    if len(shape) <= 3:
        return None
    others = [axis for axis in range(len(shape)) if axis not in axes]
    moved = b.transpose(node.operands["input"], permutation=[*others, *axes])
    return b.repeat(node, input=b.reshape(moved, _merged(shape, [others, axes])), axes=[1])


def _axis_by_axis(b: Rewriter, node: Node) -> list[Value] | None:
    result, shape = node.operands["input"], list(node.inputs[0].shape)
    if len(shape) == 3:
        return None
    for axis, size in enumerate(node.output.shape):
        if size != shape[axis]:
            view = around(shape, axis)
            options = {}
            for name, neutral in _PER_AXIS[node.op].items():
                before, after = (view[0], view[2]) if neutral is None else (neutral, neutral)
                options[name] = [before, node.options[name][axis], after]
            (result,), shape[axis] = b.repeat(node, input=b.shaped(result, view), **options), size
    return [result]


def _reshape(b: Rewriter, node: Node) -> list[Value] | None:
    inner = b.producer(node.inputs[0])
    return [inner.inputs[0]] if inner and inner.op == "reshape" else None


def _reverse(b: Rewriter, node: Node) -> list[Value] | None:
    result, shape = node.operands["input"], node.output.shape
    for axis in node.options["axes"]:
        result = b.reverse(b.shaped(result, around(shape, axis)), axes=[1])
    return None if len(shape) == 3 else [result]


def _expand(b: Rewriter, node: Node) -> list[Value] | None:
    result, target = node.operands["input"], node.output.shape
    shape = [1] * (len(target) - len(result.shape)) + list(result.shape)
    for axis, size in enumerate(target):
        if size != shape[axis]:
            result, shape[axis] = b.shaped(result, around(shape, axis)), size
            result = b.expand(result, around(shape, axis))
    return None if len(target) == len(node.inputs[0].shape) == 3 else [result]


def _transpose(b: Rewriter, node: Node) -> list[Value] | None:
    shape = node.inputs[0].shape
    order = [axis for axis in node.options["permutation"] if shape[axis] != 1]
    # Axes that stay neighbours move by the same distance.
    moves = {axis: order.index(axis) - place for place, axis in enumerate(sorted(order))}
    runs = _runs(shape, [moves.get(axis) for axis in range(len(shape))])
    merged_order = sorted(range(len(runs)), key=lambda index: [order.index(axis) for axis in runs[index]])
    if results := _repeat(b, node, {"input": _merged(shape, runs)}, permutation=merged_order):
        return results
    if len(shape) <= 4:
        return None
    result, present = node.operands["input"], sorted(order)
    for place, axis in enumerate(order):  # Bring each axis to its place, past those that lie between.
        if (at := present.index(axis)) != place:
            view = _merged(shape, [present[:place], present[place:at], [axis], present[at + 1 :]])
            result = b.transpose(b.shaped(result, view), permutation=[0, 2, 1, 3])
            present.insert(place, present.pop(at))
    return [result]


def _quantization(b: Rewriter, node: Node) -> list[Value] | None:
    shape, blocks = node.inputs[0].shape, node.operands["scale"].shape
    keys = [_broadcast_key(blocks[axis], size, axis) for axis, size in enumerate(shape)]
    runs = _runs(shape, keys)
    return _repeat(b, node, {name: _merged(value.shape, runs) for name, value in node.operands.items()})


def _by_coordinates(b: Rewriter, node: Node) -> list[Value] | None:
    shape, (*lead, depth) = node.inputs[0].shape, node.operands["indices"].shape
    count, rest = product(lead), [product(shape[depth:])] if depth < len(shape) else []
    shapes = {"input": [*shape[:depth], *rest], "indices": [count, depth], "updates": [count, *rest]}
    return _repeat(b, node, {name: shapes[name] for name in node.operands})


_OTHERS = {
    "reshape": _reshape,
    "reverse": _reverse,
    "expand": _expand,
    "transpose": _transpose,
    **dict.fromkeys(("quantize_linear", "dequantize_linear"), _quantization),
    **dict.fromkeys(("gather_nd", "scatter_nd"), _by_coordinates),
}
