"""Where the WebGPU provider's kernels (version 0.4) cannot be trusted, and what runs instead."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._errors import subject
from ..._formats.onnx import movement
from ..._formats.onnx.emitter import Emitter
from ..._formats.onnx.rules import STANDARD
from ..._graph.conditions import Undecided, at_most
from ..._graph.data_types import BITS
from ..._graph.descriptor import is_static
from ..._graph.nodes import Node, Value
from ..._graph.signature import evaluate_shape
from ..._graph.sizes import DynamicSize, Shape, evaluate, product
from ..base import EngineError, Plan
from .tables import WEBGPU

# Given an empty tensor, the kernels of these fail, or abort the process.
_NEED_DATA = frozenset(
    "arg_max arg_min average_pool2d conv2d conv_transpose2d gemm l2_pool2d layer_normalization matmul max_pool2d "
    "reduce_log_sum_exp reduce_max reduce_min resample2d softmax".split()
)
# WebGPU promises to bind only this much of a buffer. Beyond the device's limit, many kernels silently ignore the rest.
_BINDING_BYTES = 128 << 20
# The kernels of these were seen to work on larger buffers too.
_ANY_SIZE = frozenset(
    "add cast concat expand gather gemm identity matmul mul reduce_sum relu reshape slice transpose".split()
)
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


def _too_large(shape: Sequence[Any], value: Value) -> bool:
    return bool(math.prod(shape) * _element_bytes(value) > _BINDING_BYTES)


def _element_bytes(value: Value) -> int:
    return max(BITS[value.data_type] // 8, 4)  # Rules may widen a type.


class SizeGuard:
    """Keeps empty and oversized tensors from the kernels that cannot take them.

    `oversized` names the ONNX nodes that must go to the CPU. What shows only at run time is refused by `check`.
    """

    def __init__(self, e: Emitter) -> None:
        self.oversized: list[str] = []
        self._non_empty: dict[DynamicSize, Node] = {}
        self._bounded: dict[tuple[Shape, str], tuple[Value, Node]] = {}
        for node, names in e.nodes.items():
            if node.op in _NEED_DATA:
                sizes = (size for value in node.inputs for size in value.shape if isinstance(size, DynamicSize))
                self._non_empty |= dict.fromkeys(sizes, node.origin or node)
            values = () if node.op in _ANY_SIZE else (*node.inputs, *node.outputs)
            if any(is_static(value.shape) and _too_large(value.shape, value) for value in values):
                self.oversized += names
            else:
                dynamic = (value for value in values if not is_static(value.shape))
                self._bounded |= {(x.shape, x.data_type): (x, node.origin or node) for x in dynamic}

    def conditions(self) -> dict[Undecided, str]:
        """What `check` checks, for an engine that runs elsewhere."""
        found = [(at_most(1, size), _refusal(node, "an empty tensor")) for size, node in self._non_empty.items()]
        for value, node in self._bounded.values():
            fits = at_most(product(value.shape) * _element_bytes(value), _BINDING_BYTES)
            found.append((fits, _refusal(node, f"{list(value.shape)}, which takes over 128 MiB")))
        return {condition: str(error) for condition, error in found if isinstance(condition, Undecided)}

    def check(self, plan: Plan) -> None:
        for size, node in self._non_empty.items():
            if evaluate(size, plan.sizes) == 0:
                raise _refusal(node, f"an empty tensor ({size} is 0)")
        for value, node in self._bounded.values():
            if _too_large(shape := evaluate_shape(value.shape, plan.sizes), value):
                raise _refusal(
                    node, f"{list(shape)}, which takes over 128 MiB; with fixed sizes it would go to the CPU"
                )


def _refusal(node: Node, what: str) -> EngineError:
    return EngineError(f"{subject(node.op, node.label)}: WebGPU cannot run it on {what}")
