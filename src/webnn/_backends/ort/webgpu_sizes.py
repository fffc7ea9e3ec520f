"""The sizes of tensor that the WebGPU provider's kernels (version 0.4) cannot take."""

from __future__ import annotations

from ..._errors import subject
from ..._formats.onnx.emitter import Emitter
from ..._graph.conditions import Condition, Undecided, at_most
from ..._graph.data_types import BITS
from ..._graph.nodes import Node, Value
from ..._graph.signature import evaluate_shape
from ..._graph.sizes import Shape, Size, product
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


class SizeGuard:
    """Keeps empty and oversized tensors from the kernels that cannot take them.

    `oversized` names the ONNX nodes that must go to the CPU. What shows only at run time is refused by `check`.
    """

    def __init__(self, e: Emitter) -> None:
        self.oversized: list[str] = []
        # The conditions that each run must meet, each with what it bounds and the user's node that needs it.
        self._not_empty: dict[Undecided, tuple[Size, Node]] = {}
        self._not_large: dict[Undecided, tuple[Shape, Node]] = {}
        for node, names in e.nodes.items():
            origin = node.origin or node
            if node.op in _NEED_DATA:
                sizes = {at_most(1, size): size for value in node.inputs for size in value.shape}
                self._not_empty |= {x: (size, origin) for x, size in sizes.items() if isinstance(x, Undecided)}
            if node.op in _ANY_SIZE:
                continue
            shapes = {_can_be_bound(value): value.shape for value in (*node.inputs, *node.outputs)}
            if False in shapes:
                self.oversized += names
            else:
                self._not_large |= {x: (shape, origin) for x, shape in shapes.items() if isinstance(x, Undecided)}

    def conditions(self) -> dict[Undecided, str]:
        """The conditions with their messages, for an engine that runs elsewhere."""
        empty = {x: _refusal(node, "an empty tensor") for x, (_, node) in self._not_empty.items()}
        return empty | {x: _too_large(node, shape) for x, (shape, node) in self._not_large.items()}

    def check(self, plan: Plan) -> None:
        for condition, (size, node) in self._not_empty.items():
            if not condition.holds(plan.sizes):
                raise EngineError(_refusal(node, f"an empty tensor ({size} is 0)"))
        for condition, (shape, node) in self._not_large.items():
            if not condition.holds(plan.sizes):
                message = _too_large(node, evaluate_shape(shape, plan.sizes))
                raise EngineError(f"{message}; with fixed sizes it would go to the CPU")


def _can_be_bound(value: Value) -> Condition:
    element_bytes = max(BITS[value.data_type] // 8, 4)  # Rules may widen a type.
    return at_most(product(value.shape) * element_bytes, _BINDING_BYTES)


def _too_large(node: Node, shape: Shape) -> str:
    return _refusal(node, f"{list(shape)}, which takes over 128 MiB")


def _refusal(node: Node, what: str) -> str:
    return f"{subject(node.op, node.label)}: WebGPU cannot run it on {what}"
