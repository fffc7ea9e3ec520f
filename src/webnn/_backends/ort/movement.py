"""The CPU's rules for moving elements. Its Transpose is quick only if one axis moves, or the last stays in place."""

from __future__ import annotations

from ..._formats.onnx.emitter import Emitter
from ..._formats.onnx.rules import is_float
from ..._graph.nodes import Node
from ..._passes.simplification import is_quick_transpose
from .blocked import transpose_by_reordering
from .tables import CPU

_LEAST_RANK = 5  # The engine's optimizer may cancel a transpose of a lower rank, or make it part of a kernel.
_SPACE_TO_DEPTH = 0, 3, 5, 1, 2, 4


@CPU.lowers("transpose", promotions={})
def _transpose(e: Emitter, node: Node) -> str:
    """A pixel shuffle in two steps takes a third of the time that it does in one."""
    x, order = node.inputs[0], node.options["permutation"]
    if result := transpose_by_reordering(e, node):
        return result
    if order == _SPACE_TO_DEPTH and x.data_type == "float32" and isinstance(block := x.shape[3], int):
        batch, channels, height, _, width, across = x.shape
        if across == block > 0:
            image = e.reshaped(e[x], [batch, channels, height * block, width * block])
            return e.reshaped(e("SpaceToDepth", image, blocksize=block), node.output.shape)
    if len(order) < _LEAST_RANK or x.data_type != "float32":
        return e.transposed(e[x], order)
    if is_quick_transpose(order):  # The optimizer would merge it with the transposes around it, into one that is not.
        return e.fenced(e.transposed(e.fenced(e[x], x.shape), order), node.output.shape)
    # First one axis moves to the end, and then whole rows move.
    first = [*(axis for axis in range(len(order)) if axis != order[-1]), order[-1]]
    halfway = e.fenced(e.transposed(e[x], first), [x.shape[axis] for axis in first])
    return e.transposed(halfway, [first.index(axis) for axis in order])


@CPU.lowers("tile", accuracy="relaxed", promotions={}, when=is_float)
def _tile(e: Emitter, node: Node) -> str:
    """Tile takes half the time of Expand. It stops at 4 GiB, as it would if onnxruntime ran the model itself."""
    return e("Tile", e[node.inputs[0]], e.sizes(node.options["repetitions"]))
