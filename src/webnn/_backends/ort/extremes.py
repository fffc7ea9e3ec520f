"""The CPU's rules for the greatest and the least elements of relaxed nodes, which are often of large images.

The kernels skip NaN. The usual rules take several times as long to keep it, so here they run only if there is one.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..._formats.onnx.emitter import Emitter
from ..._formats.onnx.names import onnx_name
from ..._formats.onnx.rules import STANDARD, Lowering, is_float
from ..._graph.nodes import Node
from ..._graph.sizes import bounds, product
from .tables import CPU

_FEW_ELEMENTS = 1 << 14  # For so few, a branch costs more than it saves.


def _kernel(e: Emitter, node: Node) -> str:
    x, options = e[node.inputs[0]], node.options
    keepdims = int(options["keep_dimensions"])
    if "axes" in options:
        return e(onnx_name(node.op), x, e.literal(options["axes"]), keepdims=keepdims)
    return e.cast(e(onnx_name(node.op), x, axis=options["axis"], keepdims=keepdims), node.output.data_type)


def _add_rule(op: str, usual: Lowering) -> None:
    @CPU.lowers(op, accuracy="relaxed", promotions=usual.promotions)
    def lower(e: Emitter, node: Node) -> str | Sequence[str]:
        x = node.inputs[0]
        if not is_float(node) or node.options.get("axes") == () or bounds(product(x.shape))[1] <= _FEW_ELEMENTS:
            return usual.emit(e, node)
        has_nan = e.any_nan(e[x])
        return e.choose(has_nan, lambda: usual.emit(e, node), lambda: _kernel(e, node))


for _op in ("reduce_max", "reduce_min", "arg_max", "arg_min"):
    _add_rule(_op, STANDARD.rule(_op))
