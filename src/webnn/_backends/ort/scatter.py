"""Lowering a scatter with a reduction.

ScatterElements is right but slow, and loses NaN in a comparison. ScatterND is about a hundred times as fast on slices,
but its threads race where two slices have the same index, and lose updates. So it is given only distinct indices.
"""

from __future__ import annotations

from onnx import TensorProto, helper

from ..._formats.onnx.emitter import ELEMENT_TYPES, Emitter
from ..._formats.onnx.rules import is_float
from ..._graph.nodes import Node
from ..._graph.sizes import product


def scatter_reduce(e: Emitter, node: Node) -> str:
    (input, indices, updates), reduction = node.inputs, node.options["reduction"]
    old, places, new = e[input], e.converted(indices, "int64"), e[updates]
    scatter = _slices if len(indices.shape) < len(updates.shape) else _elements
    result = scatter(e, node, old, places, new, reduction)
    if reduction in ("add", "mul") or not is_float(node):
        return result
    # A sum of magnitudes is NaN exactly if one of them is.
    has_nan = e("IsNaN", e("Add", *(e("ReduceL1", x, keepdims=0) for x in (old, new))))

    def with_nan() -> str:
        sums = scatter(e, node, e("Abs", old), places, e("Abs", new), "add")
        return e("Where", e("IsNaN", sums), sums, result)

    return e.choose(has_nan, with_nan, lambda: e("Identity", result))


def _elements(e: Emitter, node: Node, old: str, places: str, new: str, reduction: str) -> str:
    return e("ScatterElements", old, places, new, axis=node.options["axis"], reduction=reduction)


def _slices(e: Emitter, node: Node, old: str, places: str, new: str, reduction: str) -> str:
    """Sort the slices by index, and combine neighbours in pairs until each index has one slice left."""
    input, indices, _ = node.inputs
    (count,), (length, *rest) = indices.shape, input.shape
    zero, one, two, first_axis = e.literal(0), e.literal(1), e.literal(2), e.literal([0])

    def where(condition: str) -> str:
        return e("Squeeze", e("NonZero", condition), first_axis)

    def ordinals(condition: str) -> str:
        """For each position, the number of the last one up to it where the condition holds."""
        return e("Sub", e("CumSum", e.cast(condition, "int64"), zero), one)

    def any_repeats(ranks: str) -> str:
        return e("Greater", e("ReduceSum", ranks, keepdims=0), zero)

    def scattered(rows: str, at: str, updates: str) -> str:
        return e("ScatterND", rows, e("Unsqueeze", at, e.literal([1])), updates, reduction=reduction)

    keys, order = e.several(2, "TopK", e("Mod", places, e.scalar_size(length)), e.sizes([count]), largest=0)
    previous = e("Slice", e("Concat", e.literal([-1]), keys, axis=0), first_axis, e.sizes([count]))
    is_first = e("Not", e("Equal", keys, previous))
    firsts = where(is_first)
    ranks = e("Sub", e("Range", zero, e.scalar_size(count), one), e("Gather", firsts, ordinals(is_first)))
    # The loop carries rows, the order that sorts them, and in that order their ranks among those of the same index.
    types = [TensorProto.BOOL, ELEMENT_TYPES[input.data_type], TensorProto.INT64, TensorProto.INT64]
    with e.subgraph() as body:
        turn, _, rows, sorter, rank = names = [e.fresh() for _ in range(5)]
        is_even = e("Equal", e("Mod", rank, two), zero)
        evens, odds = where(is_even), where(e("Not", is_even))
        kept, merged = (e("Gather", rows, e("Gather", sorter, x)) for x in (evens, odds))
        halved, targets = e("Div", e("Gather", rank, evens), two), ordinals(is_even)
        results = [any_repeats(halved), scattered(kept, e("Gather", targets, odds), merged)]
        results += [e("Gather", targets, evens), halved]
        body.input.append(helper.make_tensor_value_info(turn, TensorProto.INT64, []))
        for field, values in ((body.input, names[1:]), (body.output, results)):
            shapes = [[], [None, None], [None], [None]]
            field.extend(map(helper.make_tensor_value_info, values, types, shapes))
    flat = e.reshaped(new, [count, product(rest)])
    rows, sorter, _ = e.several(3, "Loop", "", any_repeats(ranks), flat, order, ranks, body=body)
    # `sorter` is a permutation, so scattering by it gives each row its index without moving the rows.
    distinct = e("Gather", keys, firsts)
    at = e("ScatterND", distinct, e("Unsqueeze", sorter, e.literal([1])), distinct)
    return e.reshaped(scattered(e.reshaped(old, [length, product(rest)]), at, rows), input.shape)
