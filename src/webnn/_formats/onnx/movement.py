"""Lowering rules for operators that move elements, or make them from sizes."""

from __future__ import annotations

from ..._graph.nodes import Node
from ..._graph.sizes import Size, bounds, maximum, minimum
from ..._passes.target import Promotions
from .emitter import Emitter
from .names import onnx_name
from .rules import WRAPPING, direct, lowers

_BEFORE_FIRST = -(2**63)
TRIANGULAR_PROMOTIONS: Promotions = {**WRAPPING, "int8": "int32", "uint8": "int32"}

# Tile is absent on purpose: it refuses results over 4 GiB, which Expand does not.
lowers("concat", promotions={})(direct("axis"))


@lowers("reshape", promotions={})
def _reshape(e: Emitter, node: Node) -> str:
    input, shape = node.inputs[0], node.output.shape
    if input.shape == shape:
        return e[input]
    # A constant shape costs nothing at run time, and the engine's fusions look for one. In it, 0 copies a size of the
    # input and -1 takes what is left, which is defined only if no other size is 0.
    kept = {axis for axis, (old, new) in enumerate(zip(input.shape, shape, strict=False)) if old == new}
    pattern = [size if isinstance(size, int) else 0 if axis in kept else -1 for axis, size in enumerate(shape)]
    others_filled = all(bounds(size)[0] > 0 for size, code in zip(shape, pattern, strict=True) if code != -1)
    if 0 not in shape and (-1 not in pattern or (pattern.count(-1) == 1 and others_filled)):
        return e("Reshape", e[input], e.literal(pattern))
    return e.reshaped(e[input], shape)


@lowers("expand", promotions={})
def _expand(e: Emitter, node: Node) -> str:
    return e("Expand", e[node.inputs[0]], e.sizes(node.output.shape))


@lowers("transpose", promotions={})
def _transpose(e: Emitter, node: Node) -> str:
    return e.transposed(e[node.inputs[0]], node.options["permutation"])


@lowers("reverse", promotions={})
def _reverse(e: Emitter, node: Node) -> str:
    return _sliced(e, node, [(-1, _BEFORE_FIRST, axis, -1) for axis in node.options["axes"]])


@lowers("slice", promotions={})
def _slice(e: Emitter, node: Node) -> str:
    spans = enumerate(
        zip(*(node.options[name] for name in ("starts", "sizes", "strides")), node.inputs[0].shape, strict=True)
    )
    cuts = [
        (start, start + size, axis, step) for axis, (start, size, step, whole) in spans if (size, step) != (whole, 1)
    ]
    return _sliced(e, node, cuts)


def _sliced(e: Emitter, node: Node, cuts: list[tuple[Size, Size, int, int]]) -> str:
    """Each cut is a start, an end, an axis and a step."""
    input = e[node.inputs[0]]
    return e("Slice", input, *map(e.sizes, zip(*cuts, strict=True))) if cuts else input


@lowers("split", promotions={})
def _split(e: Emitter, node: Node) -> list[str]:
    sizes = e.sizes(node.options["splits"])
    return e.several(len(node.outputs), "Split", e[node.inputs[0]], sizes, axis=node.options["axis"])


@lowers("pad")
def _pad(e: Emitter, node: Node) -> str:
    input, options = e[node.inputs[0]], node.options
    amounts = options["beginning_padding"] + options["ending_padding"]
    if all(amount == 0 for amount in amounts):
        return input
    value = e.literal(options["value"], node.output.data_type)
    return e("Pad", input, e.sizes(amounts), value, mode=options["mode"].replace("reflection", "reflect"))


@lowers("triangular", promotions=TRIANGULAR_PROMOTIONS)
def _triangular(e: Emitter, node: Node) -> str:
    return _trilu(e, node, node.options["diagonal"])


def clamped_triangular(e: Emitter, node: Node) -> str:
    """The rule for an engine that overflows on a far diagonal. Beyond the matrix, all diagonals do the same."""
    rows, columns = node.output.shape[-2:]
    return _trilu(e, node, minimum(maximum(node.options["diagonal"], -rows), columns))


def _trilu(e: Emitter, node: Node, diagonal: Size) -> str:
    return e("Trilu", e[node.inputs[0]], e.scalar_size(diagonal), upper=int(node.options["upper"]))


@lowers("gather", "gather_elements", "scatter_elements", promotions={})
def _along_axis(e: Emitter, node: Node) -> str:
    input, indices, *updates = node.inputs
    positions = e.converted(indices, "int64" if indices.data_type == "uint32" else indices.data_type)
    return e(onnx_name(node.op), e[input], positions, *(e[value] for value in updates), axis=node.options["axis"])


@lowers("gather_nd", "scatter_nd", promotions={})
def _by_coordinates(e: Emitter, node: Node) -> str:
    input, indices, *updates = node.inputs
    return e(onnx_name(node.op), e[input], e.converted(indices, "int64"), *(e[value] for value in updates))


@lowers("range")
def _range(e: Emitter, node: Node) -> str:
    numbers = e("Range", *(e.scalar_size(node.options[name]) for name in ("start", "limit", "delta")))
    return e.cast(numbers, node.output.data_type)


@lowers("_size_vector")
def _size_vector(e: Emitter, node: Node) -> str:
    return e.cast(e.sizes(node.options["sizes"]), node.output.data_type)
