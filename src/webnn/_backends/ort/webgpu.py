"""Where the WebGPU provider's kernels (version 0.4) cannot be trusted, and what runs instead."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ..._errors import subject
from ..._graph.nodes import Node
from ..._graph.sizes import DynamicSize, evaluate
from ..base import EngineError, Plan
from . import elementwise, movement, networks, reduction  # noqa: F401  (The rules here build on theirs.)
from .emitter import Emitter
from .table import lowering_for, lowers

# Given an empty tensor, the kernels of these fail, or abort the process.
_NEED_DATA = frozenset(
    "arg_max arg_min average_pool2d conv2d conv_transpose2d gemm l2_pool2d layer_normalization matmul max_pool2d "
    "reduce_log_sum_exp reduce_max reduce_min resample2d softmax".split()
)


def _on_cpu_if(op: str, condition: Callable[[Emitter, Node], bool]) -> None:
    """Lower as usual, but have the provider leave the kernel to the CPU. `graph.devices` then says so."""
    usual = lowering_for(op, ())
    assert usual is not None

    @lowers(op, only="webgpu", carriers=usual.carriers, when=usual.when)
    def emit(e: Emitter, node: Node) -> str | Sequence[str]:
        first = len(e.model.graph.node)
        result = usual.emit(e, node)
        if condition(e, node):
            e.cpu_only += [emitted.name for emitted in e.model.graph.node[first:]]
        return result


def _has_risky_exponent(e: Emitter, node: Node) -> bool:
    exponent = e.constants.get(node.inputs[1])
    return exponent is None or not np.all((exponent > 0) & np.isfinite(exponent))


_on_cpu_if("pow", _has_risky_exponent)  # WGSL leaves open 0 to a power that is not positive, and infinite powers.
_on_cpu_if("conv_transpose2d", lambda e, node: node.options["groups"] > 1)  # Wrong for some numbers of channels.
_on_cpu_if("triangular", lambda e, node: abs(node.options["diagonal"]) >= 2**29)  # Adding the row would overflow.
# The kernel can give the result for another epsilon, so it is decomposed.
lowers("instance_normalization", only="webgpu", when=lambda node: False)(lambda e, node: "")


class EmptyTensorGuard:
    """Refuses a run in which a kernel that needs data would get none."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._sizes = {
            size: node.origin or node
            for node in nodes
            if node.op in _NEED_DATA
            for value in node.inputs
            for size in value.shape
            if isinstance(size, DynamicSize)
        }

    def check(self, plan: Plan) -> None:
        for size, node in self._sizes.items():
            if evaluate(size, plan.sizes) == 0:
                raise EngineError(
                    f"{subject(node.op, node.label)}: WebGPU cannot run it on an empty tensor ({size} is 0)"
                )
