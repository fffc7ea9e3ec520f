"""Where the WebGPU provider's kernels (version 0.4) cannot be trusted, and what runs instead."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..._formats.onnx import movement
from ..._formats.onnx.emitter import Emitter
from ..._formats.onnx.rules import STANDARD
from ..._graph.nodes import Node
from .tables import WEBGPU

_LARGE_STEP = 1 << 15
_STORAGE_BUFFERS = 8  # The number that WebGPU guarantees to a shader.


def _on_cpu_if(op: str, condition: Callable[[Emitter, Node], bool]) -> None:
    """Lower as usual, but have the provider leave the kernel to the CPU. `graph.devices` then says so."""
    usual = STANDARD.rule(op)

    @WEBGPU.lowers(op, promotions=usual.promotions, when=usual.when)
    def emit(e: Emitter, node: Node) -> str | Sequence[str]:
        result = usual.emit(e, node)
        if condition(e, node):
            e.cpu_only += e.nodes[node]
        return result


def _has_risky_exponent(e: Emitter, node: Node) -> bool:
    exponent = e.constants.get(node.inputs[1])
    return exponent is None or not np.all((exponent > 0) & np.isfinite(exponent))


def _has_large_steps(e: Emitter, node: Node) -> bool:
    """Shaders find a window's positions in 32 bits. Where those wrap they read the wrong elements, or never end."""
    return bool(max(*node.options["padding"], *node.options["strides"], *node.options["dilations"]) >= _LARGE_STEP)


_on_cpu_if("pow", _has_risky_exponent)  # WGSL leaves open 0 to a power that is not positive, and infinite powers.
# With groups, the kernel is wrong for some numbers of channels.
_on_cpu_if("conv_transpose2d", lambda e, node: node.options["groups"] > 1 or _has_large_steps(e, node))
for _op in ("conv2d", "average_pool2d", "l2_pool2d", "max_pool2d"):
    _on_cpu_if(_op, _has_large_steps)
_on_cpu_if("split", lambda e, node: len(node.outputs) >= _STORAGE_BUFFERS)
# The kernel can give the result for another epsilon.
WEBGPU.decomposes("instance_normalization")
# Depending on the shapes that it ran before, the kernel fills only a quarter of its result.
WEBGPU.decomposes("dequantize_linear")


@WEBGPU.lowers("expand", promotions={})
def _expand(e: Emitter, node: Node) -> str:
    """The kernel fails on a scalar of uint8."""
    input, shape = node.inputs[0], node.output.shape
    if not shape:
        return e[input]
    return e("Expand", e[input] if input.shape else e.reshaped(e[input], [1]), e.sizes(shape))


# The shader adds the row to the diagonal in 32 bits.
WEBGPU.lowers("triangular", promotions=movement.TRIANGULAR_PROMOTIONS)(movement.clamped_triangular)


@WEBGPU.lowers("reduce_log_sum_exp")
def _shifted_log_sum_exp(e: Emitter, node: Node) -> str:
    """The kernel does not subtract the maximum, and so overflows from 89."""
    x, axes = e[node.inputs[0]], node.options["axes"]
    if not axes:
        return e("Identity", x)
    limits = np.finfo(np.float32)
    finite = (e.number(float(bound)) for bound in (limits.min, limits.max))
    top = e("Clip", e("ReduceMax", x, e.literal(axes), keepdims=1), *finite)
    result = e("Add", e("ReduceLogSum", e("Exp", e("Sub", x, top)), e.literal(axes), keepdims=1), top)
    return result if node.options["keep_dimensions"] else e("Squeeze", result, e.literal(axes))
