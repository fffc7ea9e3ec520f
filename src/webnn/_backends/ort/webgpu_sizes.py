"""The sizes of tensor that the WebGPU provider's kernels (version 0.4) cannot take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._errors import subject
from ..._formats.onnx.emitter import Emitter
from ..._graph.conditions import Undecided, at_most
from ..._graph.data_types import BITS
from ..._graph.descriptor import is_static
from ..._graph.nodes import Node, Value
from ..._graph.signature import evaluate_shape
from ..._graph.sizes import DynamicSize, Shape, evaluate, product
from ..base import EngineError, Plan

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
